"""Whether a server still predicts text as its reference does. docs/tuning.md has the method."""

import math
from dataclasses import dataclass

from vllm_fleet.results.scores import Scores

PERPLEXITY_TOLERANCE = 0.05
LEAST_AGREEMENT = 0.85


@dataclass(frozen=True)
class QualityGap:
    perplexity_change: float
    agreement: float  # The share of positions at which both think the same token likeliest.
    reasons: tuple[str, ...]  # Why it fails, if it does.
    reference_is_worse: bool

    @property
    def verdict(self) -> str:
        if not self.reasons:
            return "pass"
        return "the baseline fails" if self.reference_is_worse else "fail"


def quality_gap(reference: Scores | None, candidate: Scores | None) -> QualityGap | None:
    """None unless both scored the very same tokens."""
    if not (reference and candidate):
        return None
    if [passage.tokens for passage in reference.passages] != [passage.tokens for passage in candidate.passages]:
        return None
    log_change = min(candidate.log_perplexity - reference.log_perplexity, 700)
    agreed = sum(
        ours == theirs
        for old, new in zip(reference.passages, candidate.passages, strict=True)
        for ours, theirs in zip(old.top_tokens, new.top_tokens, strict=True)
    )
    agreement = agreed / reference.token_count
    reasons = []
    if perplexity_differs := abs(log_change) > math.log1p(PERPLEXITY_TOLERANCE):
        reasons.append(f"perplexity {candidate.perplexity:.4g} against {reference.perplexity:.4g}")
    if agreement < LEAST_AGREEMENT:
        reasons.append(f"the top token agrees only {agreement:.0%} of the time")
    if len(candidate.faults) > len(reference.faults):
        reasons.append(describe_faults(candidate))
    return QualityGap(math.expm1(log_change), agreement, tuple(reasons), perplexity_differs and log_change < 0)


def describe_faults(scores: Scores) -> str:
    return f"{len(scores.faults)} of {len(scores.replies)} replies are {' or '.join(sorted(set(scores.faults)))}"
