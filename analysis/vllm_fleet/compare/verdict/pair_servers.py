"""Pairs the servers of a baseline with those of a candidate, and lists all that cannot be paired.

Every host, server, workload and load that was planned, or that either side has, ends up in a pair or as not judged.
Nothing passes while anything is not judged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, product

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.groups.grouping import GroupedRuns, group_sides
from vllm_fleet.compare.groups.label_repeats import NAMING_LABELS, Labels
from vllm_fleet.compare.groups.pairs import Pair
from vllm_fleet.compare.groups.same_workload import describe_changes, differing
from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.compare.verdict.confounds import changed_with_the_build
from vllm_fleet.compare.verdict.disqualifiers import first_cause
from vllm_fleet.compare.verdict.sides import Side
from vllm_fleet.results.measurement import Run

SIDE_NAMES = ("baseline", "candidate")
_SELECT = "Select like with like, as in PATH:host=NAME,build=NAME"
_SAME_FOLDER = "Folders stand for hosts, so name those of repeats run1, run2 and so on"


@dataclass(frozen=True)
class Unjudged:
    """Something that the verdict cannot cover, and why. A label that is None stands for any."""

    reason: str
    host: str | None = None
    model: str | None = None
    variant: str | None = None
    is_regression: bool = False  # The candidate cannot do what the baseline did, so there is no speed to judge.

    @classmethod
    def of(cls, labels: Labels, reason: str) -> "Unjudged":
        return cls(reason, labels.host, labels.model, labels.unmarked.variant)

    def concerns(self, labels: Labels) -> bool:
        return all(getattr(self, name) in (None, getattr(labels, name)) for name in ("host", "model", "variant"))


@dataclass
class Coverage:
    """The pairs to judge, and what is left unjudged."""

    pairs: list[Pair] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def about(self, server: Labels) -> "Coverage":
        """The part that concerns one server, under all of its workloads."""
        own = Unjudged.of(server, "")
        pairs = [pair for pair in self.pairs if own.concerns(pair.candidate.labels)]
        return Coverage(pairs, [each for each in self.unjudged if each.concerns(server)])


def pair_sides(baseline: Side, candidate: Side) -> Coverage:
    return _SidePairer(baseline, candidate).pair_all()


class _SidePairer:
    def __init__(self, baseline: Side, candidate: Side) -> None:
        self.baseline = baseline
        self.candidate = candidate
        self.old, self.new = group_sides(baseline.runs, candidate.runs)
        self.coverage = Coverage()
        self._withdrawn = _withdrawn(self.old) | _withdrawn(self.new)
        self._chosen = baseline.chosen | candidate.chosen
        self._hosts_must_match = self._must_hosts_match()

    def pair_all(self) -> Coverage:
        for name, grouped in zip(SIDE_NAMES, (self.old, self.new), strict=True):
            if not grouped.groups:
                self.coverage.unjudged.append(Unjudged(f"the {name} has no usable serving run"))
        old = {group.key: group for group in self.old.groups}
        new = {group.key: group for group in self.new.groups}
        for key in old | new:
            if key not in new:
                self._add_lone_group(old[key], "candidate", self.new.groups)
            elif key not in old:
                self._add_lone_group(new[key], "baseline", self.old.groups)
            else:
                self._pair_groups(old[key], new[key])
        self._add_failures("baseline", self.baseline, self.old)
        self._add_failures("candidate", self.candidate, self.new)
        self._add_refusals()
        for each in self.baseline.absent + self.candidate.absent:
            reason = str(each) if each.host else each.why
            self.coverage.unjudged.append(Unjudged(reason, each.host, each.model, each.variant))
        self.coverage.unjudged = list(dict.fromkeys(self.coverage.unjudged))
        return self.coverage

    def _must_hosts_match(self) -> bool:
        """Whether a host pairs only with itself.

        Two hosts are compared only if the user chose them, or each side's folder has one of the same type.
        """
        old = {run.host for run in self.baseline.runs}
        new = {run.host for run in self.candidate.runs}
        if {host.name for host in old} & {host.name for host in new}:
            return True
        if "host" in self._chosen:
            return False
        if self.baseline.path == self.candidate.path:
            return True
        if self.baseline.is_one_hosts_folder or self.candidate.is_one_hosts_folder:
            return False
        return not all(ours.hardware and theirs.hardware and ours.is_like(theirs) for ours, theirs in product(old, new))

    def _labels_to_match(self, old: Group, new: Group) -> list[str]:
        """The labels on which a pair must agree. One of which the sides share no value is what is being compared."""
        both_chose_builds = "build" in self.baseline.chosen and "build" in self.candidate.chosen
        only_chosen_may_differ = both_chose_builds and self._chosen <= {*NAMING_LABELS, "workload"}
        chosen = set(self._chosen)
        if chosen & {"model", "precision"}:
            chosen |= {"model", "precision"}
        labels = ["host"] if self._hosts_must_match else []
        for label in ("model", "precision", "build", "variant"):
            ours = {getattr(series.labels.unmarked, label) for series in old.series}
            theirs = {getattr(series.labels.unmarked, label) for series in new.series}
            if ours & theirs or (only_chosen_may_differ and label not in chosen):
                labels.append(label)
        return labels

    def _pair_groups(self, old: Group, new: Group) -> None:
        labels = self._labels_to_match(old, new)
        olds = _by_labels(old, labels)
        news = _by_labels(new, labels)
        for key in olds | news:
            self._pair_series(old, olds.get(key, []), news.get(key, []))

    def _add_lone_group(self, group: Group, other_side: str, others: Sequence[Group]) -> None:
        reason = f"the {other_side} has nothing like it"
        if others:
            nearest = min(others, key=lambda other: len(differing([group.description, other.description])))
            reason += f". Its nearest differs in {'; '.join(describe_changes(group.description, nearest.description))}"
        for series in group.series:
            self._leave_unjudged(series.labels, series.runs, f"{group.title}, on {series.labels.host}: {reason}")

    def _pair_series(self, group: Group, olds: list[Series], news: list[Series]) -> None:
        """Pairs series whose labels match, if each side has just one that is not superseded."""
        both = olds + news
        if any(series.labels.superseded for series in both):
            self.coverage.notes.append(
                f"{group.title}: runs that later ones superseded were left out; "
                "select them with PATH:study=NAME or PATH:fingerprint=HASH"
            )
        old = [series for series in olds if not series.labels.superseded]
        new = [series for series in news if not series.labels.superseded]
        if len(old) == len(new) == 1:
            baseline = _measured_with(new[0], olds) or old[0]
            self._add_pair(Pair(group, baseline, new[0]), both)
            return
        reason = f"{group.title}: the baseline has {_full_names(old)} where the candidate has {_full_names(new)}"
        if old and new:
            reason += f". {_SELECT}"
            if any(series.example.host_from_folder for series in both):
                reason += f". {_SAME_FOLDER}"
        for series in both:
            self._leave_unjudged(series.labels, series.runs, reason)

    def _add_pair(self, pair: Pair, with_superseded: Sequence[Series]) -> None:
        if why := changed_with_the_build(pair, self._chosen):
            self.coverage.unjudged.append(Unjudged.of(pair.candidate.labels, f"{pair.name}: {why}"))
            return
        self.coverage.pairs.append(pair)
        runs = chain.from_iterable(series.all_runs for series in with_superseded)
        by_load = group_by(runs, lambda run: run.load)
        for load in sorted(by_load.keys() - set(pair.loads), key=lambda load: load.order):
            for name, series in zip(SIDE_NAMES, pair.sides, strict=True):
                if load not in series.points:
                    why = first_cause(series.invalid.get(load, []))
                    place = f"{load} with {load.prompts or 'unknown'} prompts"
                    reason = f"{pair.name}: the {name} has no usable run at {place}{why}"
                    self._leave_unjudged(pair.candidate.labels, by_load[load], reason)
        is_meant = "host" in self._chosen and not self._hosts_must_match
        if pair.changes_build and _changes_machine(pair) and not is_meant:
            old, new = _machine(pair.baseline), _machine(pair.candidate)
            reason = f"{pair.name}: the machine changed with the build, from {old} to {new}. Measure both builds on one"
            self.coverage.unjudged.append(Unjudged.of(pair.candidate.labels, reason))

    def _add_failures(self, name: str, side: Side, grouped: GroupedRuns) -> None:
        """Lists the side's servers that have only invalid runs, and its quality checks that broke off."""
        for run in grouped.ungrouped:
            labels = grouped.labels[run]
            if not labels.superseded:
                place = ", ".join(part for part in (labels.host, labels.model, run.workload.name) if part)
                self._leave_unjudged(labels, [run], f"{place}: every run of the {name} is invalid{first_cause([run])}")
        for run in side.runs:
            if run.imported or run.is_comparable or run.is_sound or run.dropped:
                continue
            # A crash counts against a candidate even if another attempt succeeded.
            if not run.scores or (run.server_down and side is self.candidate):
                reason = f"{run.host.name}, {run.model_name}: the {name}'s quality check broke off{first_cause([run])}"
                self.coverage.unjudged.append(Unjudged(reason, run.host.name, run.model_name, run.variant))

    def _add_refusals(self) -> None:
        """Lists the candidate's servers that do not cope with requests which the baseline's were seen to take."""
        accepted = {(run.host.name, run.model_name, run.workload) for run in self.baseline.runs if run.acceptance}
        for run in self.candidate.runs:
            if run.bars_its_server and (run.host.name, run.model_name, run.workload) in accepted:
                place = f"{run.host.name}, {run.model_name}"
                reason = (
                    f"{place}: the candidate fails on requests that the baseline takes. {run.reasons[0]} {run.remedy}"
                )
                refusal = Unjudged(reason.rstrip("."), run.host.name, run.model_name, run.variant, is_regression=True)
                self.coverage.unjudged.append(refusal)

    def _leave_unjudged(self, labels: Labels, runs: Iterable[Run], reason: str) -> None:
        """Lists these runs as not judged, unless the user took them out of the study."""
        if self._withdrawn.issuperset(runs):
            self.coverage.notes.append(f"the study no longer asks for this, so it was not judged: {reason}")
        else:
            self.coverage.unjudged.append(Unjudged.of(labels, reason))


