import os
import shutil
import sys
from pathlib import Path

import pytest

TOOLS = ("qemu-system-aarch64", "qemu-aarch64-static", "mmdebstrap", "mkfs.ext4", "ssh", "micromamba")

if os.geteuid() != 0:
    sys.exit("Building the emulated host needs root: see docs/internals/testing.md.")
if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
    sys.exit(f"The emulated host needs {', '.join(missing)}: see docs/internals/testing.md.")
sys.exit(pytest.main([str(Path(__file__).parent), "--capture=no", "--verbose", *sys.argv[1:]]))
