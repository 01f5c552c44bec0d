"""The gap between two text generators' checks."""

import math
from functools import lru_cache

from vllm_fleet.common.shared_prefix import shared_prefix
from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.compare.quality.intervals import WithInterval, clustered_mean
from vllm_fleet.compare.quality.task_scores import reply_changes
from vllm_fleet.contract.quality_check import Prediction
from vllm_fleet.results.quality.generation import CHANCE_FAULTS, Passage, Scores

_NEAR_TIE = 0.13  # Of two log-probabilities: one step of a large logit in bfloat16.
_LEAST_SHARE = 1e-6
_MOST_KL = 20
_MOST_KL_A_PROMPT = 1  # So that one broken prompt does not widen the interval beyond all use.
_MOST_LOG_CHANGE = 50
_RECALLED_BY_CHANCE = 24  # Tokens: all of one prompt's.
OLD_CHECK = "a check is of an earlier release, which did not cover decoding or long prompts"


def kl_divergence(reference: Prediction, candidate: Prediction) -> float:
    """Over the likeliest tokens of both, with all others as one. That is somewhat less than over the vocabulary."""
    tokens = list(reference | candidate)
    total = 0.0
    for old, new in zip(_shares(reference, tokens), _shares(candidate, tokens), strict=True):
        total += old * math.log(old / new) - old + new
    return total


@lru_cache(maxsize=512)
def decoding_gap(scores: Scores) -> WithInterval | None:
    """How far a server's decoding is from its own reading of the same tokens. It needs no reference."""
    clusters = []
    for passage in scores.passages:
        if passage.decoded:
            clusters.append(list(map(kl_divergence, passage.predictions[-len(passage.decoded) :], passage.decoded)))
    return clustered_mean(clusters, 0, _MOST_KL) if clusters else None


def prediction_gap(reference: Scores, candidate: Scores) -> QualityGap | None:
    """Returns None unless both read much the same tokens."""
    pairs = _same_passages(reference, candidate)
    if 2 * len(pairs) <= max(len(reference.passages), len(candidate.passages)):
        return None
    figures = {}
    gaps = []
    is_whole = all(old.predictions and new.predictions for old, new, _ in pairs)
    if is_whole:
        kls = [list(map(kl_divergence, old.predictions[:same], new.predictions)) for old, new, same in pairs]
        figures[limits.KL] = clustered_mean(kls, 0, _MOST_KL)
    figures[limits.PERPLEXITY] = _perplexity_change(pairs)
    figures[limits.AGREEMENT] = clustered_mean([_agreements(old, new, same) for old, new, same in pairs], 0, 1)
    if decoding := decoding_gap(candidate):
        figures[limits.DECODING] = decoding
    long_context, context_tokens = _long_context_gap(reference, candidate)
    if long_context:
        figures[limits.LONG_CONTEXT] = long_context
    else:
        gaps.append("their contexts differ, so no long prompt was compared" if is_whole else OLD_CHECK)

    changes = reply_changes(reference, candidate)
    faults = []
    if (change := changes.score_change) and limits.SCORE.is_broken_by(change):
        faults.append(limits.SCORE.against(change))
    elif change and change.high < 0:  # Few rows cannot show that nothing is lost, but these show that something is.
        gaps.append(limits.SCORE.against(change))
    if _predicts_better(figures):  # Then one of the two is broken.
        faults.append(f"{limits.PERPLEXITY.label} is {limits.PERPLEXITY.figure(figures[limits.PERPLEXITY])}")
    if len(candidate.faults) - len(reference.faults) > CHANCE_FAULTS * len(candidate.replies):
        faults.append(candidate.describe_faults())
    return QualityGap(
        figures,
        tuple(faults),
        tuple(gaps),
        reference_is_worse=_is_reference_worse(reference, candidate, figures),
        tokens=sum(same for _, _, same in pairs),
        own_tokens=sum(same for old, _, same in pairs if old.is_own),
        context_tokens=context_tokens,
        changes=changes,
    )


