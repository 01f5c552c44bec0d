"""The gap between two embedding models' checks, or two rerankers'."""

from dataclasses import replace
from itertools import combinations

from numpy import clip
from scipy.special import logit

from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.compare.quality.intervals import clustered_mean
from vllm_fleet.results.quality.retrieval import Embeddings, Relevance, cosine

_NEAR_TIE = 0.005  # Of the range of scores. Sound arithmetic swaps documents that are closer, such as near copies.
_CHANCES = (1e-30, 1 - 1e-6)  # Beyond these, a float32 has few digits left.

_Numbers = list[float]


def embedding_gap(reference: Embeddings, candidate: Embeddings) -> QualityGap | None:
    pairs = _paired(reference.vectors, candidate.vectors, reference.own, candidate.own)
    if not pairs:
        return None
    cosines = [cosine(old, new) for old, new in pairs]
    least = min(cosines)
    faults = () if least >= limits.LEAST_COSINE else (f"an embedding's cosine similarity is only {least:.3f}",)
    figures = {limits.COSINE: clustered_mean([[each] for each in cosines], -1, 1)}
    return _with_known_answers(reference, candidate, QualityGap(figures, faults, least_cosine=least))


def relevance_gap(reference: Relevance, candidate: Relevance) -> QualityGap | None:
    """By how far the scores move, and by the share of concordant pairs of documents, as in Kendall's tau."""
    pairs = _paired(reference.relevance, candidate.relevance, reference.own, candidate.own)
    if not pairs:
        return None
    old_searches = _as_log_odds([old for old, _ in pairs])
    new_searches = _as_log_odds([new for _, new in pairs])
    score_range = max(map(max, old_searches)) - min(map(min, old_searches)) or 1
    shifts = []
    orders = []
    for old, new in zip(old_searches, new_searches, strict=True):
        shifts.append([max(abs(after - before) for before, after in zip(old, new, strict=True)) / score_range])
        if len(old) > 1:
            orders.append(_pairs_in_order(old, new, _NEAR_TIE * score_range))
    figures = {limits.SCORE_SHIFT: clustered_mean(shifts, 0, 1)}
    if orders:
        figures[limits.ORDER] = clustered_mean(orders, 0, 1)
    return _with_known_answers(reference, candidate, QualityGap(figures))


def _as_log_odds(searches: list[_Numbers]) -> list[_Numbers]:
    """A reranker gives log-odds or their sigmoid, which hides every change in a score near 0 or 1."""
    if min(map(min, searches)) < 0 or max(map(max, searches)) > 1:
        return searches
    return [logit(clip(scores, *_CHANCES)).tolist() for scores in searches]


def _pairs_in_order(old: _Numbers, new: _Numbers, near_tie: float) -> _Numbers:
    """1 for each pair of documents that keeps its order or was all but tied, and otherwise 0."""
    agreed = []
    for first, second in combinations(range(len(old)), 2):
        lead = old[first] - old[second]
        agreed.append(float(abs(lead) <= near_tie or lead * (new[first] - new[second]) > 0))
    return agreed


def _paired(
    old: list[_Numbers], new: list[_Numbers], old_own: dict[str, _Numbers], new_own: dict[str, _Numbers]
) -> list[tuple[_Numbers, _Numbers]]:
    """The answers to our texts and to those of the user's that both read. There are none if their shapes differ."""
    shared = [key for key in old_own if key in new_own]
    old = old + [old_own[key] for key in shared]
    new = new + [new_own[key] for key in shared]
    return list(zip(old, new, strict=True)) if list(map(len, old)) == list(map(len, new)) else []


def _with_known_answers(
    reference: Embeddings | Relevance, candidate: Embeddings | Relevance, gap: QualityGap
) -> QualityGap:
    """The gap, with the blame given to the side that got more of the questions with known answers wrong."""
    more_faults = len(candidate.faults) - len(reference.faults)
    if more_faults > 0:
        return replace(gap, faults=(*gap.faults, candidate.describe_faults()))
    return replace(gap, reference_is_worse=more_faults < 0)
