"""A Debian 13 arm64 root file system."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.arm.cache import cached_folder

BINFMT = Path("/proc/sys/fs/binfmt_misc")
TO_BOOT = "linux-image-cloud-arm64 systemd systemd-sysv udev kmod dbus iproute2 procps openssh-server sudo python3"
# Installing these inside the virtual machine would take most of an hour.
FOR_VLLM = "g++ python3-venv python3-dev python3-apt libnuma1 numactl libtcmalloc-minimal4t64 ca-certificates curl acl"


def debian_tree():
    return cached_folder("arm64-tree", (TO_BOOT, FOR_VLLM), _bootstrap)


def _bootstrap(folder):
    options = [
        "--arch=arm64",
        "--variant=minbase",
        f"--include={TO_BOOT} {FOR_VLLM}",
        "--skip=cleanup/apt/lists,check/qemu",
    ]
    environment = {
        **os.environ,
        "INITRD": "No",  # The cloud kernel has NVMe and ext4 built in.
        "QEMU_CPU": "neoverse-n1",  # No pointer authentication, which Debian 13 uses and is very slow to emulate.
    }
    with _arm_programs_run_here():
        subprocess.run(["mmdebstrap", *options, "trixie", folder], env=environment, check=True)


@contextmanager
def _arm_programs_run_here():
    """Register user-mode emulation for the packages' install scripts, and leave the machine as it was."""
    with ExitStack() as undo:
        if not (BINFMT / "register").exists():
            subprocess.run(["mount", "-t", "binfmt_misc", "binfmt_misc", BINFMT], check=True)
            undo.callback(subprocess.run, ["umount", BINFMT], check=True)
        if not (BINFMT / "qemu-aarch64").exists():
            (BINFMT / "register").write_text(Path("/usr/lib/binfmt.d/qemu-aarch64.conf").read_text().strip())
            undo.callback((BINFMT / "qemu-aarch64").write_text, "-1")
        yield
