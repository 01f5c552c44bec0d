"""What a request log says of a user's traffic, and the rows of it by which a server is accepted."""

from __future__ import annotations

from typing import Literal

from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.typing_compat import TypedDict

ReplySource = Literal["usage", "reply", "learnt", "natural", "workload"]
"""Where a reply's length comes from:

usage      The row's own count of tokens.
reply      The row's reply, in the model's tokens.
learnt     The model stops by itself once, and all runs then have that length.
natural    The model stops by itself in every run.
workload   The workload's output_tokens.
"""


class Peak(TypedDict):
    window_seconds: int
    rate: float  # Requests a second, in the busiest window of that length.


class Arrivals(TypedDict):
    seconds: float  # From the first request to the last.
    mean_rate: float
    peaks: list[Peak]


class LengthSpread(TypedDict):
    median: int
    p95: int
    most: int


class LogProfile(TypedDict):
    """The traffic of a whole file. It holds none of its text but the names of models."""

    requests: int
    arrivals: Arrivals | None  # None unless nearly all rows have a time.
    # As the rows state them, and otherwise estimated.
    prompt_tokens: LengthSpread
    reply_tokens: LengthSpread | None
    # Numbers of requests.
    with_tools: int
    with_format: int
    repeats: int
    without_text: int
    reply_sources: dict[ReplySource, int]
    names: dict[str, int]  # Those that clients ask for, the most common first.


class LearntLengths(TypedDict):
    """How a subset got the lengths of the replies that its log lacks."""

    server: str
    replies: int
    at_their_cap: int


class Example(TypedDict):
    """A real request, with which a server must cope."""

    shape: str  # In words, such as "with tools".
    path: str
    body: dict[str, object]
    expects_a_call: bool  # It demands a tool call, or its logged reply was one.


class Acceptance(TypedDict):
    """What a server did with a log's examples, if it coped with all."""

    examples: str  # A hash of them.
    requests: int
    calls_expected: int
    calls_parsed: int


def traffic_file(profile: LogProfile) -> str:
    """Returns the name under which a study's folder has the times and lengths of the log with this profile."""
    return f"traffic-{digest(profile)}.npz"


def unproven_calls(found: Acceptance) -> str | None:
    """Returns what to say of a server whose tool parser was never seen to work, to follow its name."""
    if found["calls_parsed"] or not found["calls_expected"]:
        return None
    return f"made no tool call in {found['calls_expected']} replies to requests that should get one"
