"""Workloads: prompts, output length, sampling and load."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.replay import Replay
from vllm_fleet.contract.run_record import DatasetName, LoadPoint, LoadShape
from vllm_fleet.kinds import DEFAULT_KIND, WORKLOAD_KINDS
from vllm_fleet.kinds.base import WorkloadKind
from vllm_fleet.study.types import Count, CountOrZero, OneOrMore, Positive, Sha256, Source, Strict, Text, matching

SHAREGPT_URL = (
    "https://huggingface.co/datasets/anon8231489123/ShareGPT_Vicuna_unfiltered"
    "/resolve/main/ShareGPT_V3_unfiltered_cleaned_split.json"
)
SHAREGPT_SHA256 = "35f0e213ce091ed9b9af2a1f0755e9d39f9ccec34ab281cd4ca60d70f6479ba4"


def _known_kind(name: str) -> str:
    if name not in WORKLOAD_KINDS:
        raise ValueError(f"should be {' or '.join(map(repr, WORKLOAD_KINDS))}")
    return name


def _length(value: object) -> int | str:
    if isinstance(value, str) and (ends := re.fullmatch(r"\s*([1-9]\d{0,8})\s*-\s*([1-9]\d{0,8})\s*", value, re.ASCII)):
        if int(ends[1]) >= int(ends[2]):
            raise ValueError("should be a range with the smaller number first")
        return f"{ends[1]}-{ends[2]}"
    try:
        return _COUNT.validate_python(value)
    except ValidationError:
        raise ValueError("should be a whole number of 1 or more, or a range such as 100-400") from None


_COUNT: TypeAdapter[int] = TypeAdapter(Count)
Length = Annotated[int | str, BeforeValidator(_length)]
"""A number of tokens, or a range from which each request's is drawn."""


def ends_of(length: Length) -> tuple[int, int]:
    least, _, most = str(length).partition("-")
    return int(least), int(most or least)


@dataclass(frozen=True)
class Lengths:
    """One pair of a workload's swept lengths, which is measured as a workload of its own."""

    name: str
    input_tokens: Length | None  # None for a dataset's prompts.
    output_tokens: Length


class ReplayFile(Strict):
    """One host's share of a fleet's traffic, as `capacity` has written it on the controller."""

    path: str
    rate: Positive
    prompts: Count
    replay: Replay

    @property
    def load(self) -> LoadPoint:
        return {"shape": "rate", "value": self.rate, "prompts": self.prompts, "replay": self.replay}


