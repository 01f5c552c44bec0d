"""What `vllm-fleet capacity` is asked, and what it answers, whether it searches loads or confirms a number of hosts."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from vllm_fleet.contract.replay import Routing
from vllm_fleet.contract.run_record import LoadShape
from vllm_fleet.search.server_under_test import Subject
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.slo import Slo


@dataclass(frozen=True)
class CapacityGoal:
    """What `vllm-fleet capacity` was asked for."""

    slo: Slo
    shape: LoadShape = "concurrency"
    highest: float | None = None
    repeats: int = 3
    seconds: float = 60  # Of arrivals at a rate, for a queue to show.
    max_minutes: float | None = None


class TriedLoad(TypedDict):
    """A load that was measured, and whether it met the SLO."""

    value: float
    meets: bool
    hosts: NotRequired[int]  # For a replay, those that share the peak.


class CapacityAnswer(TypedDict):
    """The answer for one server, as `capacity --json` prints it."""

    host: str
    server: str
    workload: str
    slo: str
    shape: LoadShape
    capacity: float | None
    at_least: bool
    out_of_time: bool  # Then `capacity` is null, and `loads` says what is known.
    output_throughput: float | None
    request_throughput: float | None
    cost_per_million_output_tokens: float | None
    # In place of the two of output, for an embedding model or a reranker.
    input_throughput: float | None
    cost_per_million_input_tokens: float | None
    kv_cache_gib: int | str | None
    notes: list[str]
    runs: int
    loads: list[TriedLoad]
    # Null unless hosts were counted. `capacity` is then one host's share of the peak.
    peak_rate: float | None
    routing: Routing | None
    hosts_needed: int | None
    hosts_enough: int | None


def empty_answer(subject: Subject, slo: Slo, shape: LoadShape, settings: Settings) -> CapacityAnswer:
    return {
        "host": subject.host_name,
        "server": subject.server.name,
        "workload": subject.workload_name,
        "slo": str(slo),
        "shape": shape,
        "capacity": None,
        "at_least": False,
        "out_of_time": False,
        "output_throughput": None,
        "request_throughput": None,
        "cost_per_million_output_tokens": None,
        "input_throughput": None,
        "cost_per_million_input_tokens": None,
        "kv_cache_gib": None if subject.study.url else settings.kv_cache_gib,
        "notes": [],
        "runs": 0,
        "loads": [],
        "peak_rate": None,
        "routing": None,
        "hosts_needed": None,
        "hosts_enough": None,
    }
