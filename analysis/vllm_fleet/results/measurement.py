"""A run, whichever tool measured it. Unknown is None, never 0."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fleet.contract.checkpoints import MadeCheckpoint
from vllm_fleet.contract.metrics import COMPLETED, DURATION, FAILED, SENT, Metric
from vllm_fleet.contract.prompt_subsets import LoggedTokens, RowCounts
from vllm_fleet.contract.replay import Replay
from vllm_fleet.contract.request_log import Acceptance, LearntLengths, LogProfile
from vllm_fleet.contract.run_record import Slice, Status, is_sound
from vllm_fleet.contract.speed_estimates import Ceiling
from vllm_fleet.kinds import DEFAULT_KIND
from vllm_fleet.kinds.base import CheckKind, Figures, Kind, WorkloadKind
from vllm_fleet.results.quality.generation import AnyScores
from vllm_fleet.results.quality.server_form import ServerForm
from vllm_fleet.upstream.cpu_defaults import STEP_REQUESTS, STEP_TOKENS

OUR_TOOL = "vllm-fleet"
_SAME_MEMORY = 0.1  # Kernels keep different amounts for themselves.


@dataclass(frozen=True)
class MeasuredHost:
    """The machine that a run was measured on, as far as its result says."""

    name: str | None = None
    cpu: str | None = None
    architecture: str | None = None
    features: tuple[str, ...] | None = None
    physical_cores: int | None = None
    logical_cpus: int | None = None
    numa_nodes: int | None = None
    memory_gib: float | None = None
    kernel: str | None = None
    os: str | None = None
    glibc: str | None = None

    def is_like(self, other: "MeasuredHost") -> bool:
        """Whether nothing shows them to be different types of machine."""
        for name in ("cpu", "physical_cores", "logical_cpus"):
            ours, theirs = getattr(self, name), getattr(other, name)
            if ours and theirs and ours != theirs:
                return False
        if self.memory_gib and other.memory_gib:
            return math.isclose(self.memory_gib, other.memory_gib, rel_tol=_SAME_MEMORY)
        return True

    @property
    def hardware(self) -> str:
        cores = self.physical_cores and f"{self.physical_cores} cores"
        memory = self.memory_gib and f"{self.memory_gib:.0f} GiB"
        return ", ".join(part for part in (self.cpu, cores, memory) if part)


@dataclass(frozen=True)
class Load:
    """A load point. `shape` is concurrency, burst or rate, or another tool's own name for something else."""

    shape: str
    value: float | None = None
    prompts: int | None = None
    # Two things that other tools can add to an arrival rate.
    max_concurrency: int | None = None
    burstiness: float | None = None

    @property
    def concurrency(self) -> int | None:
        return int(self.value) if self.shape == "concurrency" and self.value else self.max_concurrency

    @property
    def pattern(self) -> str:
        """The load without its amount, which the points of one curve share."""
        cap = f", at most {self.max_concurrency} in flight" if self.max_concurrency else ""
        return self.shape + cap + (f", burstiness {self.burstiness:g}" if self.burstiness else "")

    @property
    def order(self) -> tuple[float, int]:
        return self.value or 0, self.prompts or 0

    def __str__(self) -> str:
        if self.value is None:
            return self.shape
        return f"{self.shape} {self.value:g}" + ("/s" if self.shape.endswith("rate") else "")


@dataclass(frozen=True)
class MeasuredWorkload:
    """The requests of a run. Two workloads are equal if their definitions are, whatever their names."""

    definition: tuple[tuple[str, str], ...] = ()
    natural_stop: bool | None = None
    name: str | None = field(default=None, compare=False)
    kind: str = DEFAULT_KIND.name


@dataclass(frozen=True, eq=False)
class Requests:
    """The seconds and tokens of each request. A failed one has no output tokens; a reply that comes whole has one."""

    ttfts: Sequence[float]
    latencies: Sequence[float]
    output_lens: Sequence[float]
    # Not every tool saves these.
    input_lens: Sequence[float] = ()
    starts: Sequence[float] = ()
    are_in_order: bool = False  # Of their sending.


@dataclass(frozen=True)
class ServerLimits:
    """What bounds the work of one copy of a model. Where they are unknown, these are vLLM's defaults on a CPU."""

    copies: int = 1
    batch: int = STEP_REQUESTS
    step_tokens: int = STEP_TOKENS
    cache_tokens: int | None = None
    context: int | None = None
    caches_prefixes: bool = True
    speculates: bool = False


