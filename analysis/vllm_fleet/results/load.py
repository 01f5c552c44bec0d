"""Reads every result under some paths. One bad file never stops the rest."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.run_folders import RECORD_FILE, RESULT_FILE, SUMMARY_FILE
from vllm_fleet.common.untrusted_values import dig, printable
from vllm_fleet.contract.formats import DECISION_FORMAT, RUN_FORMAT, STUDY_FORMAT, TUNING_FORMAT
from vllm_fleet.results.find_files import Folder, file_identity, find_result_folders
from vllm_fleet.results.importers import aiperf, vllm_bench, vllm_ci_suite
from vllm_fleet.results.importers.from_names import exclude_warm_ups
from vllm_fleet.results.importers.guidellm import import_guidellm
from vllm_fleet.results.importers.hosts_from_folders import name_hosts
from vllm_fleet.results.infer_from_other_runs import link_runs
from vllm_fleet.results.json_documents import MAX_DOCUMENTS, TOO_MANY, read_documents, read_yaml_benchmarks
from vllm_fleet.results.measurement import Run, UnreadableError, UnreadFile
from vllm_fleet.results.missing.lost_study_files import hosts_without_study_file
from vllm_fleet.results.native import reader
from vllm_fleet.results.native.decision import Decision
from vllm_fleet.results.native.migrate_and_validate import read_decision, read_study, read_tuning
from vllm_fleet.results.native.study_file import HostStudy, Planned
from vllm_fleet.results.native.tuning import Tuning

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_YAML_SUFFIXES = (".yaml", ".yml")
# A summary, and the files that it repeats.
_SUMMARIES = {
    "summary.json": re.compile(r"run=[0-9]+\.json"),
    "benchmark_results.json": re.compile(r"(serving|latency|throughput)_.*(?<!_sla_summary)(?<!\.pytorch)\.json"),
}
_NOT_A_RESULT = "it is not a result of vllm-fleet, vllm bench, GuideLLM or AIPerf"


class _NotAResultError(UnreadableError):
    """A document is whole, and is something else."""


@dataclass
class Results:
    runs: list[Run] = field(default_factory=list)
    studies: list[HostStudy] = field(default_factory=list)
    tunings: list[Tuning] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    unread: list[UnreadFile] = field(default_factory=list)

    def missing(self) -> list[tuple[HostStudy, Planned]]:
        """Returns the planned runs that left no folder, though the study meant to make them."""
        return [(study, planned) for study, planned in self._not_made() if not planned.passed_over_after]

    def passed_over(self) -> list[tuple[HostStudy, Planned]]:
        """Returns the planned runs that were not made because a lower load had clearly missed the SLO."""
        return [(study, planned) for study, planned in self._not_made() if planned.passed_over_after]

    def _not_made(self) -> list[tuple[HostStudy, Planned]]:
        found = {(run.study, run.host.name, run.key) for run in self.runs}
        not_made = []
        for study in self.studies:
            for planned in study.planned:
                if (study.study, study.host.name, planned.key) not in found:
                    not_made.append((study, planned))
        return not_made


def load_results(paths: Sequence[Path]) -> Results:
    """Returns all results under the paths. Raises FleetError only if a path is absent or nothing can be read."""
    loader = _Loader()
    results = loader.results
    folders = find_result_folders(paths, results.unread)
    for folder in folders:
        if folder.wanted:
            loader.read_folder(folder)
    results.studies += hosts_without_study_file(folders, results.runs, loader.studies_by_folder)
    results.unread.sort(key=lambda each: (each.harmless, str(each.path)))
    if not (results.runs or results.studies or results.decisions):
        causes = [printable(f"  {each.path}: {each.cause}.") for each in results.unread[:10]]
        where = printable(", ".join(map(str, paths)))
        raise FleetError("\n".join([f"{where}: no results could be read. Give result files or folders.", *causes]))
    results.runs.sort(key=lambda run: (str(run.path), run.entry or 0))
    results.studies.sort(key=lambda study: (study.study, study.host.name or ""))
    foreign = [run for run in results.runs if run.imported]
    exclude_warm_ups(foreign)
    name_hosts(foreign)
    results.tunings.sort(key=lambda tuning: (tuning.host, tuning.model))
    link_runs(results.runs, results.studies)
    return results


class _Loader:
    def __init__(self) -> None:
        self.results = Results()
        self.studies_by_folder: dict[Path, HostStudy] = {}
        self._files: set[tuple[int, int]] = set()
        self._records: dict[tuple[object, ...], Run] = {}
        self._present_names = cache(_present_names)

    def read_folder(self, folder: Folder) -> None:
        if RECORD_FILE in folder.beside and self._read_run_folder(folder.path):
            return
        if folder.path.parent.name == "runs" and (folder.path.parents[1] / SUMMARY_FILE).exists():
            self._note_unread(folder.path, "the run has no record.json. Collect it from the host again")
            return
        first = len(self.results.runs)
        summaries: list[Path] = []
        for name in sorted(folder.wanted, key=lambda name: (aiperf.may_be_companion(name), name)):
            if cause := _why_skipped(folder, name) or aiperf.why_skipped(folder.path / name, folder.beside, summaries):
                self._note_unread(folder.path / name, cause, harmless=True)
            elif name != vllm_ci_suite.ENVIRONMENT_FILE and not name.endswith(".commands"):
                known = len(self.results.runs)
                self._read_file(folder.path / name)
                summaries += [run.path for run in self.results.runs[known:] if run.tool == aiperf.TOOL]
        self._add_suite_files(folder, self.results.runs[first:])

    def _note_unread(self, path: Path, cause: object, harmless: bool = False) -> None:
        self.results.unread.append(UnreadFile(path, str(cause), harmless))

    def _read_run_folder(self, folder: Path) -> bool:
        """Reads one of our runs. Returns False if the folder's record.json is another program's."""
        path = folder / RECORD_FILE
        try:
            record = read_documents(path)[0]
            if dig(record, "format") != RUN_FORMAT:
                return False
            run = reader.read_run(path, record, self._present_names(folder.parent.parent))
        except UnreadableError as error:
            if not (folder / RESULT_FILE).exists() and folder.parent.name != "runs":
                return False
            # Without the record, result.json must not pass as a valid run of another tool.
            self._note_unread(path, error)
            return True
        first = self._records.setdefault(run.identity, run)
        if first is run:
            self.results.runs.append(run)
        else:
            self._note_unread(folder, "it is a copy of a run that was already read", harmless=True)
        return True

    def _read_file(self, path: Path) -> None:
        try:
            documents = [read_yaml_benchmarks(path)] if path.suffix in _YAML_SUFFIXES else read_documents(path)
        except UnreadableError as error:
            self._note_unread(path, error)
            return
        if (identity := file_identity(path)) in self._files:
            return
        self._files.add(identity)
        if len(documents) == 1 and isinstance(documents[0], list):
            documents = documents[0]
        if len(documents) > MAX_DOCUMENTS:
            self._note_unread(path, TOO_MANY)
            return
        found: list[Run | UnreadableError] = []
        for document in documents:
            try:
                found += self._recognise(path, document)
            except UnreadableError as error:
                found.append(error)
        if sum(isinstance(each, _NotAResultError) for each in found) == len(documents):
            is_yaml = path.suffix in _YAML_SUFFIXES
            self.results.unread.append(UnreadFile(path, _NOT_A_RESULT, harmless=is_yaml, is_something_else=True))
            return
        for entry, each in enumerate(found, 1):
            if isinstance(each, Run):
                each.sample = _content_id(each)
                each.entry = entry if len(found) > 1 else None
                self.results.runs.append(each)
            else:
                self._note_unread(path, f"entry {entry}: {each}" if len(found) > 1 else each)

    def _recognise(self, path: Path, document: object) -> list[Run]:
        if isinstance(document, UnreadableError):
            raise document
        if not isinstance(document, dict):
            raise _NotAResultError(_NOT_A_RESULT)
        if document.get("format") == STUDY_FORMAT:
            study = self.studies_by_folder[path.parent] = read_study(path, document)
            if study not in self.results.studies:
                self.results.studies.append(study)
            return []
        if document.get("format") == TUNING_FORMAT:
            self.results.tunings.append(read_tuning(path, document))
            return []
        if document.get("format") == DECISION_FORMAT:
            self.results.decisions.append(read_decision(path, document))
            return []
        if isinstance(document.get("benchmarks"), list):
            return import_guidellm(path, document)
        if aiperf.is_export(document):
            return [aiperf.import_aiperf(path, document)]
        if "Test name" in document:
            return [vllm_ci_suite.import_summary_row(path, document)]
        if run := vllm_bench.import_vllm_bench(path, document):
            return [run]
        raise _NotAResultError(_NOT_A_RESULT)

    def _add_suite_files(self, folder: Folder, runs: list[Run]) -> None:
        for run in runs:
            if (name := f"{run.path.stem}.commands") in folder.beside:
                try:
                    vllm_ci_suite.add_commands(run, folder.path / name)
                except UnreadableError as error:
                    self._note_unread(folder.path / name, error)
        if vllm_ci_suite.ENVIRONMENT_FILE in folder.beside:
            path = folder.path / vllm_ci_suite.ENVIRONMENT_FILE
            try:
                environment = vllm_ci_suite.read_environment(path)
            except UnreadableError as error:
                self._note_unread(path, error)
                return
            for run in runs:
                vllm_ci_suite.add_environment(run, environment)


def _present_names(host_folder: Path) -> dict[str, str]:
    """Returns the present name of this folder's host, by each of its former names."""
    path = host_folder / SUMMARY_FILE
    try:
        study = read_study(path, read_documents(path)[0])
    except UnreadableError:
        return {}  # It is listed when its own folder is read.
    return {name: study.host.name or name for name in study.former_names}


def _content_id(run: Run) -> str:
    """Returns an id that is equal for copies of one result, however they were saved."""
    figures = sorted((key, float(value)) for key, value in run.metrics.items())
    return hashlib.sha256(ascii((run.started, run.model, figures)).encode()).hexdigest()[:16]


def _why_skipped(folder: Folder, name: str) -> str | None:
    if name in _SUMMARIES and any(_SUMMARIES[name].fullmatch(other) for other in folder.wanted):
        return "it is a summary of the results beside it"
    if name.endswith((".pytorch.json", "_sla_summary.json")) or name == "summary.csv":
        return "it is derived from other results"
    if name.endswith(".commands"):
        measured = f"{name.removesuffix('.commands')}.json" in folder.beside
        return None if measured else "it has commands but no result, as after a dry run or a crash"
    readable = name.lower().endswith(_JSON_SUFFIXES + _YAML_SUFFIXES) or name == vllm_ci_suite.ENVIRONMENT_FILE
    return None if readable or name in folder.named else "it is not a result file (.json, .jsonl or .yaml)"
