"""Stops a host's served units for a study, and brings them back."""

from vllm_fleet.agent.servers.supervisors import systemctl
from vllm_fleet.common.hostpaths import UNITS, HostPaths, served_unit


def served_units() -> list[str]:
    return sorted(path.name for path in UNITS.glob(served_unit("*")))


def pause_serving(paths: HostPaths) -> None:
    if units := served_units():
        paths.paused.touch()
        systemctl("stop", *units)


def resume_serving(paths: HostPaths) -> None:
    if paths.paused.exists():
        paths.paused.unlink()
        systemctl("start", *served_units())
