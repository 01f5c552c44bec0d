"""Everything that a report says, worked out once for all of its outputs."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.capacity import Capacity, find_capacity
from vllm_fleet.compare.pairs import Pair, pairs_along_axes
from vllm_fleet.compare.prices import check_prices
from vllm_fleet.compare.ranking import Ranking, rank_by_cost, rank_by_speed
from vllm_fleet.compare.series import Group, group_runs, natural_order
from vllm_fleet.compare.sides import judge_pair
from vllm_fleet.compare.verdict import Judgement
from vllm_fleet.contract.record import Status
from vllm_fleet.report.page import Link
from vllm_fleet.results.load import Results
from vllm_fleet.results.measurement import MeasuredHost, Run
from vllm_fleet.results.selection import Term, parse_selection
from vllm_fleet.study.slo import Slo, parse_slo


@dataclass(frozen=True)
class Question:
    """What the user wants the report to answer."""

    baseline: str | None = None
    slo: Slo | None = None
    prices: Mapping[str, float] = field(default_factory=dict)
    target_rate: float | None = None
    conflicts: Sequence[str] = ()  # Options that were left unset, because the hosts' variables disagree.

    @classmethod
    def check(
        cls,
        baseline: str | None,
        slo: str | None,
        prices: Mapping[str, float] | None,
        target_rate: float | None,
        conflicts: Sequence[str],
    ) -> "Question":
        check_prices(prices or {})
        if target_rate is not None and not 0 < target_rate < math.inf:
            raise FleetError(f"the target rate is {target_rate}. Give requests a second, above zero.")
        return cls(baseline, None if slo is None else parse_slo(slo), prices or {}, target_rate, conflicts)

    @property
    def asks_capacity(self) -> bool:
        return bool(self.slo or self.prices or self.target_rate)


@dataclass
class GroupFindings:
    group: Group
    pairs: list[Pair]
    verdicts: dict[Pair, Judgement]  # For the pairs of builds.
    capacities: list[Capacity]
    fastest: Ranking | None
    cheapest: Ranking | None


class Findings:
    def __init__(self, results: Results, question: Question, out: Path) -> None:
        self.results = results
        self.question = question
        self._out = str(out.resolve())
        self._out_is_linked = self._out != str(out.absolute())
        self._relative: dict[str, str] = {}
        self.missing = results.missing()
        self._terms = self._baseline_terms()
        usable = [run for run in results.runs if run.is_sound]
        found = self._terms and all(any(map(term.matches, usable)) for term in self._terms)
        self.baseline_absent = bool(question.baseline and not found)
        self.groups = [self._examine(group) for group in group_runs(results.runs)]

    def _baseline_terms(self) -> list[Term]:
        try:
            return parse_selection(self.question.baseline, self.results.runs) if self.question.baseline else []
        except FleetError as error:
            # It may name the very host or server that failed, and then the report is needed all the more.
            if self.missing or any(study.problems or study.skipped for study in self.results.studies):
                return []
            raise FleetError(f"baseline: {error}") from None

    def _examine(self, group: Group) -> GroupFindings:
        question = self.question
        pairs = pairs_along_axes(group, self._terms)
        capacities = []
        # A kind without latencies has nothing to hold to an SLO.
        if question.asks_capacity and (group.kind.latencies or not question.slo):
            capacities = [
                find_capacity(each, question.slo, question.prices.get(each.labels.host)) for each in group.series
            ]
        verdicts = {pair: judge_pair(pair) for pair in pairs if pair.axis == "build"}
        return GroupFindings(group, pairs, verdicts, capacities, rank_by_speed(group), rank_by_cost(group, capacities))

    @property
    def hosts(self) -> list[MeasuredHost]:
        measured = dict.fromkeys(run.host for run in self.results.runs)
        names = {host.name for host in measured}
        without_runs = dict.fromkeys(study.host for study in self.results.studies if study.host.name not in names)
        return sorted(measured | without_runs, key=lambda host: natural_order(host.name or ""))

    @property
    def studies(self) -> list[str]:
        named = {run.study for run in self.results.runs if run.study}
        return sorted(named | {each.study for each in self.results.studies})

    def with_status(self, status: Status) -> list[Run]:
        return [run for run in self.results.runs if run.status == status]

    def relative(self, path: Path) -> str:
        """From the report's folder, so that links work and the bytes do not depend on the working directory."""
        if (name := str(path)) not in self._relative:
            self._relative[name] = os.path.relpath(path.resolve() if self._out_is_linked else name, self._out)
        return self._relative[name]

    def source(self, run: Run) -> str:
        return run.source_at(self.relative(run.path))

    def link(self, run: Run, text: str | None = None) -> Link:
        path = self.relative(run.path)
        return Link(text or run.source_at(path), path)
