"""record.json: what was measured, on what, and whether it can be trusted.

docs/internals/results-format.md describes it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from vllm_fleet.contract.checkpoints import MadeCheckpoint
from vllm_fleet.contract.failure import Failure
from vllm_fleet.contract.invalid_run_reasons import Reason
from vllm_fleet.contract.prompt_subsets import SentRequests
from vllm_fleet.contract.replay import Replay
from vllm_fleet.contract.request_log import Acceptance
from vllm_fleet.contract.run_evidence import Evidence
from vllm_fleet.contract.speed_estimates import Ceiling
from vllm_fleet.contract.typing_compat import NotRequired, TypedDict

Status = Literal["valid", "suspect", "invalid"]
LoadShape = Literal["concurrency", "burst", "rate"]
DatasetName = Literal["random", "sharegpt", "prompts"]
ClientMode = Literal["fork", "plain"]
SET_BY_USER = "set by you"  # Marks, in a server's `reasons`, a setting that sizing did not choose.


def is_sound(status: Status) -> bool:
    """Whether a run counts as done, and enters figures. A suspect one does, with a mark."""
    return status in ("valid", "suspect")


class Hardware(TypedDict):
    """What a machine is. All of it is None for the machine behind fleet_url."""

    cpu: str | None
    architecture: str | None
    features: list[str] | None
    physical_cores: int | None
    logical_cpus: int | None
    numa_nodes: int | None
    memory_gib: float | None
    kernel: str | None
    os: str | None
    glibc: str | None


class HostRecord(Hardware):
    name: str


class BuildRecord(TypedDict):
    name: str | None
    version: str | None
    source: str | None
    sha256: str | None
    image: str | None
    python: str | None
    packages: Mapping[str, str | None] | None  # A broken package has no version.


class ModelRecord(TypedDict):
    name: str
    id: str
    family: str
    precision: str | None
    revision: str | None
    quantized: NotRequired[MadeCheckpoint]  # If its host made it from that id and revision.


class _SettingsOfEveryRecord(TypedDict):
    dtype: str
    kv_cache_gib: int | None  # None if it cannot be sized.
    max_model_len: int
    tensor_parallel_size: int
    data_parallel_size: int
    omp_threads_bind: str
    reserved_cpus: int
    preload: list[str]
    max_num_batched_tokens: int | None
    max_num_seqs: int | None
    enforce_eager: bool
    prefix_caching: bool
    extra_args: list[str]
    extra_env: dict[str, str]


class ServerSettings(_SettingsOfEveryRecord, total=False):
    """A server's settings as sized, so with no `auto` left, and with secrets concealed.

    These are absent unless they are set.
    """

    speculative_config: str
    tool_parser: str
    reasoning_parser: str


class ServerRecord(TypedDict):
    name: str
    variant: str
    url: str
    settings: ServerSettings | None
    reasons: dict[str, str]
    argv: list[str] | None
    env: dict[str, str] | None
    fingerprint: str
    start_id: str | None  # None until the server has answered.
    # Records of format 1 lack these.
    file_hashes: NotRequired[dict[str, str]]  # Of the files that its flags name, by path.
    restart: NotRequired[str]
    concealed_hash: NotRequired[str | None]  # Of the values that `settings`, `argv` and `env` conceal.


class ClientRecord(TypedDict):
    build: str
    version: str
    host: Hardware | None
    argv: list[str] | None
    cpus: str | None
    mode: ClientMode | None
    contents_hash: NotRequired[str]  # Of its build's Python and packages. Records of format 1 lack it.


class _NamedWorkload(TypedDict):
    name: str
    kind: str


class WorkloadRecord(_NamedWorkload, total=False):
    """What a run sent. A quality check has only `subset_sha256` of these keys."""

    subset_sha256: str | None
    dataset: DatasetName
    input_tokens: int | None  # None for a dataset's prompts, and with a range.
    output_tokens: int | None  # None if each request has its own, or none.
    natural_stop: bool
    sampling: dict[str, float]
    seed: int
    warmups: int
    # Only where the workload sets them.
    input_range: list[int]
    output_range: list[int]
    shared_prefix_tokens: int
    batch_size: int
    log: str  # A hash of its log's profile, as another log may well give the same sample.


class LoadPoint(TypedDict):
    shape: LoadShape
    value: float
    prompts: int
    replay: NotRequired[Replay]  # With the shape `rate`, whose value is then the mean.


class Slice(TypedDict):
    """A short run that is one of several turns of a server at one load, in one start."""

    number: int
    drawn_from: int  # The prompts of a whole run.
    together: bool  # Whether its rivals stayed up, and took their turns between its own.


class RequestTimes(TypedDict):
    """One item for each request sent. A failed request has no output tokens, and a reply that comes whole has one."""

    ttfts: list[float]  # In seconds, as are the latencies.
    latencies: list[float]
    output_lens: list[float]
    input_lens: list[float]  # Empty if the client did not save them.
    starts: NotRequired[list[float]]  # When each was sent, from the first on. vLLM saves them only for generators.


class RunDescription(TypedDict):
    """What a run measures. Its identity is computed from this."""

    host: HostRecord
    build: BuildRecord
    model: ModelRecord
    server: ServerRecord
    client: ClientRecord
    workload: WorkloadRecord
    load: LoadPoint
    repeat: int
    slice: NotRequired[Slice]


class OpenRecord(RunDescription):
    """A run that has begun. It is stored as in-flight.json, so that one that is interrupted is known."""

    format: str
    format_version: int
    study: str
    study_fingerprint: str | None  # Of the variables that launched it.
    id: str
    key: str
    attempt: int
    launch: str
    order: int
    started: str
    finished: str | None
    evidence: Evidence
    failure: Failure | None
    sent: NotRequired[SentRequests]  # For the user's own requests.
    acceptance: NotRequired[Acceptance]  # For a server whose workloads have a request log.
    ceiling: NotRequired[Ceiling]  # For a server of ours.


class Record(OpenRecord):
    """A run that has ended."""

    status: Status
    reason_codes: list[Reason]
    reasons: list[str]  # The same in words, for whoever reads the file.
    figures: dict[str, float] | None  # By metric. None if there is no readable result.
    requests: RequestTimes | None
