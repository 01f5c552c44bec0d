"""Two series side by side, and the pairs that a report shows: those that differ along one axis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from packaging.version import InvalidVersion, Version

from vllm_fleet.common.group_by import group_by
from vllm_fleet.common.run_folders import CANDIDATE
from vllm_fleet.compare.confidence_intervals import Ratio
from vllm_fleet.compare.groups.label_repeats import DEFAULT_VARIANT
from vllm_fleet.compare.groups.same_workload import describe_changes
from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.compare.groups.turns import margin_between, ratio_over, took_turns
from vllm_fleet.compare.quality.compare_checks import quality_gap
from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.contract.metrics import OUTPUT_TOKENS, Metric
from vllm_fleet.results.measurement import Load, Run
from vllm_fleet.results.native.upgrade_runs import is_of_upgrade_check
from vllm_fleet.results.selection import Term

# Each axis, and the labels that must be equal along it. Sized settings are left free: they follow the host.
_HELD_EQUAL = {
    "host": attrgetter("labels.model", "labels.precision", "labels.build", "labels.variant"),
    "build": attrgetter("labels.host", "labels.model", "labels.precision", "labels.variant"),
    "model": attrgetter("labels.host", "labels.build", "labels.variant"),
    "variant": attrgetter("labels.host", "labels.model", "labels.precision", "labels.build"),
}
_BASELINE_NAMES = ("old", "current", "base", "baseline", "before", "stable", "default")
# The default baseline among precisions is the first that is present.
REFERENCE_PRECISIONS = ("bf16", "bfloat16", "fp32", "float32", "fp16", "float16")


@dataclass(eq=False)
class Pair:
    """A baseline and a candidate of one group, with the ratios between them."""

    group: Group
    baseline: Series
    candidate: Series
    axis: str = ""  # What differs, in a report: host, build, model, precision or variant.
    margin: float = 0  # For its intervals. A verdict has none: it refuses two machines, and warns of two days.
    _ratios: dict[tuple[Metric, Load], Ratio | None] = field(default_factory=dict)

    @property
    def sides(self) -> tuple[Series, Series]:
        return self.baseline, self.candidate

    @cached_property
    def loads(self) -> list[Load]:
        return [load for load in self.baseline.points if load in self.candidate.points]

    @cached_property
    def unlike_loads(self) -> list[Load]:
        """The loads at which the two sides read or wrote different amounts of text."""
        old = self.baseline.points
        new = self.candidate.points
        return [load for load in self.loads if not new[load].did_like_work(old[load])]

    @cached_property
    def like_loads(self) -> list[Load]:
        return [load for load in self.loads if load not in self.unlike_loads]

    @property
    def name(self) -> str:
        return self.group.title if len(self.group.series) == 1 else f"{self.group.title}, {self.baseline.name}"

    def work(self, load: Load) -> float | None:
        """The candidate's output tokens a request over the baseline's."""
        return self.candidate.points[load].work_ratio(self.baseline.points[load], OUTPUT_TOKENS)

    def suspect(self, load: Load) -> bool:
        return self.baseline.points[load].suspect or self.candidate.points[load].suspect

    def at(self, metric: Metric, load: Load) -> Ratio | None:
        if (metric, load) not in self._ratios:
            self._ratios[metric, load] = self.over(metric, [load])
        return self._ratios[metric, load]

    def over(self, metric: Metric, loads: Sequence[Load]) -> Ratio | None:
        """A metric's ratio over these loads together, or None if a side lacks it at any."""
        ratio = ratio_over(self.baseline, self.candidate, metric, loads, self.took_turns)
        return ratio and ratio.with_margin(self.margin)

    @cached_property
    def took_turns(self) -> bool:
        return took_turns(self.baseline, self.candidate)

    @cached_property
    def changes(self) -> list[str]:
        return describe_changes(self.baseline.facts, self.candidate.facts)

    @cached_property
    def quality(self) -> QualityGap | None:
        return quality_gap(self.baseline.example.scores, self.candidate.example.scores)

    @property
    def changes_build(self) -> bool:
        old, new = self.sides
        return old.labels.build != new.labels.build or old.facts.get("vLLM") != new.facts.get("vLLM")

    @property
    def changes_precision(self) -> bool:
        return self.baseline.precision != self.candidate.precision


def pairs_along_axes(group: Group, baseline: Sequence[Term] = ()) -> list[Pair]:
    """The pairs of a group's series that differ along one axis alone, each against that axis's baseline."""
    pairs = []
    for axis, held_equal in _HELD_EQUAL.items():
        for line in group_by(group.series, held_equal).values():
            reference = min(line, key=lambda series: _baseline_order(series, axis, baseline))
            for other in line:
                if other is not reference:
                    pairs.append(Pair(group, reference, other, axis, margin_between(reference, other)))
    for pair in pairs:
        if pair.axis in ("model", "variant") and pair.changes_precision:
            pair.axis = "precision"
    return pairs


def build_order(run: Run) -> tuple[bool, Version, bool]:
    """A key that sorts older builds first. Of two of one version, only a name can say which is the baseline."""
    is_checked = is_of_upgrade_check(run) and run.build == CANDIDATE  # It comes last, even if it is a downgrade.
    try:
        version = Version(Version(run.facts.get("vLLM") or run.build or "").public)
    except InvalidVersion:
        version = Version("0")
    return is_checked, version, (run.build or "").lower() not in _BASELINE_NAMES


def _baseline_order(series: Series, axis: str, baseline: Sequence[Term]) -> tuple[object, ...]:
    """A key that sorts the best baseline first. Ties keep the series' order, which is by name."""
    named = -sum(term.matches(series.example) or term.value == series.labels.variant for term in baseline)
    if axis == "host":
        return (named,)
    if axis == "build":
        return named, build_order(series.example)
    precision = series.labels.precision if axis == "model" else series.example.dtype
    if precision in REFERENCE_PRECISIONS:
        rank = REFERENCE_PRECISIONS.index(precision)
    elif precision:
        rank = len(REFERENCE_PRECISIONS) + 1
    else:
        rank = len(REFERENCE_PRECISIONS)
    return named, series.labels.superseded, series.labels.variant != DEFAULT_VARIANT, rank
