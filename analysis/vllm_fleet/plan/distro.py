"""Which OS packages a host needs, and where each build's Python comes from."""

from pathlib import Path

import yaml

from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.study.builds import Build
from vllm_fleet.study.schema import Study

_DISTROS = yaml.safe_load(Path(__file__).with_name("distros.yml").read_text())


def package_manager(facts: HostFacts) -> str | None:
    return next((name for name, data in _DISTROS["managers"].items() if set(data["ids"]) & set(_ids(facts))), None)


def os_packages(study: Study, facts: HostFacts) -> list[str]:
    manager = package_manager(facts)
    if study.supervisor == "process" or manager is None:
        return []
    names = _DISTROS["managers"][manager]
    builds = study.builds.values()
    versions = {build.python for build in builds if build.installs_wheel and _packaged(build.python, facts)}
    return [
        *names["packages"],
        *(["podman"] if study.container_engine == "podman" and any(build.image for build in builds) else []),
        *(name.format(version=version) for version in sorted(versions) for name in names["python"]),
    ]


def interpreter_for(build: Build, study: Study, facts: HostFacts) -> str | None:
    """The distribution's, else the one the user names. None asks for one that uv manages."""
    if study.supervisor == "process":
        return build.interpreter or facts["pythons"].get(build.python)
    return f"/usr/bin/python{build.python}" if _packaged(build.python, facts) else build.interpreter


def _ids(facts: HostFacts) -> list[str]:
    release = facts["os_release"]
    return [release.get("ID", ""), *release.get("ID_LIKE", "").split()]


def _packaged(python: str, facts: HostFacts) -> bool:
    version = facts["os_release"].get("VERSION_ID", "")
    names = [f"{distro} {number}" for distro in _ids(facts) for number in (version, version.partition(".")[0])]
    return any(python in _DISTROS["pythons"].get(name, []) for name in names)
