"""Workloads: prompts, output length, sampling and load."""

from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from vllm_fleet.study.types import Count, CountOrZero, OneOrMore, Positive, Sha256, Source, Strict, Text, matching

SHAREGPT_URL = (
    "https://huggingface.co/datasets/anon8231489123/ShareGPT_Vicuna_unfiltered"
    "/resolve/main/ShareGPT_V3_unfiltered_cleaned_split.json"
)


class Workload(Strict):
    kind: Literal["serve", "throughput"] = Field(
        "serve", description="Requests to a server, or with `throughput` one offline batch for each `burst`."
    )
    servers: OneOrMore[Text] = Field(
        [], description="Only these: a model's name, or `model-variant`. By default every server."
    )
    dataset: Literal["random", "sharegpt", "prompts"] = Field(
        "random", description="Random tokens, a subset of a ShareGPT file, or your own prompts."
    )
    source: Source | None = Field(
        None, description="The dataset: a URL, or a file on the controller. `sharegpt` defaults to ShareGPT V3."
    )
    sha256: Sha256 | None = Field(None, description="The dataset's checksum, if you want it checked.")
    prompt_tokens: Annotated[Text, matching(r"[1-9]\d*-[1-9]\d*", "a range of tokens such as 460-580")] = Field(
        "4-1024", description="Which prompts of a dataset are used, by their length in the model's tokens."
    )
    subset_size: Count | None = Field(
        None, description="Prompts kept from a dataset; by default as many as a run needs."
    )
    input_tokens: Annotated[OneOrMore[Count], Field(min_length=1)] = Field(
        [128], description="The length of random prompts. A list sweeps it."
    )
    output_tokens: Annotated[OneOrMore[Count], Field(min_length=1)] = Field(
        [128], description="The length of replies. A list sweeps it."
    )
    natural_stop: bool = Field(False, description="Let replies end early. Servers then do unequal work.")
    prompts: Count = Field(128, description="Requests a run, for `concurrency` and `rate`.")
    concurrency: OneOrMore[Count] = Field([], description="Load points: requests kept in flight.")
    burst: OneOrMore[Count] = Field([], description="Load points: requests all sent at once.")
    rate: OneOrMore[Positive] = Field([], description="Load points: Poisson arrivals a second.")
    warmups: CountOrZero = Field(5, description="Unmeasured requests before each run, with other prompts.")
    temperature: Annotated[float, Field(ge=0)] | None = Field(0.0, description="`null` leaves the model's default.")
    top_p: Annotated[Positive, Field(le=1)] | None = Field(None, description="Sent with each request if set.")
    top_k: Count | None = Field(None, description="Sent with each request if set.")
    seed: Annotated[CountOrZero, Field(lt=2**31)] = Field(0, description="Chooses the prompts and arrival times.")

    @model_validator(mode="before")
    @classmethod
    def _offline_is_not_greedy(cls, values: Any) -> Any:
        offline = isinstance(values, dict) and values.get("kind") == "throughput"
        return {"temperature": None, **values} if offline else values

    @model_validator(mode="after")
    def _is_consistent(self) -> "Workload":
        if not self.loads:
            raise ValueError("has no load: set concurrency, burst or rate")
        if max(self.concurrency, default=0) > self.prompts:
            raise ValueError(f"cannot keep {max(self.concurrency)} of {self.prompts} prompts in flight: raise prompts")
        if self.kind == "throughput":
            if self.dataset != "random" or self.concurrency or self.rate:
                raise ValueError("a throughput workload is a batch of random prompts: give only lengths and burst")
            if (self.temperature, self.top_p, self.top_k) != (None, None, None):
                raise ValueError("vllm bench throughput has its own sampling: remove temperature, top_p and top_k")
        if self.dataset == "random":
            if self.natural_stop:
                raise ValueError("vLLM never stops random prompts early: remove natural_stop, or use a dataset")
            if unused := sorted({"source", "prompt_tokens", "subset_size"} & self.model_fields_set):
                raise ValueError(f"{unused[0]} does nothing for random prompts: set dataset to sharegpt or prompts")
            return self
        if "input_tokens" in self.model_fields_set:
            raise ValueError("input_tokens is for random prompts: choose a dataset's prompts with prompt_tokens")
        if self.dataset == "prompts" and not self.source:
            raise ValueError("needs a source: the URL or file of your prompts")
        if self.token_range[0] > self.token_range[1]:
            raise ValueError(f"prompt_tokens {self.prompt_tokens} is reversed: put the smaller number first")
        if self.subset_size is not None and self.subset_size < self.most_prompts:
            raise ValueError(f"a run needs {self.most_prompts} prompts but subset_size is {self.subset_size}: raise it")
        return self

    @property
    def token_range(self) -> tuple[int, int]:
        least, most = self.prompt_tokens.split("-")
        return int(least), int(most)

    @property
    def loads(self) -> list[dict[str, Any]]:
        return [
            {"shape": shape, "value": value, "prompts": value if shape == "burst" else self.prompts}
            for shape in ("concurrency", "burst", "rate")
            for value in getattr(self, shape)
        ]

    @property
    def most_prompts(self) -> int:
        return int(max(load["prompts"] for load in self.loads))

    @property
    def most_in_flight(self) -> int:
        """An arrival rate that the server cannot keep up with puts every prompt in flight."""
        return int(max(load["value" if load["shape"] == "concurrency" else "prompts"] for load in self.loads))

    @property
    def longest_exchange(self) -> int:
        longest_prompt = max(self.input_tokens) if self.dataset == "random" else self.token_range[1]
        return longest_prompt + max(self.output_tokens)

    def lengths(self, name: str) -> list[tuple[str, int | None, int]]:
        """Each swept pair of lengths is a workload of its own: (name, input tokens, output tokens)."""
        return [
            (
                name
                + (f"-in{tokens_in}" if len(self.input_tokens) > 1 else "")
                + (f"-out{tokens_out}" if len(self.output_tokens) > 1 else ""),
                tokens_in if self.dataset == "random" else None,
                tokens_out,
            )
            for tokens_in, tokens_out in product(self.input_tokens, self.output_tokens)
        ]
