"""Subsets: how a host is to pick a workload's requests from a file, and what it found there."""

from __future__ import annotations

from typing import Literal

from vllm_fleet.contract.request_log import LearntLengths, LogProfile
from vllm_fleet.contract.typing_compat import NotRequired, TypedDict

FileLayout = Literal["sharegpt", "custom"]
RequestForm = Literal["sharegpt", "bare", "rendered", "texts"]
"""How a subset holds its requests:

sharegpt   First turns, for vLLM's own sampler.
bare       One user's message each, which the chat endpoint puts in the model's template.
rendered   Whole conversations, already in the template, for the completions endpoint.
texts      The texts of each request to an embedding model or a reranker.
"""


class SubsetRecipe(TypedDict):
    """For the first turns of a dataset, as the Arm recipe takes them."""

    source: str
    tokenizer: str
    min_tokens: int
    max_tokens: int
    count: int
    layout: FileLayout
    output_tokens: int | None  # With None, vLLM takes each length from the reply, so that must be usable too.


class RowCounts(TypedDict):
    """What became of the rows that were read of a file. It holds none of their text."""

    read: int
    left_out: dict[str, int]  # By reason, in words that follow a number of rows.
    altered: dict[str, int]  # The same for rows that are sent, but not quite as they were written.


class SampledLog(TypedDict):
    """What the controller found in the whole file, of which a host has only a sample."""

    profile: LogProfile
    rows: RowCounts


class RequestsRecipe(TypedDict):
    """For requests as their rows have them."""

    source: str  # The log's sample, or with `first_turn_only` the dataset itself.
    log: NotRequired[SampledLog]
    tokenizer: str
    task: str  # A value of ModelTask.
    count: int
    most: NotRequired[int]  # Of a log that has them, so that each repeat gets other rows.
    token_range: list[int] | None  # The least and the most, if the user wants only some.
    context_limit: int | None
    first_turn_only: bool
    batch_size: int | None  # None leaves each row a request.
    output_tokens: int  # Unless the log's profile gives its replies another source.
    always_render: bool
    chat_template: str | None  # The server's own --chat-template.
    template_options: dict[str, object]


class LoggedTokens(TypedDict):
    """Lengths as the log states them, or as the controller estimates them, beside which the model's own are put."""

    prompt: int
    reply: int


class SubsetSizing(TypedDict):
    """What planning needs of a subset. Only the host can count it, as only the host is sure to have the tokenizer."""

    form: RequestForm
    longest_request: int  # Prompt plus reply, or one text.
    usual_prompt: int
    rows: RowCounts
    profile: NotRequired[LogProfile]
    context_needed: NotRequired[int]  # By all but the longest hundredth of the log's requests, with their max_tokens.


class SubsetPlan(TypedDict):
    """It has one of the two recipes."""

    workload: str
    family: str
    origin: str  # The source as the user named it.
    path: str
    recipe: NotRequired[SubsetRecipe]
    requests: NotRequired[RequestsRecipe]
    sizing: NotRequired[SubsetSizing | None]  # With `requests`. None until the host has built it.


class SubsetInfo(TypedDict):
    """Stored beside a subset once it is whole. Only one of whole requests has the optional keys."""

    sha256: str  # Of the file as it was built, so before any length was learnt.
    count: int
    prompt_tokens: list[int]  # In the file's order.
    shared_prefix_tokens: list[int]  # With the prompts sorted by token ids: what each shares with the one before.
    sizing: NotRequired[SubsetSizing]
    output_tokens: NotRequired[list[int]]
    texts: NotRequired[list[int]]
    logged: NotRequired[list[LoggedTokens]]
    # The rows whose `output_tokens` is only a cap, until a server has shown how long their replies are.
    lengths_to_learn: NotRequired[list[int]]
    learnt: NotRequired[LearntLengths]


class SentRequests(TypedDict):
    """The part of a subset of whole requests that one run sends. A total is None if only the server can know it."""

    input_tokens: int | None
    output_tokens: int | None
    texts: int
    longest_text: int
    rows: RowCounts
    profile: NotRequired[LogProfile]
    logged: NotRequired[LoggedTokens]
    learnt: NotRequired[LearntLengths]
