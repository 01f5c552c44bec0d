"""What the quality check found, as report.json has it."""

from dataclasses import asdict

from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.compare.quality.limits import Limit
from vllm_fleet.compare.quality.states import Quality
from vllm_fleet.compare.ranking.quality_bars import score_under
from vllm_fleet.report.text.quality import checked_name

_KEYS: dict[Limit, str] = {
    limits.KL: "kl",
    limits.PERPLEXITY: "perplexity_change",
    limits.AGREEMENT: "agreement",
    limits.DECODING: "decoding_kl",
    limits.LONG_CONTEXT: "long_context_kl",
    limits.COSINE: "mean_cosine",
    limits.SCORE_SHIFT: "score_shift",
    limits.ORDER: "order_agreement",
}


def gap_json(gap: QualityGap) -> dict[str, object]:
    """It holds no reply."""
    changes = gap.changes
    return {
        "verdict": gap.verdict,
        "reasons": gap.reasons or gap.doubts,
        "reference_is_worse": gap.verdict == "the baseline fails",
        **{key: gap.figures[limit].value if limit in gap.figures else None for limit, key in _KEYS.items()},
        "least_cosine": gap.least_cosine,
        "intervals": {_KEYS[limit]: [found.low, found.high] for limit, found in gap.figures.items()},
        "tokens": gap.tokens,
        "own_tokens": gap.own_tokens,
        "context_tokens": gap.context_tokens,
        "replies": len(changes.pairs),
        "replies_changed": len(changes.changed) if changes.pairs else None,
        "score_change": asdict(changes.score_change) if changes.score_change else None,
    }


def quality_json(quality: Quality, workload: str | None) -> dict[str, object]:
    score = score_under(quality, workload)
    return {
        "state": quality.state,
        "why": quality.why or None,
        "reference": checked_name(quality.reference) if quality.reference else None,
        "gap": gap_json(quality.gap) if quality.gap else None,
        "score": {**asdict(score.right), "rows": score.rows, "greedy": score.greedy} if score else None,
    }
