"""How far a candidate's answers are from a reference's, and the verdict that follows."""

from dataclasses import dataclass, field
from functools import cached_property

from vllm_fleet.compare.quality.intervals import WithInterval
from vllm_fleet.compare.quality.limits import Limit
from vllm_fleet.compare.quality.task_scores import ReplyChanges


@dataclass(frozen=True)
class QualityGap:
    figures: dict[Limit, WithInterval]
    faults: tuple[str, ...] = ()  # What fails it, beside the figures.
    gaps: tuple[str, ...] = ()  # What the check did not cover, without which it cannot pass.
    reference_is_worse: bool = False
    tokens: int | None = None  # That both scored.
    own_tokens: int | None = None  # Those of them from the user's requests.
    context_tokens: int | None = None  # The longest prompt that both continued.
    least_cosine: float | None = None
    changes: ReplyChanges = field(default_factory=ReplyChanges)

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        """Why it fails, if it does."""
        broken = [limit.against(found) for limit, found in self.figures.items() if limit.is_broken_by(found)]
        return (*broken, *self.faults)

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """Why it does not pass, if it does not fail either."""
        unsure = [limit.against(found) for limit, found in self.figures.items() if not limit.is_kept_by(found)]
        return () if self.reasons else (*unsure, *self.gaps)

    @property
    def verdict(self) -> str:
        if self.reasons:
            return "the baseline fails" if self.reference_is_worse else "fail"
        return "undecided" if self.doubts else "pass"
