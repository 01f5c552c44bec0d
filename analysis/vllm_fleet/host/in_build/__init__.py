"""The programs that run on a build's Python, because they need its packages."""

from __future__ import annotations

from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.plan import ServingPlan, StudyPlan


def client_command(paths: HostPaths, plan: StudyPlan | ServingPlan, word: str) -> list[str]:
    """The command that starts one of them on the Python of the plan's client build."""
    venv = plan["builds"][plan["client_build"]]["venv"]
    return [f"{venv}/bin/python", "-I", str(paths.agent_archive), str(paths.root), word]
