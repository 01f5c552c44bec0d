"""Lets one controller at a time set a host up."""

from __future__ import annotations

import fcntl
import os
import time
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: fleet_claim
short_description: Compare and swap the controller that holds a host
description: Returns the holder afterwards. A claim is not configuration, so it never counts as a change.
author: vllm-fleet
options:
  root: {description: Our folder on the host., type: path, required: true}
  expected: {description: The holder to replace. A free host is always taken., type: str}
  owner: {description: The new holder. Leave it out to free the host., type: str}
  force: {description: Replace any holder., type: bool, default: false}
"""

# Longer than any download; a controller on another machine cannot be asked whether it is alive.
EXPIRY_SECONDS = 6 * 3600


def swap(root: Path, expected: str | None, owner: str | None, force: bool) -> str | None:
    marker, claim = root / ".vllm-fleet", root / "state" / "claim"
    if owner is None and not marker.exists():
        return None
    root.mkdir(parents=True, exist_ok=True)
    with marker.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A link's target holds the name, so that a full disk can still be claimed.
        held = claim.is_symlink() and time.time() - claim.lstat().st_mtime < EXPIRY_SECONDS
        holder = str(claim.readlink()) if held else None
        if holder not in (None, expected) and not force:
            return holder
        claim.unlink(missing_ok=True)
        if owner:
            claim.parent.mkdir(exist_ok=True)
            claim.symlink_to(owner)
        return owner


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "root": {"type": "path", "required": True},
            "expected": {"type": "str"},
            "owner": {"type": "str"},
            "force": {"type": "bool", "default": False},
        }
    )
    os.umask(0o022)
    root, params = Path(module.params["root"]), module.params
    try:
        module.exit_json(changed=False, holder=swap(root, params["expected"], params["owner"], params["force"]))
    except OSError as error:
        module.fail_json(
            msg=f"fleet_root: cannot write to {root} ({error.strerror}). Free it, or choose another folder."
        )


if __name__ == "__main__":
    main()