class Workload(Strict):
    """An entry of fleet_workloads."""

    kind: Annotated[str, AfterValidator(_known_kind)] = Field(
        DEFAULT_KIND.name,
        description="; ".join(f"`{kind.name}`: {kind.meaning}" for kind in WORKLOAD_KINDS.values()) + ".",
    )
    servers: OneOrMore[Text] = Field(
        [], description="Only these: a model's name, or `model-variant`. By default every server."
    )
    dataset: DatasetName = Field(
        "random", description="Random tokens, the first turns of a ShareGPT file, or your own requests, whole."
    )
    source: Source | None = Field(
        None, description="The dataset: a URL, or a file on the controller. `sharegpt` defaults to ShareGPT V3."
    )
    sha256: Sha256 | None = Field(None, description="The dataset's checksum, if you want it checked.")
    prompt_tokens: Annotated[Text, matching(r"[1-9]\d*-[1-9]\d*", "a range of tokens such as 460-580")] = Field(
        "4-1024",
        description="Which prompts of a dataset are used, by their length in the model's tokens. "
        "`dataset: prompts` takes all unless this is set.",
    )
    subset_size: Count | None = Field(
        None, description="Prompts kept from a dataset; by default as many as a run needs."
    )
    input_tokens: Annotated[OneOrMore[Length], Field(min_length=1)] = Field(
        [128], description="The length of random prompts, or a range such as `100-400`. A list sweeps it."
    )
    shared_prefix_tokens: CountOrZero = Field(0, description="More tokens before each random prompt, the same for all.")
    batch_size: Count | None = Field(
        None,
        description="Texts in a request to an embedding model or a reranker: by default one, or those of a row.",
    )
    output_tokens: Annotated[OneOrMore[Length], Field(min_length=1)] = Field(
        [128],
        description="The length of replies, or for random prompts a range. A list sweeps it. "
        "`dataset: prompts` takes each row's own unless this is set.",
    )
    natural_stop: bool = Field(False, description="Let replies end early. Servers then do unequal work.")
    prompts: Count = Field(128, description="Requests a run, for `concurrency` and `rate`.")
    waves: Count | None = Field(
        None, description="Shortens the runs at a low `concurrency`, to so many requests for each that is in flight."
    )
    concurrency: OneOrMore[Count] = Field([], description="Load points: requests kept in flight.")
    burst: OneOrMore[Count] = Field([], description="Load points: requests all sent at once.")
    rate: OneOrMore[Positive] = Field([], description="Load points: Poisson arrivals a second.")
    replays: list[ReplayFile] = Field(
        [], description="What `capacity` sends in place of the loads, to confirm a number of hosts. Do not set it."
    )
    warmups: CountOrZero = Field(5, description="Unmeasured requests before each run, with other prompts.")
    temperature: Annotated[float, Field(ge=0)] | None = Field(0.0, description="`null` leaves the model's default.")
    top_p: Annotated[Positive, Field(le=1)] | None = Field(None, description="Sent with each request if set.")
    top_k: Count | None = Field(None, description="Sent with each request if set.")
    seed: Annotated[CountOrZero, Field(lt=2**31)] = Field(0, description="Chooses the prompts and arrival times.")

    @model_validator(mode="before")
    @classmethod
    def _with_its_kinds_temperature(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        kind = WORKLOAD_KINDS.get(str(values.get("kind")), DEFAULT_KIND)
        if kind.default_temperature == DEFAULT_KIND.default_temperature:
            return values
        return {"temperature": kind.default_temperature, **values}

    @model_validator(mode="after")
    def _is_consistent(self) -> "Workload":
        if not self.loads:
            raise ValueError("has no load: set concurrency, burst or rate")
        if max(self.concurrency, default=0) > self.prompts:
            raise ValueError(f"cannot keep {max(self.concurrency)} of {self.prompts} prompts in flight: raise prompts")
        if complaint := self.rules.why_unsuitable(self.dataset, {load["shape"] for load in self.loads}, self.sampling):
            raise ValueError(complaint)
        for key in self.rules.unused_keys:
            value = getattr(self, key)
            if key in self.model_fields_set and value is not None and value is not False:
                raise ValueError(f"{key} does nothing in a workload of the kind {self.kind}: remove it")
        has_range = any(isinstance(length, str) for length in (*self.input_tokens, *self.output_tokens))
        if has_range and not (self.rules.takes_ranges and self.dataset == "random"):
            raise ValueError(
                "only random prompts of the kinds serve and embed take a range of lengths: give one number"
            )
        if self.dataset == "random":
            if self.natural_stop:
                raise ValueError("vLLM never stops random prompts early: remove natural_stop, or use a dataset")
            if unused := sorted({"source", "prompt_tokens", "subset_size"} & self.model_fields_set):
                raise ValueError(f"{unused[0]} does nothing for random prompts: set dataset to sharegpt or prompts")
            return self
        if "input_tokens" in self.model_fields_set:
            raise ValueError("input_tokens is for random prompts: choose a dataset's prompts with prompt_tokens")
        if self.shared_prefix_tokens:
            raise ValueError("shared_prefix_tokens is for random prompts: a dataset's share what they have in common")
        if self.dataset == "prompts" and not self.source:
            raise ValueError("needs a source: the URL or file of your prompts")
        if self.token_range[0] > self.token_range[1]:
            raise ValueError(f"prompt_tokens {self.prompt_tokens} is reversed: put the smaller number first")
        if self.subset_size is not None and self.subset_size < self.most_prompts:
            raise ValueError(f"a run needs {self.most_prompts} prompts but subset_size is {self.subset_size}: raise it")
        return self

    @property
    def token_range(self) -> tuple[int, int]:
        return ends_of(self.prompt_tokens)

    @property
    def has_own_replies(self) -> bool:
        """Whether each request is to have the length of reply that its row gives."""
        return self.dataset == "prompts" and "output_tokens" not in self.model_fields_set

    @property
    def is_sized_by_its_rows(self) -> bool:
        """Whether only its file tells how long its requests are."""
        return self.dataset == "prompts" or (self.dataset != "random" and self.rules.task is not ModelTask.GENERATE)

    @property
    def longest_reply(self) -> int:
        return max(ends_of(length)[1] for length in self.output_tokens)

    @property
    def rules(self) -> WorkloadKind:
        """Its kind, which knows how it is sized, measured and judged."""
        return WORKLOAD_KINDS[self.kind]

    @property
    def sampling(self) -> dict[str, float]:
        values = {"temperature": self.temperature, "top_p": self.top_p, "top_k": self.top_k}
        return {name: value for name, value in values.items() if value is not None}

    def values_of(self, shape: LoadShape) -> list[float]:
        return [load["value"] for load in self.loads if load["shape"] == shape]

    @property
    def loads(self) -> list[LoadPoint]:
        loads: list[LoadPoint] = []
        for value in self.concurrency:
            prompts = min(self.waves * value, self.prompts) if self.waves else self.prompts
            loads.append({"shape": "concurrency", "value": value, "prompts": prompts})
        loads += [{"shape": "burst", "value": value, "prompts": value} for value in self.burst]
        loads += [{"shape": "rate", "value": value, "prompts": self.prompts} for value in self.rate]
        return loads

    @property
    def most_prompts(self) -> int:
        return max(load["prompts"] for load in self.loads)

    @property
    def most_in_flight(self) -> int:
        """The most texts that can be in flight at once. At a rate that the server cannot keep up with, that is all."""
        requests = max(load["value"] if load["shape"] == "concurrency" else load["prompts"] for load in self.loads)
        return int(requests) * (self.batch_size or 1)

    @property
    def context_tokens(self) -> int:
        """The context that its longest request needs, as far as its keys say. A file of requests may have longer."""
        longest_prompt = self.token_range[1]
        if self.dataset == "random":
            longest_prompt = self.shared_prefix_tokens + max(ends_of(length)[1] for length in self.input_tokens)
        return self.rules.context_tokens(self.dataset, longest_prompt, self.longest_reply)

    def lengths(self, base: str) -> list[Lengths]:
        swept = []
        for input_tokens, output_tokens in product(self.input_tokens, self.output_tokens):
            name = base
            if len(self.input_tokens) > 1:
                name += f"-in{input_tokens}"
            if len(self.output_tokens) > 1:
                name += f"-out{output_tokens}"
            swept.append(Lengths(name, input_tokens if self.dataset == "random" else None, output_tokens))
        return swept
