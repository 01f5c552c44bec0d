"""Runs a search's studies one after another, and remembers them, so that a search that is started again replays."""

import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TypedDict

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.files import write_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.compare.groups.grouping import group_runs
from vllm_fleet.compare.groups.series import Series
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.formats import FORMAT_VERSION, JOURNAL_FORMAT
from vllm_fleet.migrations import read_stored
from vllm_fleet.results.load import load_results
from vllm_fleet.results.measurement import Run
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.study.schema import Study
from vllm_fleet.study.workloads import Workload


class SearchStopped(Exception):
    """The search cannot go on, through a fault of the host's. The same command resumes it."""


class NothingMeasured(SearchStopped):
    """A round that the search cannot do without gave no result."""


@dataclass(frozen=True)
class RoundPlan:
    """What a round's study planned and skipped on its host."""

    keys: list[str]  # Of the planned runs.
    skipped: list[str]  # Why a server was not run.


@dataclass(frozen=True)
class Round:
    """The runs of one study within a search."""

    runs: list[Run]
    skipped: list[str]
    seconds: float

    def series(self, variant: str) -> Series | None:
        groups = group_runs([run for run in self.runs if run.variant == variant])
        return groups[0].series[0] if groups else None

    def why_no_series(self, variant: str) -> str:
        """Say why a variant has no series."""
        if self.skipped:
            return self.skipped[0]
        for run in self.runs:
            if run.variant == variant and not run.is_sound and not run.retried and run.reasons:
                return run.reasons[0]
        return "It left no run."


Variables = dict[str, object]
"""fleet_ variables without their prefix, which replace the study's for one round. The schema checks them."""
Measure = Callable[[Variables], Round]
Say = Callable[[str], None]
"""Tells the user what a search has just learnt."""


def search_fingerprint(study: Study, workloads: dict[str, Workload], models: Iterable[str], facts: HostFacts) -> str:
    """Return a hash of all that a search's rounds are planned from, beside their own variables.

    Where it differs, a round is launched again, and the host measures only the runs whose identity is new.
    """
    if study.url and not facts["url_version"]:
        return uuid.uuid4().hex  # A server that gives no version may be another by now.
    hardware = {**host_from_facts(facts).describe(), "kernel": None, "os": None}
    software = [version("vllm-fleet"), facts["venvs"], facts["images"], facts["url_version"], facts["file_hashes"]]
    revisions = [found["revision"] for name in models if (found := facts["models"][name])["error"] is None]
    return digest([study.fingerprint_under(workloads), hardware, software, revisions])


class _JournalEntry(TypedDict):
    """A finished round, as the journal keeps it."""

    keys: list[str]
    skipped: list[str]
    seconds: float


class Rounds:
    """Measures a round, or replays it from the journal in the host's results folder."""

    def __init__(self, folder: Path, fingerprint: str, launch: Callable[[Variables], RoundPlan]) -> None:
        self.folder = folder
        self.fingerprint = fingerprint
        self.launch = launch
        self._journal = folder / ".rounds.json"
        self._failed: set[str] = set()

    def __call__(self, variables: Variables, may_replay: Callable[[list[str]], bool] = lambda keys: True) -> Round:
        journal = self._read_journal()
        name = digest([self.fingerprint, variables])
        entry = journal.get(name)
        runs = self._runs(entry["keys"]) if entry else []
        if not entry or not (runs or entry["skipped"]) or not may_replay(entry["keys"]):
            began = time.monotonic()
            planned = self.launch(variables)
            # Runs that were only found again count with the time that it took to measure them.
            earlier = [each["seconds"] for each in journal.values() if planned.keys and each["keys"] == planned.keys]
            seconds = max([time.monotonic() - began, *earlier])
            entry = {"keys": planned.keys, "skipped": planned.skipped, "seconds": seconds}
            self._write_journal(journal | {name: entry})
            runs = self._runs(entry["keys"])
        if entry["skipped"] or set(entry["keys"]) - {run.key for run in runs if run.is_sound}:
            self._failed.add(name)
        return Round(runs, entry["skipped"], entry["seconds"])

    def stored_runs(self) -> list[Run]:
        """All that the host's folder has, of any round and any earlier search."""
        return load_results([self.folder]).runs

    def forget_failures(self) -> None:
        """Drop the failed rounds from the journal, so that they are measured again once the host is mended."""
        if self._failed:
            journal = self._read_journal()
            self._write_journal({name: entry for name, entry in journal.items() if name not in self._failed})

    def _read_journal(self) -> dict[str, _JournalEntry]:
        try:
            journal = read_stored(JOURNAL_FORMAT, self._journal)
        except DamagedFile:
            return {}  # Each round is then launched again, and finds its runs.
        return journal["rounds"] if journal else {}

    def _write_journal(self, rounds: dict[str, _JournalEntry]) -> None:
        write_json(self._journal, {"format_version": FORMAT_VERSION, "rounds": rounds})

    def _runs(self, keys: list[str]) -> list[Run]:
        if not keys:
            return []
        return [run for run in self.stored_runs() if run.key in keys]
