"""A text generator's answers in the quality check, as contract/quality_check.py has them stored.

Those of format 1 lack all that has a default here.
"""

import math
from functools import cached_property
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from vllm_fleet.contract.metrics import PERPLEXITY
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.quality_check import Prediction, ServedReply
from vllm_fleet.kinds.base import Figures
from vllm_fleet.results.quality.retrieval import CheckResult, Embeddings, Relevance
from vllm_fleet.upstream.replies import ends_in_a_loop

CHANCE_FAULTS = 1 / 3  # The share of its replies in which a small but sound model may loop.
_Predictions = list[Annotated[Prediction, Field(min_length=1)]]


class Passage(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    tokens: list[int] = Field(min_length=1)
    logprobs: list[float]
    top_tokens: list[int]
    predictions: _Predictions = []
    decoded: _Predictions = []
    is_own: bool = False

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        lengths = {len(self.tokens), len(self.logprobs), len(self.top_tokens), len(self.predictions or self.tokens)}
        if len(lengths) > 1 or (self.decoded and len(self.decoded) >= len(self.predictions)):
            raise ValueError("its lists differ in length")
        return self

    @cached_property
    def given_tokens(self) -> tuple[int, ...]:
        """Those that are not the server's own continuation."""
        return tuple(self.tokens[: len(self.tokens) - len(self.decoded)])


class Continuation(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    prompt: str
    prompt_tokens: int
    tokens: list[int]
    predictions: _Predictions = Field(min_length=1)
    recalled: int = 0


class Reply(BaseModel):
    question: str
    text: str
    workloads: list[str] = []
    row: str | None = None
    expected: str = ""
    is_right: bool | None = None
    served: ServedReply | None = None

    @property
    def fault(self) -> str | None:
        if not self.text.strip():
            return "empty"
        return "looping" if ends_in_a_loop(self.text) else None


class Scores(CheckResult):
    passages: list[Passage] = Field(min_length=1)
    continuations: list[Continuation] = Field(default_factory=list)
    replies: list[Reply]

    @property
    def token_count(self) -> int:
        return sum(len(passage.given_tokens) for passage in self.passages)

    @property
    def perplexity(self) -> float:
        total = math.fsum(math.fsum(each.logprobs[: len(each.given_tokens)]) for each in self.passages)
        return math.exp(min(-total / self.token_count, 700))

    @cached_property
    def faults(self) -> list[str]:
        return [fault for reply in self.replies if (fault := reply.fault)]

    @property
    def recalled(self) -> int:
        return sum(each.recalled for each in self.continuations)

    @property
    def has_many_faults(self) -> bool:
        return len(self.faults) > CHANCE_FAULTS * len(self.replies)

    @property
    def figures(self) -> Figures:
        return {PERPLEXITY: self.perplexity}

    def describe_faults(self) -> str:
        if not self.faults:
            return "none empty or looping"
        return f"{len(self.faults)} of {len(self.replies)} replies are {' or '.join(sorted(set(self.faults)))}"


AnyScores = Scores | Embeddings | Relevance
SCORES_BY_TASK: dict[ModelTask, type[AnyScores]] = {
    ModelTask.GENERATE: Scores,
    ModelTask.EMBED: Embeddings,
    ModelTask.RERANK: Relevance,
}
