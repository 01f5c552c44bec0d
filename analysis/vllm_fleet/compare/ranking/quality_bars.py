"""What quality does to a ranking: which servers cannot win, and which could lead only in doubt."""

from dataclasses import dataclass, field

from vllm_fleet.compare.groups.series import Series
from vllm_fleet.compare.quality.states import Quality, QualityStates, is_lossy
from vllm_fleet.compare.quality.task_scores import TaskScore, task_score

FAILS_THE_CHECK = "fails the quality check"


def score_under(quality: Quality, workload: str | None) -> TaskScore | None:
    """A workload without scored rows, such as one of random prompts, has the score of the server's other ones."""
    scores = quality.check.scores if quality.check else None
    return task_score(scores, workload) or task_score(scores, None)


@dataclass(frozen=True)
class QualityBars:
    states: QualityStates = field(default_factory=lambda: QualityStates([]))
    min_score: float | None = None

    def quality(self, series: Series) -> Quality:
        return self.states.of(series.example)

    def score(self, series: Series) -> TaskScore | None:
        return score_under(self.quality(series), series.example.workload.name)

    def why_barred(self, series: Series) -> str | None:
        if self.quality(series).state == "failed":
            return FAILS_THE_CHECK
        if self.min_score and self.is_below_the_score(series):
            return f"has fewer than {self.min_score * 100:g}% right replies"
        return None

    def is_below_the_score(self, series: Series) -> bool:
        score = self.score(series)
        return bool(score and score.right.value < (self.min_score or 0))

    def doubt_about_score(self, series: Series) -> str | None:
        if not self.min_score:
            return None
        score = self.score(series)
        name = f"{series.labels.model} on {series.labels.host}"
        if score is None:
            return f"{name} has no score"
        if score.right.low < self.min_score:
            return f"{score.rows} rows are too few to show that {name} gets {self.min_score * 100:g}% right"
        return None

    def doubt_about_quality(self, series: Series) -> str | None:
        """A score that is enough settles it. Where nothing was checked at all, the report says only that."""
        quality = self.quality(series)
        if self.min_score and self.score(series):
            return None
        if quality.state == "undecided":
            return f"the quality check of {series.name} is undecided"
        has_checks = any(check.family == series.example.family for check in self.states.checks)
        if quality.state == "not compared" and is_lossy(series.example) and has_checks:
            return f"{series.name} was not compared with the unquantised model, as {quality.why}"
        return None
