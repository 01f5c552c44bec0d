"""What the host and the server did during a run. docs/internals/method.md explains each figure."""

from __future__ import annotations

from typing import Literal

from vllm_fleet.contract.typing_compat import TypedDict

CounterName = Literal[
    "prefix_cache_hits", "prefix_cache_queries", "preemptions", "prompt_tokens", "generated_tokens", "requests_finished"
]
Counters = dict[CounterName, int]
"""One reading of a server's /metrics. A counter that it did not show is absent."""


class WorkerEvidence(TypedDict):
    computing: str  # The CPUs that its busy threads may use.
    nodes: list[str]  # The NUMA nodes of those CPUs.
    thread_masks: list[str]
    peak_rss_gib: float | None
    node_memory_gib: dict[str, float] | None  # Its own memory, without mapped files.


class Evidence(TypedDict, total=False):
    """A run has the keys that could be gathered before it ended. A rule that needs an absent one fails the run."""

    startup_seconds: float | None
    explained_cache_hits: int

    # From the result.
    measured_seconds: float | None
    latencies_ms: dict[str, float]  # Those that tell whether an SLO was clearly missed, by metric.

    # From asking the server. None if it did not answer.
    chat_prompt_tokens: int | None  # What its chat template makes of the conversations that we rendered.
    max_model_len: int | None  # Where it would cut a longer text short without a word.

    # From the server's counters.
    window_seconds: float
    prefix_cache_hits: int | None
    prefix_cache_queries: int | None
    preemptions: int | None
    prompt_tokens: int | None
    generated_tokens: int | None
    requests_finished: int | None

    # From /proc, so only for a server on this host.
    restarted: bool
    workers: list[WorkerEvidence]
    worker_cores: int
    worker_utilisation: float | None
    other_load_cores: float
    worst_core_other_load: float | None  # None if no thread keeps to one core.
    steal_share: float
    worst_core_steal_share: float
    swapped_pages: int | None
    oom_kills: int | None
    agent_cores: float
    disturbed_before_seconds: float  # For a slice: how long those just before it were disturbed without a break.
    compiled_files: int  # Those that appeared in the compile caches during the run.

    # From the host, as the run ended.
    transparent_huge_pages: str | None
    cpu_governor: str | None
    numa_balancing: str | None
    compiler: str | None

    # From the server's log.
    kernels: list[str]
    warnings: list[str]
    kv_cache_tokens: int | None
    model_runner: str | None
    numa_denied: bool
    extension_failed: bool
