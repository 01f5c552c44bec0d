"""Finds how a served server's hosts were counted, in the reports of its study, `decide` and `capacity`."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from vllm_fleet.common.group_by import group_by
from vllm_fleet.common.run_folders import search_study_name
from vllm_fleet.contract.counted_fleet import CountedFleet
from vllm_fleet.contract.run_record import HostRecord
from vllm_fleet.contract.typing_compat import NotRequired, TypedDict
from vllm_fleet.control.remote import Remote
from vllm_fleet.results.find_files import REPORT_JSON
from vllm_fleet.study.slo import parse_slo


class _Capacity(TypedDict):
    fleet: NotRequired[CountedFleet | None]


class _Group(TypedDict):
    capacity: list[_Capacity]


class _Report(TypedDict):
    slo: str | None
    groups: list[_Group]


@dataclass(frozen=True)
class Count:
    """A counted fleet, and the SLO that it was counted for."""

    fleet: CountedFleet
    slo: str

    @property
    def rate_a_host(self) -> float:
        """The highest rate that one host carries, in requests as vLLM's metrics count them."""
        return self.fleet["highest_rate"] * self.fleet["texts_a_request"] / self.fleet["hosts"]


class StoredCounts:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._counts: list[Count] = []
        study = remote.study_folder
        for search in ("capacity", "decide"):
            self._read(study.with_name(search_study_name(study.name, search)))
        self._read(study)

    def find(self, host: HostRecord, model: str, variant: str) -> Count | None:
        """Returns the count for a server on this type of host, and tells the user if it has none that fits."""
        wanted = (host["cpu"], host["physical_cores"], model, variant)
        found = []
        for count in self._counts:
            fleet = count.fleet
            if (fleet["cpu"], fleet["physical_cores"], fleet["model"], fleet["variant"]) == wanted:
                found.append(count)
        if not found:
            tell = self._remote.warn if self._counts else self._remote.say_progress
            tell(
                f"The study {self._remote.study_folder.name} has no count of hosts for {model} with these settings "
                "on this type of host, so it gives the balancer no routing and the alerts no limit on load. "
                "`vllm-fleet capacity` makes one."
            )
            return None
        # As in an order, a type of host counts by its slowest instance.
        by_instance = group_by(found, lambda each: each.fleet["host"]).values()
        best = min((min(own, key=self._preference) for own in by_instance), key=lambda each: each.rate_a_host)
        if self._is_for_another_slo(best):
            self._remote.warn(
                f"The alert on the load of {model} has the limit for {best.slo}, which is not fleet_slo. "
                "Run `vllm-fleet capacity` without --slo, and serve again."
            )
        return best

    def _preference(self, count: Count) -> tuple[bool, bool, float]:
        return self._is_for_another_slo(count), not count.fleet["is_confirmed"], count.rate_a_host

    def _is_for_another_slo(self, count: Count) -> bool:
        slo = self._remote.study.slo
        return bool(slo and set(parse_slo(slo).objectives) != set(parse_slo(count.slo).objectives))

    def _read(self, folder: Path) -> None:
        try:
            report = TypeAdapter(_Report).validate_json((folder / REPORT_JSON).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValidationError):
            self._remote.warn(
                f"{folder / REPORT_JSON} cannot be read, so the balancer and the alerts do not follow its count. "
                "Write that report again, and serve again."
            )
            return
        for group in report["groups"]:
            for capacity in group["capacity"]:
                if (fleet := capacity.get("fleet")) and report["slo"]:
                    self._counts.append(Count(fleet, report["slo"]))
