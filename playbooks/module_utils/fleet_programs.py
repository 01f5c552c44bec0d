"""Runs the programs that install and prove a build."""

from __future__ import annotations

import subprocess
from typing import Any

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class BuildError(Exception):
    pass


def run(argv: list[Any], env: dict[str, str], doing: str, **options: Any) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            argv, env=env, cwd="/", capture_output=True, text=True, timeout=7200, check=False, **options
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"Could not {doing}: {error}") from None
    if done.returncode == -4:
        raise BuildError(
            f"Could not {doing}: illegal instruction. This CPU is too old for the build; try another version."
        )
    if done.returncode:
        raise BuildError(f"Could not {doing}: {(done.stderr or done.stdout).strip()[-1200:]}")
    return done
