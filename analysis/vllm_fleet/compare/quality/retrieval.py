"""The gap between two embedding models' checks, or two rerankers'."""

from dataclasses import replace
from itertools import combinations

from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.estimates import clustered_mean
from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.results.quality.retrieval import Embeddings, Relevance, cosine


def embedding_gap(reference: Embeddings, candidate: Embeddings) -> QualityGap | None:
    pairs = _paired(reference.vectors, candidate.vectors, reference.own, candidate.own)
    if not pairs:
        return None
    cosines = [cosine(old, new) for old, new in pairs]
    least = min(cosines)
    faults = () if least >= limits.LEAST_COSINE else (f"an embedding's cosine similarity is only {least:.3f}",)
    figures = {limits.COSINE: clustered_mean([[each] for each in cosines], -1, 1)}
    return _with_known_answers(reference, candidate, QualityGap(figures, faults, least_cosine=least))


def order_gap(reference: Relevance, candidate: Relevance) -> QualityGap | None:
    """By the share of concordant pairs of documents, as in Kendall's tau."""
    pairs = _paired(reference.relevance, candidate.relevance, reference.own, candidate.own)
    searches = []
    for old, new in pairs:
        agreed = []
        for first, second in combinations(range(len(old)), 2):
            agreed.append(float(_sign(old[first] - old[second]) == _sign(new[first] - new[second])))
        if agreed:
            searches.append(agreed)
    if not searches:
        return None
    return _with_known_answers(reference, candidate, QualityGap({limits.ORDER: clustered_mean(searches, 0, 1)}))


_Numbers = list[float]


def _paired(
    old: list[_Numbers], new: list[_Numbers], old_own: dict[str, _Numbers], new_own: dict[str, _Numbers]
) -> list[tuple[_Numbers, _Numbers]]:
    """The answers to our texts and to those of the user's that both read. There are none if their shapes differ."""
    shared = [key for key in old_own if key in new_own]
    old = old + [old_own[key] for key in shared]
    new = new + [new_own[key] for key in shared]
    return list(zip(old, new, strict=True)) if list(map(len, old)) == list(map(len, new)) else []


def _sign(difference: float) -> int:
    return (difference > 0) - (difference < 0)


def _with_known_answers(
    reference: Embeddings | Relevance, candidate: Embeddings | Relevance, gap: QualityGap
) -> QualityGap:
    """The gap, with the blame given to the side that got more of the questions with known answers wrong."""
    more_faults = len(candidate.faults) - len(reference.faults)
    if more_faults > 0:
        return replace(gap, faults=(*gap.faults, candidate.describe_faults()))
    return replace(gap, reference_is_worse=more_faults < 0)
