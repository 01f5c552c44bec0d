"""What to install for each build."""

from typing import Any

from vllm_fleet.common.hashing import digest
from vllm_fleet.plan.distro import interpreter_for
from vllm_fleet.plan.staging import Staging, controller_file
from vllm_fleet.study.builds import Build
from vllm_fleet.study.pins import read_pins
from vllm_fleet.study.schema import Study
from vllm_fleet.study.types import is_url
from vllm_fleet.upstream.wheels import official_image, wheel_for


def plan_build(name: str, study: Study, facts: dict[str, Any], files: Staging) -> dict[str, Any]:
    build, architecture = study.builds[name], facts["architecture"]
    wheel, sha256, download_bytes = _wheel(build, name, architecture, None if study.closed_network else files)
    install = {
        "version": build.version,
        "wheel": wheel,
        "sha256": sha256,
        "python": build.python,
        "interpreter": interpreter_for(build, study, facts) if wheel else None,
        "torch_source": build.torch_source,
        "environment": build.environment,
        "pins": read_pins(controller_file(build.packages, "fleet_packages")) if build.packages else {},
        "image": official_image(build.version, architecture) if build.image == "official" else build.image,
        "engine": study.container_engine if build.image else None,
    }
    folder = files.paths.builds / f"{build.version}-{digest([install, build.venv])}"
    return {
        "name": name,
        "source": build.origin,
        "folder": str(folder),
        "venv": None if build.image else (build.venv or str(folder / "venv")).rstrip("/"),
        "wheelhouse": str(folder / "wheels.tar") if wheel and study.closed_network else None,
        "download_bytes": download_bytes,
        **install,
    }


def expected_proof(build: dict[str, Any]) -> dict[str, Any]:
    libraries = {"tcmalloc": "libtcmalloc_minimal.so.4", "iomp": f"{build['venv'] or ''}/lib/libiomp5.so"}
    image = {"id": build["image"], "account": "UID:GID", "preload": ""} if build["image"] else None
    return {"python": build["python"], "packages": {}, "libraries": libraries, "image": image}


def _wheel(build: Build, name: str, architecture: str, files: Staging | None) -> tuple[str | None, str | None, int]:
    """Without `files`, a wheel of the user's stays on the controller, to travel with its requirements."""
    if not build.installs_wheel:
        return None, None, 0
    if build.origin != "custom":
        wheel = wheel_for(build.source, build.version, architecture)
        return wheel.requirement, build.sha256 or wheel.sha256, wheel.download_bytes
    if is_url(build.source) or files is None:
        return build.source, build.sha256, 0
    return files.stage(build.source, build.sha256, build.wheel_name, f"fleet_builds.{name}.source"), build.sha256, 0
