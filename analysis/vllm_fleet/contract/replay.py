"""A replay: a run that sends a server one host's share of a fleet's traffic."""

from __future__ import annotations

from typing import Literal

from vllm_fleet.contract.typing_compat import TypedDict

Routing = Literal["least connections", "conversations"]
"""With `conversations`, only the first request of each goes by least connections, and the others follow it."""

CONVERSATION_HEADER = "X-Conversation-Id"


class Replay(TypedDict):
    # The fleet that it stands for.
    demand: str  # A hash of the log, or of the workload if it has none.
    peak_rate: float
    routing: Routing
    hosts: int
    share: int  # From 1.
    shares: int  # That are replayed of this fleet, and judged together.

    # Its requests.
    sha256: str
    judged: list[list[int]]  # Ranges of them, each from its first to before its end. The others keep the server busy.
    texts: int
    input_tokens: int
    output_tokens: int
    reusable_tokens: int  # The most that a prefix cache can save.
    burstiness: float  # Of gaps like theirs, for a client that cannot keep their own times.
