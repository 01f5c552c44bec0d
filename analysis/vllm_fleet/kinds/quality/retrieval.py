"""The quality checks of embedding models and rerankers: our questions with known answers, and the user's texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.quality_check import CheckText, OwnTexts, Search
from vllm_fleet.kinds.base import CheckedServer, CheckKind, ResultJson
from vllm_fleet.kinds.pooling import EMBED, RERANK
from vllm_fleet.kinds.quality.answers import answers_to
from vllm_fleet.upstream.requests import Body

_TEXTS_A_REQUEST = 8


class _SearchCheck(CheckKind):
    listed = ()
    text_file = "retrieval_check_texts.yml"


class EmbeddingCheck(_SearchCheck):
    name = "embed-quality"
    task = ModelTask.EMBED
    served_as = EMBED

    def ask(self, server: CheckedServer, text: CheckText, own: Mapping[str, OwnTexts]) -> ResultJson:
        own_texts = [each for log in own.values() for each in log["texts"]]
        return {
            "questions": _vectors(server, text["questions"]),
            "passages": _vectors(server, text["passages"]),
            "own": dict(zip(map(digest, own_texts), _vectors(server, own_texts))),
        }


class RerankingCheck(_SearchCheck):
    name = "rerank-quality"
    task = ModelTask.RERANK
    served_as = RERANK

    def ask(self, server: CheckedServer, text: CheckText, own: Mapping[str, OwnTexts]) -> ResultJson:
        ours: list[Search] = [{"query": each, "documents": text["passages"]} for each in text["questions"]]
        searches = [each for log in own.values() for each in log["searches"]]
        return {
            "relevance": _relevance(server, ours),
            "own": dict(zip(map(digest, searches), _relevance(server, searches))),
        }


def _vectors(server: CheckedServer, texts: list[str]) -> list[list[float]]:
    batches = [texts[start : start + _TEXTS_A_REQUEST] for start in range(0, len(texts), _TEXTS_A_REQUEST)]
    vectors = []
    for batch, answer in zip(batches, _answers(server, [{"input": batch} for batch in batches])):
        vectors += EMBED.vectors_in(answer, len(batch))
    return vectors


def _relevance(server: CheckedServer, searches: list[Search]) -> list[list[float]]:
    answers = _answers(server, searches)
    return [RERANK.scores_in(answer, len(search["documents"])) for search, answer in zip(searches, answers)]


def _answers(server: CheckedServer, bodies: Sequence[Body]) -> list[str]:
    """A text that is too long is cut, as in a run."""
    return answers_to(server, [{**body, "truncate_prompt_tokens": -1} for body in bodies])


EMBEDDING_CHECK = EmbeddingCheck()
RERANKING_CHECK = RerankingCheck()
