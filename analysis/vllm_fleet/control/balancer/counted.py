"""Finds how a served server's hosts were counted, in the reports of its study and of that study's `capacity`."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.files import read_json
from vllm_fleet.contract.replay import CountedFleet
from vllm_fleet.contract.run_record import HostRecord
from vllm_fleet.contract.typing_compat import NotRequired, TypedDict
from vllm_fleet.results.find_files import REPORT_JSON


class _Capacity(TypedDict):
    fleet: NotRequired[CountedFleet | None]


class _Group(TypedDict):
    capacity: list[_Capacity]


class _Report(TypedDict):
    slo: str | None
    groups: list[_Group]


def counted_fleet(study_folder: Path, host: HostRecord, model: str, variant: str) -> tuple[CountedFleet, str] | None:
    """Returns the count for this model on this type of host, and its SLO. Of several, the lowest confirmed one."""
    found = []
    for folder in (study_folder.with_name(f"{study_folder.name[:54]}-capacity"), study_folder):
        try:
            report = TypeAdapter(_Report).validate_python(read_json(folder / REPORT_JSON))
        except (DamagedFile, ValidationError):
            continue
        for fleet in (each.get("fleet") for group in report["groups"] for each in group["capacity"]):
            is_alike = fleet and (fleet["cpu"], fleet["physical_cores"]) == (host["cpu"], host["physical_cores"])
            if fleet and is_alike and (fleet["model"], fleet["variant"]) == (model, variant) and report["slo"]:
                found.append((fleet, report["slo"]))
    return min(
        found, key=lambda each: (not each[0]["is_confirmed"], each[0]["highest_rate"] / each[0]["hosts"]), default=None
    )
