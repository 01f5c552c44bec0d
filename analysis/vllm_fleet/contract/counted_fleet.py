"""A server's simulated fleet, as report.json has it. `serve` takes its routing and its limit from there."""

from __future__ import annotations

from vllm_fleet.contract.replay import Routing
from vllm_fleet.contract.typing_compat import TypedDict


class ReplayedHosts(TypedDict):
    hosts: int
    meets: bool


class CountedFleet(TypedDict):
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
    margin: float  # The share by which a confirmed fleet may be slower than those.
    replays: list[ReplayedHosts]
