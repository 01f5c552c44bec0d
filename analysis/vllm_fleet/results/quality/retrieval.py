"""An embedding model's or a reranker's scores in the quality check."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from vllm_fleet.kinds.base import Figures

_Rows = Annotated[list[Annotated[list[float], Field(min_length=1)]], Field(min_length=1)]


class CheckResult(BaseModel):
    """Each is equal only to itself, so that what is worked out from it can be cached."""

    model_config = ConfigDict(allow_inf_nan=False)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


class _SearchScores(CheckResult):
    own: dict[str, list[float]] = {}  # The answers to the user's texts, by a hash of each.

    def by_question(self) -> list[list[float]]:
        """Returns how well each passage suits each question. The passage in a question's own place answers it."""
        raise NotImplementedError

    @property
    def faults(self) -> list[str]:
        rows = enumerate(self.by_question())
        return ["wrong" for place, row in rows if sum(score >= row[place] for score in row) > 1]

    @property
    def has_many_faults(self) -> bool:
        return bool(self.faults)

    @property
    def figures(self) -> Figures:
        return {}

    def describe_faults(self) -> str:
        if not self.faults:
            return "each question finds its passage"
        return f"{len(self.faults)} of {len(self.by_question())} questions find the wrong passage"


class Embeddings(_SearchScores):
    questions: _Rows
    passages: _Rows

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(set(map(len, self.vectors))) > 1 or len(self.passages) < len(self.questions):
            raise ValueError("its lists differ in length")
        return self

    @property
    def vectors(self) -> list[list[float]]:
        return [*self.questions, *self.passages]

    def by_question(self) -> list[list[float]]:
        return [[cosine(question, passage) for passage in self.passages] for question in self.questions]


class Relevance(_SearchScores):
    relevance: _Rows

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if min(map(len, self.relevance)) < len(self.relevance):
            raise ValueError("its lists differ in length")
        return self

    def by_question(self) -> list[list[float]]:
        return self.relevance


def cosine(first: Sequence[float], second: Sequence[float]) -> float:
    lengths = math.hypot(*first) * math.hypot(*second)
    return sum(a * b for a, b in zip(first, second, strict=True)) / lengths if lengths else 0
