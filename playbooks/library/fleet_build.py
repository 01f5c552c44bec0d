"""Installs one vLLM build, as a venv or an image, and proves that it works."""

from __future__ import annotations

import fcntl
import json
import os
import tarfile
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.fleet_programs import BuildError
from ansible.module_utils.fleet_proof import image_id, prove_image, prove_venv
from ansible.module_utils.fleet_venv import Installer, packages_in

DOCUMENTATION = """
module: fleet_build
short_description: Install and prove a vLLM CPU build
description:
  - Makes the venv with uv, installs the wheel by its checksum, and byte-compiles everything. Or pulls the image.
  - Proves, as the service account, that the platform is CPU, the extension loads and the versions are as pinned.
  - A build whose packages are unchanged since its proof is left alone.
author: vllm-fleet
options:
  build: {description: One of the plan's builds., type: dict, required: true}
  paths: {description: The plan's paths., type: dict, required: true}
  user: {description: The service account if there is one., type: str}
"""


def current_proof(build: dict[str, Any]) -> dict[str, Any] | None:
    try:
        proof: dict[str, Any] = json.loads(Path(build["folder"], "build.json").read_text())
    except (OSError, ValueError):
        return None
    if build["image"]:
        return proof if proof["image"]["id"] == image_id(build) else None
    venv = Path(build["venv"])
    return proof if proof["packages"] == packages_in(venv) and (venv / "bin/python").exists() else None


def make(
    build: dict[str, Any], paths: dict[str, str], user: str | None, download_env: dict[str, str]
) -> dict[str, Any]:
    Path(build["folder"]).mkdir(parents=True, exist_ok=True)
    # The module of a controller that was killed may still be at work.
    with Path(paths["builds"], ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if proof := current_proof(build):
            return proof
        if build["wheel"]:
            Installer(build, paths, download_env).install()
        proved: dict[str, Any] = (
            prove_image(build, user, download_env) if build["image"] else prove_venv(build, paths, user)
        )
        os.sync()  # The marker must not outlive, through a power cut, the files that it vouches for.
        Path(build["folder"], "build.json").write_text(json.dumps(proved))
        return proved


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "build": {"type": "dict", "required": True},
            "paths": {"type": "dict", "required": True},
            "user": {"type": "str"},
        },
        supports_check_mode=True,
    )
    build, paths = module.params["build"], module.params["paths"]
    if proof := current_proof(build):
        module.exit_json(changed=False, proof=proof)
    if module.check_mode:
        module.exit_json(changed=True, proof=None)
    os.umask(0o022)
    secrets = json.loads(Path(paths["secrets"]).read_text())
    module.no_log_values.update(secrets["hidden"])
    try:
        module.exit_json(changed=True, proof=make(build, paths, module.params["user"], secrets["download_env"]))
    except (BuildError, OSError, tarfile.TarError) as error:
        module.fail_json(msg=f"Build {build['name']}: {error}")


if __name__ == "__main__":
    main()
