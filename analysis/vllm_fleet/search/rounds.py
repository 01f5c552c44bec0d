"""Runs a search's studies one after another, and remembers them, so that a search that is started again replays."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_fleet.common.files import read_json, write_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.compare.series import Series, group_runs
from vllm_fleet.results.load import load_results
from vllm_fleet.results.measurement import Run


class SearchStopped(Exception):
    """The host, and not the trial, is at fault. The same command goes on from here."""


class NothingMeasured(SearchStopped):
    """A round that the search cannot do without gave no result."""


@dataclass(frozen=True)
class Ending:
    keys: list[str]  # Of the planned runs.
    skipped: list[str]  # Why a server was not run.


@dataclass(frozen=True)
class Round:
    runs: list[Run]
    skipped: list[str]
    seconds: float

    def series(self, variant: str) -> Series | None:
        groups = group_runs([run for run in self.runs if run.variant == variant])
        return groups[0].series[0] if groups else None

    def why_none(self, variant: str) -> str:
        invalid = [run for run in self.runs if run.variant == variant and run.status == "invalid" and not run.retried]
        reasons = [reason for run in invalid for reason in run.reasons]
        return [*self.skipped, *reasons, "It left no run."][0]


Measure = Callable[[dict[str, Any]], Round]


class Rounds:
    def __init__(self, folder: Path, identity: str, launch: Callable[[dict[str, Any]], Ending]) -> None:
        self.folder, self.identity, self.launch = folder, identity, launch
        self._journal = folder / ".rounds.json"
        self._failed: set[str] = set()

    def __call__(self, variables: dict[str, Any]) -> Round:
        name, journal = digest([self.identity, variables]), read_json(self._journal, {})
        entry = journal.get(name)
        if not entry or not (entry["skipped"] or self._runs(entry["keys"])):
            began = time.monotonic()
            ending = self.launch(variables)
            entry = {**vars(ending), "seconds": time.monotonic() - began}
            write_json(self._journal, journal | {name: entry})
        runs = self._runs(entry["keys"])
        if entry["skipped"] or set(entry["keys"]) - {run.key for run in runs if run.status != "invalid"}:
            self._failed.add(name)
        return Round(runs, entry["skipped"], entry["seconds"])

    def forget_failures(self) -> None:
        """For a search that ends without an answer: once the host is mended, a replay would only fail again."""
        if self._failed:
            journal = read_json(self._journal)
            write_json(self._journal, {name: entry for name, entry in journal.items() if name not in self._failed})

    def _runs(self, keys: list[str]) -> list[Run]:
        return [run for run in load_results([self.folder]).runs if run.key in keys] if keys else []
