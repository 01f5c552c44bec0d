"""What would stop a whole host, found before anything is installed."""

from collections.abc import Iterator
from typing import Any

from vllm_fleet.errors import FleetError
from vllm_fleet.hostpaths import HostPaths
from vllm_fleet.plan.distro import interpreter_for, package_manager
from vllm_fleet.sizing.wheels import glibc_problem
from vllm_fleet.study.schema import Study

_HIDDEN_FROM_SERVERS = ("/root/", "/tmp/", "/var/tmp/")


def paths_to_probe(study: Study) -> list[str]:
    named = [path for build in study.builds.values() for path in (build.interpreter, build.venv) if path]
    layers = [study, *study.variants.values(), *(model.settings for model in study.models.values())]
    return named + [name for layer in layers if layer.preload != "auto" for name in layer.preload if "/" in name]


def setup_problems(study: Study, facts: dict[str, Any], installed: dict[str, Any], paths: HostPaths) -> Iterator[str]:
    if study.supervisor == "systemd":
        if not facts["systemd"]:
            yield "systemd does not run this host. Set fleet_supervisor to process."
        if facts["uid"] != 0:
            yield "Installing units needs root. Let the SSH user use sudo, or set fleet_supervisor to process."
        if not package_manager(facts):
            yield "There is no apt or dnf. Install g++ and libnuma yourself, and set fleet_supervisor to process."
        for path in (str(paths.root), *paths_to_probe(study), *(model.id for model in study.models.values())):
            if f"{path}/".startswith(_HIDDEN_FROM_SERVERS):
                yield f"The service account cannot see {path} from inside its unit. Use a folder below /opt or /srv."
    if installed["foreign_root"]:
        yield f"fleet_root: {paths.root} holds files that are not ours. Choose a new or empty folder."
    unused = {build.interpreter for build in study.builds.values()}
    unused -= {interpreter_for(build, study, facts) for build in study.builds.values() if not build.venv}
    for path in dict.fromkeys(paths_to_probe(study)):
        if not facts["paths"][path] and path not in unused:
            yield f"There is no {path} on this host. Correct the interpreter, venv or preload that names it."
    for build in study.builds.values():
        try:
            if not build.venv and (
                problem := glibc_problem(build.source, build.version, facts["architecture"], facts["glibc"])
            ):
                yield problem
        except FleetError as error:
            yield str(error)