def _shares(prediction: Prediction, tokens: list[str]) -> list[float]:
    """The probability of each token, and then of the rest. One that is not listed is as likely as it can be."""
    known = {token: math.exp(min(logprob, 0)) for token, logprob in prediction.items()}
    rest = max(1 - sum(known.values()), 0)
    unlisted = len(tokens) - len(known)
    guess = min([*known.values(), rest / (unlisted + 1)])
    shares = [*(known.get(token, guess) for token in tokens), rest - guess * unlisted]
    return [max(share, _LEAST_SHARE) for share in shares]


_Paired = tuple[Passage, Passage, int]


def _same_passages(reference: Scores, candidate: Scores) -> list[_Paired]:
    """The passages that both read, each with its positions up to where their own continuations part."""
    by_text = {passage.given_tokens: passage for passage in reference.passages}
    pairs = []
    for new in candidate.passages:
        if old := by_text.get(new.given_tokens):
            pairs.append((old, new, min(shared_prefix(old.tokens, new.tokens) + 1, len(old.tokens), len(new.tokens))))
    return pairs


def _perplexity_change(pairs: list[_Paired]) -> WithInterval:
    """On the given text alone, as each server finds its own continuation the likeliest."""
    losses = []
    for old, new, _ in pairs:
        given = len(old.given_tokens)
        losses.append([before - after for before, after in zip(old.logprobs[:given], new.logprobs, strict=False)])
    log = clustered_mean(losses, -_MOST_LOG_CHANGE, _MOST_LOG_CHANGE)
    return WithInterval(*(math.expm1(min(each, _MOST_LOG_CHANGE)) for each in (log.value, log.low, log.high)))


def _agreements(old: Passage, new: Passage, same: int) -> list[float]:
    """Whether the candidate's likeliest token is the reference's, or all but ties with it."""
    agreed: list[float] = []
    for position in range(same):
        is_agreed = old.top_tokens[position] == new.top_tokens[position]
        if old.predictions and not is_agreed:
            prediction = old.predictions[position]
            is_agreed = prediction.get(str(new.top_tokens[position]), -math.inf) >= max(prediction.values()) - _NEAR_TIE
        agreed.append(is_agreed)
    return agreed


def _long_context_gap(reference: Scores, candidate: Scores) -> tuple[WithInterval | None, int | None]:
    """The mean over the long prompts of the KL divergence, up to the first token at which the two part."""
    by_prompt = {each.prompt: each for each in reference.continuations}
    means = []
    lengths = []
    for new in candidate.continuations:
        if old := by_prompt.get(new.prompt):
            same = shared_prefix(old.tokens, new.tokens) + 1
            kls = list(map(kl_divergence, old.predictions[:same], new.predictions))
            means.append([min(sum(kls) / len(kls), _MOST_KL_A_PROMPT)])
            lengths.append(new.prompt_tokens)
    if not means:
        return None, None
    return clustered_mean(means, 0, _MOST_KL_A_PROMPT), max(lengths)


def _is_reference_worse(reference: Scores, candidate: Scores, figures: dict[limits.Limit, WithInterval]) -> bool:
    if limits.DECODING in figures and limits.DECODING.is_broken_by(figures[limits.DECODING]):
        return False
    own_decoding = decoding_gap(reference)
    if own_decoding and limits.DECODING.is_broken_by(own_decoding):
        return True
    is_lost_far_back = limits.LONG_CONTEXT in figures and limits.LONG_CONTEXT.is_broken_by(figures[limits.LONG_CONTEXT])
    if is_lost_far_back and candidate.recalled > 2 * reference.recalled + _RECALLED_BY_CHANCE:
        return True
    return _predicts_better(figures)


def _predicts_better(figures: dict[limits.Limit, WithInterval]) -> bool:
    return figures[limits.PERPLEXITY].high < -limits.PERPLEXITY.bound