def _by_labels(group: Group, labels: Sequence[str]) -> dict[tuple[str, ...], list[Series]]:
    return group_by(group.series, lambda series: tuple(getattr(series.labels.unmarked, label) for label in labels))


def _withdrawn(side: GroupedRuns) -> set[Run]:
    """The runs that the user took out of the study. Those of a version that was changed in place are not."""
    planned = {labels for run, labels in side.labels.items() if not run.dropped}
    return {run for run, labels in side.labels.items() if run.dropped and (labels.superseded or labels in planned)}


def _measured_with(candidate: Series, baselines: Sequence[Series]) -> Series | None:
    """The baseline of the candidate's own study. One that was measured again later may have met a slower host."""
    ours = candidate.example
    if not ours.study:
        return None
    same_study = []
    for series in baselines:
        is_planned = not all(run.dropped for run in series.runs)
        if is_planned and (series.example.study, series.example.occasion) == (ours.study, ours.occasion):
            same_study.append(series)
    return same_study[0] if len(same_study) == 1 else None


def _changes_machine(pair: Pair) -> bool:
    old, new = pair.baseline.example, pair.candidate.example
    if old.host.hardware and new.host.hardware:
        return not old.host.is_like(new.host)
    return old.host.name != new.host.name and not (old.host_from_folder or new.host_from_folder)


def _machine(series: Series) -> str:
    return f"{series.labels.host} ({series.example.host.hardware or 'unknown'})"


def _full_names(servers: Sequence[Series]) -> str:
    names = []
    for series in servers:
        host = series.labels.host
        names.append(series.name if host in series.name.split(" / ") else f"{host} / {series.name}")
    return ", ".join(names) or "no usable run"
