"""A fleet as it is counted, and a replay: a run that sends a server one host's share of that fleet's traffic."""

from __future__ import annotations

from typing import Literal

from vllm_fleet.contract.typing_compat import TypedDict

Routing = Literal["least connections", "conversations"]
"""With `conversations`, only the first request of each goes by least connections, and the others follow it."""

CONVERSATION_HEADER = "X-Conversation-Id"
CACHE_BLOCK = 128  # The tokens in a block of vLLM's prefix cache, on a CPU.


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


class ReplayedHosts(TypedDict):
    hosts: int
    meets: bool


class CountedFleet(TypedDict):
    """A server's simulated fleet, as report.json has it. `serve` takes its routing and its limit from there."""

    host: str | None
    cpu: str | None
    physical_cores: int | None
    model: str | None
    variant: str | None
    hosts: int
    is_confirmed: bool
    routing: Routing
    peak_rate: float
    highest_rate: float  # The highest peak that these hosts carry.
    texts_a_request: float  # On average. vLLM's metrics count each text to embed or rerank as a request.
    worst_window_ms: dict[str, float]  # By limit of the SLO.
    step_seconds: dict[str, float]  # The fitted costs.
    margin: float  # The share by which the server may be slower than those.
    replays: list[ReplayedHosts]
