"""A host's study.json on the controller: what was planned, and what went wrong outside any run."""

from typing import Any

from vllm_fleet.agent.loop.status import planned_item
from vllm_fleet.agent.loop.store import FORMAT_VERSION
from vllm_fleet.common.files import read_json, write_json
from vllm_fleet.control.remote import Remote


def update_summary(remote: Remote, **changes: Any) -> None:
    """What is not known now, such as the CPU of a host that has since been released, stays as it was."""
    if remote.check_mode:
        return
    path = remote.folder / "study.json"
    empty = {"host": {"name": remote.name}, "planned": [], "skipped": [], "problems": []}
    identity = {"format": "vllm-fleet-study", "format_version": FORMAT_VERSION, "study": remote.study.study}
    write_json(path, read_json(path, empty) | identity | changes)


def summary_of(plan: dict[str, Any]) -> dict[str, Any]:
    planned = [planned_item(plan, plan["points"][index], repeat, None) for index, repeat in plan["order"]]
    return {"host": plan["host"], "skipped": plan["skipped"], "planned": planned}
