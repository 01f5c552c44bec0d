"""Two sets of settings that take turns on one host: for a doubtful trial of `tune`, and to confirm its winner."""

import math
from dataclasses import dataclass
from itertools import chain
from statistics import stdev

from vllm_fleet.compare.confidence_intervals import Ratio, paired_ratio, ratio
from vllm_fleet.compare.groups.turns import start_differences, turn_differences
from vllm_fleet.compare.quality.compare_checks import quality_gap
from vllm_fleet.search.rounds import Round
from vllm_fleet.search.score import Score, score_of
from vllm_fleet.study.slo import Slo


@dataclass(frozen=True)
class HeadToHead:
    holder: Score | None  # None if it left no sound run.
    challenger: Score | None
    together: bool | None  # Whether both could be up together for their slices. None for whole runs.
    challenger_gave_out: bool  # A run of it failed at every attempt, at its best load.
    quality: str | None = None  # Why its answers do not pass against the holder's, if both were checked.

    @classmethod
    def of(cls, done: Round, holder: str, challenger: str, slo: Slo | None, is_checked: bool = False) -> "HeadToHead":
        old, new = (score_of(done.series(variant), slo) for variant in (holder, challenger))
        together = next((run.slice["together"] for run in done.runs if run.slice), None)
        lost = [run.load for run in done.runs if run.variant == challenger and run.failed and not run.retried]
        gave_out = bool(new and new.point and new.point.load in lost)
        return cls(old, new, together, gave_out, _quality_objection(done, holder, challenger) if is_checked else None)

    @property
    def gain(self) -> float:
        return self.challenger.over(self.holder) if self.challenger else 0

    @property
    def luck(self) -> float:
        """The gain that the scatter of the turns might feign, which is 1 if there was only one."""
        if not (self.holder and self.holder.point and self.challenger and self.challenger.point):
            return 1
        by_start = turn_differences(self.holder.point, self.challenger.point, self.holder.metric)
        turns = list(chain(*by_start.values()))
        return math.exp(2 * stdev(turns) / math.sqrt(len(turns))) if len(turns) > 1 else 1

    @property
    def ratio(self) -> Ratio | None:
        """The challenger's throughput over the holder's, or None unless both are within the SLO."""
        if not (self.holder and self.holder.point and self.challenger and self.challenger.point):
            return None
        metric = self.holder.metric
        old, new = self.holder.point, self.challenger.point
        if pairs := start_differences(old, new, metric):
            return paired_ratio([pairs])
        return ratio([old.samples(metric)], [new.samples(metric)])


def _quality_objection(done: Round, holder: str, challenger: str) -> str | None:
    scores = {run.variant: run.own_scores for run in done.runs if run.own_scores}
    gap = quality_gap(scores.get(holder), scores.get(challenger))
    if gap is None:
        return "its quality could not be compared"
    if gap.verdict == "pass":
        return None
    return f"fails the quality check: {gap.reasons[0]}" if gap.reasons else f"quality is undecided: {gap.doubts[0]}"
