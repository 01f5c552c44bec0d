"""The gap between two checks of any kind."""

from functools import lru_cache

from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.compare.quality.generation import prediction_gap
from vllm_fleet.compare.quality.retrieval import embedding_gap, relevance_gap
from vllm_fleet.results.quality.generation import AnyScores, Scores
from vllm_fleet.results.quality.retrieval import Embeddings, Relevance


@lru_cache(maxsize=1024)
def quality_gap(reference: AnyScores | None, candidate: AnyScores | None) -> QualityGap | None:
    """Returns None unless both read the same text, and answered in one shape."""
    if isinstance(reference, Scores) and isinstance(candidate, Scores):
        return prediction_gap(reference, candidate)
    if isinstance(reference, Embeddings) and isinstance(candidate, Embeddings):
        return embedding_gap(reference, candidate)
    if isinstance(reference, Relevance) and isinstance(candidate, Relevance):
        return relevance_gap(reference, candidate)
    return None