@dataclass(slots=True, eq=False)
class Run:
    """One measurement of one server at one load."""

    path: Path
    tool: str
    metrics: Figures
    kind: Kind = DEFAULT_KIND
    entry: int | None = None  # Which result, from 1, in a file of several.
    requests: Requests | None = None
    started: str | None = None

    host: MeasuredHost = field(default_factory=MeasuredHost)
    model: str | None = None
    model_name: str | None = None
    family: str | None = None
    precision: str | None = None
    dtype: str | None = None
    build: str | None = None
    variant: str | None = None
    facts: Mapping[str, str] = field(default_factory=dict)  # Software and settings, to show what else differed.
    workload: MeasuredWorkload = field(default_factory=MeasuredWorkload)
    load: Load = field(default_factory=lambda: Load("unknown load"))
    server_command: str | None = None
    client_command: str | None = None

    status: Status = "valid"
    reasons: list[str] = field(default_factory=list)
    remedy: str | None = None
    sample: str = ""  # Runs that share it at a load point are one sample: one server start, or copies of one file.
    is_from_sweep: bool = False  # Then its repeats had the same server process.

    set_aside: bool = False  # Neither a measurement nor a failure: a warm-up, or a suspect run that was made again.
    host_from_folder: bool = False

    # Only our own records have these.
    study: str | None = None
    occasion: int = 0  # Tells apart studies of one name, in date order.
    launch: str | None = None
    key: str | None = None
    repeat: int | None = None
    slice: Slice | None = None
    attempt: int | None = None
    fingerprint: str | None = None
    given_settings: tuple[str, ...] = ()  # The names of those that the user gave. `facts` has their values.
    form: ServerForm | None = None
    quantized: MadeCheckpoint | None = None  # If its host made the checkpoint.
    quantization: str | None = None  # What --quantization made of the checkpoint's weights.
    rows: RowCounts | None = None  # What became of the rows of the user's own file.
    profile: LogProfile | None = None  # Of that file.
    learnt: LearntLengths | None = None
    logged: LoggedTokens | None = None  # The lengths that the file gives for the requests that were sent.
    seed: str | None = None  # The client's. Runs that share it had the same traffic.
    limits: ServerLimits = field(default_factory=ServerLimits)
    replay: Replay | None = None  # Then it is on no curve of loads: it tests a number of hosts.
    acceptance: Acceptance | None = None
    scores: AnyScores | None = None  # From the quality check of the same server.
    ceiling: Ceiling | None = None
    worker_utilisation: float | None = None
    disturbed: bool = False  # Other programs or the hypervisor took its cores, or the host swapped.
    dropped: bool = False  # The study's latest launch still has its server, but no longer asks for this run.
    retried: bool = False  # It is invalid, and another attempt succeeded.
    unfinished: bool = False  # The server or the client did not get to its end.
    server_down: bool = False  # Its server died or hung, if only while starting.
    broke_off: bool = False  # Its server had answered, and then died or hung.
    not_accepted: bool = False  # Its server did not cope with the requests in its log.
    outside_cause: bool = False  # All that made it invalid lies outside its server.
    lost_result: bool = False  # The agent found it sound, and its result is gone or no longer shows that.

    @property
    def imported(self) -> bool:
        return self.tool != OUR_TOOL

    @property
    def turn(self) -> tuple[int, int]:
        """Its repeat and its slice, at which a rival of the same study was sent the same requests."""
        return self.repeat or 0, self.slice["number"] if self.slice else 0

    @property
    def is_comparable(self) -> bool:
        """Whether it is known what work it did."""
        return isinstance(self.kind, WorkloadKind) and not (self.imported and self.kind.unranked)

    @property
    def is_sound(self) -> bool:
        return is_sound(self.status)

    @property
    def failed(self) -> bool:
        """Whether it counts against its server, as an invalid run does unless its cause is known to lie elsewhere."""
        if self.is_sound or self.set_aside or self.lost_result:
            return False
        if self.imported or self.server_down or self.lost_requests:
            return True
        if self.unfinished and not self.retried:
            return True
        return not self.outside_cause

    @property
    def broke_down(self) -> bool:
        """Whether it lost requests or its server, and no other attempt replaced it."""
        return not (self.is_sound or self.retried) and bool(self.lost_requests or self.broke_off)

    @property
    def bars_its_server(self) -> bool:
        """Whether it failed acceptance, and neither a later attempt nor a change of the study has undone that."""
        return self.not_accepted and not (self.retried or self.dropped or self.set_aside)

    @property
    def own_scores(self) -> AnyScores | None:
        """Its scores if it is a quality check itself, and not merely of a server that had one."""
        return self.scores if isinstance(self.kind, CheckKind) else None

    @property
    def source(self) -> str:
        return self.source_at(str(self.path))

    @property
    def identity(self) -> tuple[object, ...]:
        """A value that is equal for one run that was reached by two paths."""
        if self.imported:
            return self.path.resolve(), self.entry
        return self.sample, self.key, self.attempt, self.started, self.metrics.get(DURATION)

    @property
    def lost_requests(self) -> int:
        completed = self.metrics.get(COMPLETED)
        if completed is None:
            return 0
        return int(max(self.metrics.get(SENT, 0) - completed, self.metrics.get(FAILED, 0)))

    def source_at(self, path: str) -> str:
        return path if self.entry is None else f"{path}#{self.entry}"

    def per_request(self, total: Metric) -> float | None:
        tokens = self.metrics.get(total)
        completed = self.metrics.get(COMPLETED)
        return tokens / completed if tokens and completed else None

    def mark(self, status: Status, reason: str, remedy: str | None = None) -> None:
        """Marks the run as suspect or invalid. A status only ever gets worse."""
        if self.status != "invalid":
            self.status = status
        self.reasons.append(reason)
        self.remedy = self.remedy or remedy


@dataclass(frozen=True)
class UnreadFile:
    """A file or a folder that gave no run."""

    path: Path
    cause: str
    harmless: bool = False  # It never was a result, or it repeats others.
    is_something_else: bool = False  # It is whole, and is no tool's result.

    @property
    def may_be_a_run(self) -> bool:
        return not (self.harmless or self.is_something_else)


class UnreadableError(Exception):
    """One file cannot be read. The message gives the cause and the remedy, and the other files are still read."""
