"""Everything that a report says, worked out once for all of its outputs."""

import os
from functools import cached_property
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hosts_apart import sets_apart
from vllm_fleet.compare.groups.grouping import family_of, group_sides, replaced_workloads
from vllm_fleet.compare.groups.label_repeats import latest_machines
from vllm_fleet.compare.groups.pairs import pairs_along_axes
from vllm_fleet.compare.groups.series import Group, natural_order
from vllm_fleet.compare.history import histories
from vllm_fleet.compare.quality.states import Quality, QualityStates
from vllm_fleet.compare.ranking.eligibility import Remedy, UndecidedReason, servers_to_rank
from vllm_fleet.compare.ranking.fastest_and_cheapest import Ranker
from vllm_fleet.compare.ranking.quality_bars import QualityBars
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.compare.verdict.upgrades import UpgradeJudge
from vllm_fleet.contract.run_record import Status
from vllm_fleet.counting.host_count import HostCount
from vllm_fleet.counting.host_counter import HostCounter
from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.order import choose_order
from vllm_fleet.counting.standings import Standings
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.model_choice import ModelChoice, choose_model
from vllm_fleet.report.options import Options
from vllm_fleet.report.page import Link
from vllm_fleet.report.text.remedies import Remedies
from vllm_fleet.results.load import Results
from vllm_fleet.results.measurement import MeasuredHost, Run
from vllm_fleet.results.missing.unmeasured import find_unmeasured
from vllm_fleet.results.quality.stored_checks import checks_behind_searches
from vllm_fleet.results.selection import Term, parse_selection


def _requests_of(group: Group) -> tuple[object, ...]:
    """What is equal for two models under one workload. Each has a subset of its own, in its own chat template."""
    definition = [(key, value) for key, value in group.workload.definition if key != "subset_sha256"]
    return group.workload.name, group.kind, group.pattern, definition


