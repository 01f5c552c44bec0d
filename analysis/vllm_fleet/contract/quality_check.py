"""What the quality check asks a server, and what it stores of the answers.

docs/internals/sizing-and-serving.md has the method.
"""

from __future__ import annotations

from vllm_fleet.contract.typing_compat import NotRequired, TypedDict

REQUESTS_AT_ONCE = 16


class Conversation(TypedDict, total=False):
    """A request as a chat template takes it, or a completion's `prompt`, with its logged reply."""

    messages: list[dict[str, object]]
    tools: list[dict[str, object]]
    chat_template_kwargs: dict[str, object]
    prompt: str
    reply: str


class ToolCall(TypedDict):
    name: str
    arguments: str  # As JSON.


class TaskRow(TypedDict):
    """A request whose reply is kept. That is scored if the row has `expected`, a schema or a logged call."""

    body: dict[str, object]
    expected: list[str]
    calls: list[ToolCall]
    logged_tokens: NotRequired[int]  # Of its logged reply.


class Search(TypedDict):
    query: str
    documents: list[str]


class OwnTexts(TypedDict):
    """The private file with what is taken from one request log. A list that does not suit its model is empty."""

    conversations: list[Conversation]
    longest: list[Conversation]
    for_calibration: list[Conversation]
    rows: list[TaskRow]
    texts: list[str]  # To embed.
    searches: list[Search]  # To rerank.


class CheckText(TypedDict):
    """What a plan gives the check. Plans of format 1 have only our own texts."""

    passages: list[str]
    questions: list[str]
    own_files: NotRequired[dict[str, str]]  # By workload, for all of the family's.
    workloads: NotRequired[dict[str, list[str]]]  # Those of them that this server has, with their names in records.
    context_tokens: NotRequired[int]  # The longest request of the workloads that have no text of the user's.


Prediction = dict[str, float]
"""The log-probabilities of the likeliest tokens at one position, by their ids."""


class ScoredPassage(TypedDict):
    """A text that the server continued, and then read again as a prompt. Each list has one item for each token."""

    tokens: list[int]  # Without the first, and without any start that an earlier passage has too.
    logprobs: list[float]
    top_tokens: list[int]
    predictions: list[Prediction]
    decoded: list[Prediction]  # For the last tokens, which are the server's own: what it predicted as it wrote them.
    is_own: bool  # From the user's requests.


class Continuation(TypedDict):
    """What the server wrote after a prompt that is as long as the workload's."""

    prompt: str  # A hash.
    prompt_tokens: int
    tokens: list[int]
    predictions: list[Prediction]
    recalled: int  # Of its tokens, those that go on as the prompt's own earlier text does.


class ServedReply(TypedDict):
    """The reply to a scored row as it was written, and so as its client would get it."""

    text: str
    is_right: bool
    is_cut_off: bool  # By our limit on its length, and not by the row's.
    is_sampled: bool
    tokens: int | None
    logged_tokens: int | None


class KeptReply(TypedDict):
    """A greedy reply, in which only the server can make a difference."""

    question: str
    text: str
    # Only for a row of the user's.
    workloads: NotRequired[list[str]]
    row: NotRequired[str]  # A hash.
    expected: NotRequired[str]
    is_right: NotRequired[bool | None]  # None if nothing says what is right.
    served: NotRequired[ServedReply]
