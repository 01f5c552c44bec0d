"""Measures the current build and a candidate in turns, on all hosts at once, until there is a verdict."""

import math
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from vllm_fleet.cli.search.run_on_hosts import Search
from vllm_fleet.common.files import write_json
from vllm_fleet.common.run_folders import BASELINE, CANDIDATE, SUMMARY_FILE
from vllm_fleet.compare.confidence_intervals import MAX_REPEATS
from vllm_fleet.compare.verdict.explanations import SHOWS_NOTHING, least_certain
from vllm_fleet.compare.verdict.judge import Judgement, compare_sides
from vllm_fleet.compare.verdict.metric_checks import Thresholds
from vllm_fleet.compare.verdict.sides import select_side
from vllm_fleet.contract.progress import PlannedRun
from vllm_fleet.control.remote import host_folder
from vllm_fleet.control.study.study_file import new_summary, read_summary
from vllm_fleet.report.saved_tolerance import save_tolerance
from vllm_fleet.results.load import Results, load_results
from vllm_fleet.results.measurement import MeasuredHost
from vllm_fleet.results.native.study_file import HostStudy
from vllm_fleet.results.selection import Term
from vllm_fleet.search.rounds import Round
from vllm_fleet.search.stopping_rule import Look, look_until_decided, next_look, repeats_in_round
from vllm_fleet.search.upgrade_builds import UpgradeBuilds


class UpgradeCheck:
    def __init__(
        self, search: Search, builds: list[UpgradeBuilds], tolerance: float, max_repeats: int, max_minutes: float | None
    ) -> None:
        self.search = search
        self.builds = [replace(each, began_with_whole_runs=self._has_whole_runs(each.host_name)) for each in builds]
        self.tolerance = tolerance
        self.max_repeats = max_repeats
        self.results = Results()
        self._rounds = {each.host_name: search.rounds(each) for each in builds}
        self._deadline = math.inf if max_minutes is None else time.monotonic() + max_minutes * 60
        self._measured = 0
        self._seconds_a_repeat = 0.0

    def run(self, redo: str | None) -> Look:
        for host in self._rounds:
            self.search.warn_of_quality(host)  # It bars none, because the upgrade may be what mends one.
        self._measure(next_look(0, self.max_repeats))
        # A check that was stopped goes on from the look that it had reached.
        reached = max((run["repeat"] for host in self._rounds for run in self._planned(host)), default=0)
        first = max(self._measured, reached)
        if redo:
            self._measure(first)
            self._redo(first, redo)
        look = look_until_decided(self._judge_at, first, self.max_repeats, self._has_time_for)
        if look.outcome.not_judged and look.outcome.verdict != "regressed":
            for rounds in self._rounds.values():
                rounds.forget_failures()
        return replace(look, outcome=replace(look.outcome, reasons=[*look.outcome.reasons, self._ending(look)]))

    def keep_terms(self, folder: Path) -> None:
        """Stores what the verdict rests on beside the runs: the tolerance, and the hosts that left no trace."""
        save_tolerance(folder, self.tolerance)
        for host, failure in self.search.failures.items():
            path = host_folder(folder, host) / SUMMARY_FILE
            if not path.exists():
                write_json(path, new_summary(folder.name, host) | {"problems": [failure]})

    def _planned(self, host: str) -> list[PlannedRun]:
        return read_summary(self.search.folder_of(host)).get("planned", [])

    def _has_whole_runs(self, host: str) -> bool:
        planned = self._planned(host)
        return any(run["key"] for run in planned) and not any("slice" in run for run in planned)

    def _round_on(self, builds: UpgradeBuilds, repeats: int) -> Round:
        # The verdict goes by the stored plan, so a round is replayed only while that is still this check's.
        planned = {run["key"] for run in self._planned(builds.host_name)}
        return self._rounds[builds.host_name](builds.variables(repeats), may_replay=planned.issuperset)

    def _measure(self, repeats: int) -> None:
        if repeats == self._measured or (self._measured and self.search.failures):
            return
        done = self.search.run({each.host_name: [partial(self._round_on, each, repeats)] for each in self.builds})
        self._seconds_a_repeat = max((each.seconds for each in done), default=0) / repeats_in_round(repeats)
        self._measured = repeats

    def _redo(self, repeats: int, redo: str) -> None:
        """Launches the round directly, because the journal would only replay it."""
        launches = {}
        for each in self.builds:
            variables = each.variables(repeats) | {"redo": redo}
            launches[each.host_name] = [partial(self._rounds[each.host_name].launch, variables)]
        self.search.run(launches)

    def _judge_at(self, repeats: int, alpha: float) -> Judgement:
        self._measure(repeats)
        folders = [folder for host in self._rounds if (folder := self.search.folder_of(host)).is_dir()]
        self.results = load_results(folders) if folders else Results()
        name = next((each.folder.name for each in self.search.hosts.values()), "")
        explained = {study.host.name for study in self.results.studies if study.problems}
        for host, failure in self.search.failures.items():
            if host not in explained:
                self.results.studies.append(HostStudy(study=name, host=MeasuredHost(host), problems=[failure]))
        old, new = (select_side(self.results, [Term("build", build)]) for build in (BASELINE, CANDIDATE))
        outcome = compare_sides(old, new, Thresholds(self.tolerance, alpha))
        print(f"The look at {repeats} repeats a side gives: {outcome.words}.{_learnt(outcome)}", file=sys.stderr)
        return outcome

    def _has_time_for(self, more_repeats: int) -> bool:
        return time.monotonic() + more_repeats * self._seconds_a_repeat <= self._deadline

    def _ending(self, look: Look) -> str:
        if not look.outcome.checks:
            return "the check ended with nothing to compare"
        if look.is_final:
            return f"the check ended after {look.repeats} repeats a side"
        if look.repeats < self.max_repeats:
            return f"--max-minutes ended the check after {look.repeats} repeats a side: give it more to go on"
        ended = f"--max-repeats ended the check after {look.repeats} repeats a side"
        if look.outcome.repeats_needed is None:
            return ended
        budget = next_look(max(look.repeats, look.outcome.repeats_needed - 1), MAX_REPEATS)
        return f"{ended}: run it again with --max-repeats {budget} to go on"


def _learnt(outcome: Judgement) -> str:
    """Returns a sentence on the figure that is furthest from a pass, if there is one."""
    check = least_certain([each for each in outcome.checks if each.load is None])
    if check is None:
        return ""
    loss = check.loss_at(check.ratio.value)
    figure = f" So far the candidate's {check.metric.label} is {abs(loss):.1%} {'worse' if loss > 0 else 'better'}"
    if (check.worst_loss or 0) > SHOWS_NOTHING:
        return f"{figure}, which may be mere noise."
    return f"{figure}, and at most {check.worst_loss:.1%} worse; {outcome.thresholds.tolerance:g}% would pass."