class Findings:
    def __init__(self, results: Results, options: Options, out: Path) -> None:
        self.results = results
        self.options = options
        self._out = str(out.resolve())
        self._out_is_linked = self._out != str(out.absolute())
        self._relative: dict[str, str] = {}
        self.missing = results.missing()
        self.passed_over = results.passed_over()
        self._terms = self._baseline_terms()
        usable = [run for run in results.runs if run.is_sound]
        found = self._terms and all(any(map(term.matches, usable)) for term in self._terms)
        self.baseline_absent = bool(options.baseline and not found)

        (grouped,) = group_sides(results.runs)
        self._ungrouped = {run: grouped.labels[run] for run in grouped.ungrouped}
        self._absent = find_unmeasured(results.runs, results.studies)
        self._families = {run.model_name: family_of(run) for run in results.runs}
        self._machines = latest_machines(results.runs)
        self.bars = QualityBars(
            QualityStates([*results.runs, *checks_behind_searches(results.runs)]), options.min_score
        )
        self._upgrades = UpgradeJudge(results, options.thresholds)
        self.upgrades = self._upgrades.all(self._terms)
        candidates = self.standings.measured if self.standings else []
        self._counter = HostCounter(grouped.groups, results.runs, options.target_rate, candidates)
        self._replaced = replaced_workloads(grouped.groups)
        self.groups = [self._examine(group) for group in grouped.groups]

    def _baseline_terms(self) -> list[Term]:
        try:
            return parse_selection(self.options.baseline, self.results.runs) if self.options.baseline else []
        except FleetError as error:
            # It may name the very host or server that failed, and then the report is needed all the more.
            failed = self.missing or any(study.problems or study.skipped for study in self.results.studies)
            if failed or self.options.baseline_is_saved:
                return []
            raise FleetError(f"baseline: {error}") from None

    def _examine(self, group: Group) -> GroupFindings:
        options = self.options
        slo = options.slo.on(group.kind.slo_latencies) if options.slo else None
        pairs = pairs_along_axes(group, self._terms)
        # A verdict judges only the latest runs, so it would say nothing of an earlier pair.
        latest = [pair for pair in pairs if pair.axis == "build" and not pair.candidate.labels.superseded]
        verdicts = {pair: self._upgrades.of_server(pair) for pair in latest}
        capacities = [Capacity(each, slo, self.price_of(each.example.host)) for each in group.series]
        servers = servers_to_rank(group, capacities, self._ungrouped, self._absent, self._families, self.bars)
        fastest = Ranker(servers, by_cost=False).ranking()
        remedies = Remedies(group, slo, self.results, options)
        found = GroupFindings(group, servers, slo, pairs, verdicts, fastest, histories(group), remedies)
        if not options.asks_capacity or (options.slo and not slo):
            return found
        found.capacities = capacities
        found.cheapest = Ranker(servers, by_cost=True).ranking()
        if self._counter.has_demand(group, slo) and group not in self._replaced:
            for capacity in servers.eligible:
                count = self._counter.count(group, capacity)
                if isinstance(count, HostCount):
                    found.host_counts[capacity] = count
                else:
                    found.uncounted[capacity] = count
            found.order = choose_order(servers, found.host_counts, found.uncounted, found.cheapest or fastest)
        return found

    def price_of(self, host: MeasuredHost) -> float | None:
        """Returns the host's hourly price, unless another machine has since taken its name."""
        return self.options.prices.get(host.name or "") if self.is_current(host) else None

    def is_current(self, host: MeasuredHost) -> bool:
        planned = [each.host for each in self.results.studies if each.host.name == host.name and each.host.hardware]
        if planned and not any(map(host.is_like, planned)):
            return False
        return host.is_like(self._machines.get(host.name, host))

    @cached_property
    def leading_groups(self) -> list[GroupFindings]:
        """The groups in the order of the study's workloads and models. Of one workload, comparisons come first."""
        workloads: dict[str | None, int] = {}
        families: dict[str | None, int] = {}
        for study in self.results.studies:
            for name in (*study.workloads, *(each.workload for each in study.planned)):
                workloads.setdefault(name, len(workloads))
            for each in study.planned:
                families.setdefault(self._families.get(each.model), len(families))

        def place(each: GroupFindings) -> tuple[bool, int, bool, int]:
            group = each.group
            workload = workloads.get(group.workload.name, len(workloads))
            is_old = group.is_superseded or group in self._replaced
            return is_old, workload, len(group.series) == 1, families.get(group.family, len(families))

        return sorted(self.groups, key=place)

    @cached_property
    def qualities(self) -> list[Quality]:
        """The state of each server that has had a check, unless a later study has superseded it."""
        current = [series for each in self.groups for series in each.group.series if not series.labels.superseded]
        by_check = {quality.check: quality for quality in map(self.bars.quality, current) if quality.check}
        shown = {(check.host.name, check.fingerprint) for check in by_check}
        for run in self.results.runs:  # A server may have a check and no sound run.
            if run.own_scores and run.is_sound and not run.dropped and (run.host.name, run.fingerprint) not in shown:
                by_check[run] = self.bars.states.of(run)
        return list(by_check.values())

    @cached_property
    def standings(self) -> Standings | None:
        """Those of `decide`'s candidates under this report's options, if the results are of one decision alone."""
        options = self.options
        if len(self.results.decisions) != 1 or len(self.studies) > 1 or not options.slo:
            return None
        (decision,) = self.results.decisions
        measured = []
        for candidate in decision.candidates:
            price = options.prices.get(candidate.host) if options.prices else candidate.price
            priced = candidate.model_copy(update={"price": price})
            measured.append(MeasuredCandidate(priced, self.results.runs, options.slo, options.target_rate))
        return Standings(decision, measured, options.min_score)

    @cached_property
    def model_choice(self) -> ModelChoice | None:
        """The models that had the leading workload, if there are several or a least score is asked for."""
        if not self.groups or self.standings:
            return None
        first = self.leading_groups[0].group
        models = []
        for each in self.leading_groups:
            group = each.group
            is_current = group is first or not (group.is_superseded or group in self._replaced)
            if is_current and _requests_of(group) == _requests_of(first):
                models.append(each)
        families = {each.group.family for each in models}
        if len(families) < 2 and self.options.min_score is None:
            return None
        absent = self._absent_models(first.workload.name, families)
        return choose_model(models, absent, has_min_score=self.options.min_score is not None)

    def _absent_models(self, workload: str | None, measured: set[str]) -> list[UndecidedReason]:
        """A reason for each model that was to have this workload, and whose family has no sound run."""
        absent = []
        for lacking in self._absent:
            is_rival = lacking.model and self._families.get(lacking.model) not in measured
            if is_rival and not lacking.cannot_work and lacking.workload in (None, workload):
                absent.append(UndecidedReason(str(lacking), Remedy.RUN, tuple(filter(None, [lacking.host]))))
        for run in self._ungrouped:
            is_rival = family_of(run) not in measured and run.workload.name == workload
            if is_rival and not (run.dropped or run.not_accepted):
                absent.append(
                    UndecidedReason(f"{run.model_name} has only invalid runs", Remedy.RUN, (run.host.name or "",))
                )
        return absent

    @property
    def hosts_apart(self) -> list[list[str]]:
        """The sets of hosts that share no model and workload with each other. It is empty if there is only one."""
        return sets_apart([{series.labels.host for series in each.group.series} for each in self.groups])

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

    def scope_of(self, each: GroupFindings) -> str:
        """Returns the words that name a group after a line's lead, which are none if it is the only group."""
        return f" for {each.group.title}" if len(self.groups) > 1 else ""

    def with_status(self, status: Status) -> list[Run]:
        return [run for run in self.results.runs if run.status == status]

    def relative(self, path: Path) -> str:
        """Returns the path from the report's folder, so that links work from any working directory."""
        if (name := str(path)) not in self._relative:
            self._relative[name] = os.path.relpath(path.resolve() if self._out_is_linked else name, self._out)
        return self._relative[name]

    def source(self, run: Run) -> str:
        return run.source_at(self.relative(run.path))

    def link(self, run: Run, text: str | None = None) -> Link:
        path = self.relative(run.path)
        return Link(text or run.source_at(path), path)
