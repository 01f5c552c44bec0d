"""What to install for each build."""

from typing import Any

from vllm_fleet.hashing import digest
from vllm_fleet.plan.distro import interpreter_for
from vllm_fleet.plan.files import Files
from vllm_fleet.sizing.wheels import wheel_for
from vllm_fleet.study.builds import Build
from vllm_fleet.study.schema import Study
from vllm_fleet.study.types import is_url


def plan_build(name: str, study: Study, facts: dict[str, Any], files: Files) -> dict[str, Any]:
    build = study.builds[name]
    wheel, sha256, download_bytes = _wheel(build, name, facts["architecture"], files)
    install = {
        "version": build.version,
        "wheel": wheel,
        "sha256": sha256,
        "python": build.python,
        "interpreter": None if build.venv else interpreter_for(build, study, facts),
        "torch_source": build.torch_source,
        "environment": build.environment,
    }
    folder = files.paths.builds / f"{build.version}-{digest([install, build.venv])}"
    return {
        "name": name,
        "source": build.origin,
        "folder": str(folder),
        "venv": (build.venv or str(folder / "venv")).rstrip("/"),
        "download_bytes": download_bytes,
        **install,
    }


def expected_proof(build: dict[str, Any]) -> dict[str, Any]:
    libraries = {"tcmalloc": "libtcmalloc_minimal.so.4", "iomp": f"{build['venv']}/lib/libiomp5.so"}
    return {"python": build["python"], "packages": {}, "libraries": libraries}


def _wheel(build: Build, name: str, architecture: str, files: Files) -> tuple[str | None, str | None, int]:
    if build.venv:
        return None, None, 0
    if build.origin != "custom":
        wheel = wheel_for(build.source, build.version, architecture)  # type: ignore[arg-type]
        return wheel.requirement, build.sha256 or wheel.sha256, wheel.download_bytes
    if is_url(build.source):
        return build.source, build.sha256, 0
    return files.stage(build.source, build.sha256, build.wheel_name, f"fleet_builds.{name}.source"), build.sha256, 0
