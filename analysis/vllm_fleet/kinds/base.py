"""The base classes of the kinds of run. A kind derives from the class for the way in which it is measured:

ClientKind   `vllm bench serve` sends requests to a running server.
EngineKind   A `vllm bench` command loads an engine of its own.
CheckKind    The agent itself asks a running server some questions, once.
Kind         Only other tools measure it, and we read their files.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.invalid_run_reasons import Reason
from vllm_fleet.contract.metrics import Latency, Metric
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.prompt_subsets import RequestForm, SentRequests
from vllm_fleet.contract.quality_check import CheckText, OwnTexts
from vllm_fleet.contract.rollout_and_status import Probe
from vllm_fleet.contract.run_evidence import CounterName
from vllm_fleet.contract.run_record import DatasetName, LoadPoint, LoadShape, OpenRecord, WorkloadRecord

ResultJson = Mapping[str, Any]
"""A result as vLLM or another tool wrote it."""
Figures = dict[Metric, float]

_SPECIAL_TOKENS = 2  # What a tokenizer may put before a text.


def token_span(fixed: int | None, drawn: list[int] | None) -> tuple[int, int]:
    """The least and the most of a length that is fixed, or drawn from a range. Zeros if it is neither."""
    least, most = drawn or (fixed or 0, fixed or 0)
    return least, most


@dataclass(frozen=True)
class ExpectedWork:
    """The work that a run was to do. None where that is unknown, or varies."""

    prompts: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    texts: int | None = None  # Of all requests. The server counts each as a request.
    input_span: tuple[int, int] = (0, 0)  # Of one text; 0 where it is unknown.
    input_total: int | None = None  # If we counted the very tokens that are sent.
    output_total: tuple[int, int] | None = None  # The least and the most.

    @classmethod
    def of_record(cls, record: OpenRecord) -> ExpectedWork:
        return cls.of(record["workload"], record["load"], record.get("sent"))

    @classmethod
    def of(cls, workload: WorkloadRecord, load: LoadPoint, sent: SentRequests | None = None) -> ExpectedWork:
        prompts = load["prompts"]
        if replay := load.get("replay"):
            if not (tokens := replay["output_tokens"]):  # Texts are made-up words, whose tokens only the server counts.
                return cls(prompts, texts=replay["texts"])
            return cls(prompts, texts=prompts, input_total=replay["input_tokens"], output_total=(tokens, tokens))
        output_tokens = workload.get("output_tokens")
        least, most = token_span(output_tokens, workload.get("output_range"))
        output_total = (prompts * least, prompts * most) if most else None
        if sent and sent["output_tokens"] and not output_total:
            output_total = (sent["output_tokens"], sent["output_tokens"])
        if workload.get("natural_stop"):
            output_tokens = output_total = None
        input_tokens = workload.get("input_tokens")
        return cls(
            prompts,
            input_tokens,
            output_tokens,
            texts=sent["texts"] if sent else prompts * workload.get("batch_size", 1),
            input_span=(0, sent["longest_text"]) if sent else token_span(input_tokens, workload.get("input_range")),
            input_total=sent["input_tokens"] if sent else None,
            output_total=output_total,
        )


@dataclass(frozen=True)
class SubsetFile:
    path: str
    form: RequestForm


@dataclass
class Reading:
    """The figures in a result, and a reason for each essential one that holds something else."""

    figures: Figures = field(default_factory=dict)
    faults: list[Reason] = field(default_factory=list)


class AskedServer(Protocol):
    """A server that has started, as a kind may use it."""

    start_id: str

    def post(self, path: str, body: Mapping[str, object], timeout: float) -> tuple[int, str]:
        """The reply's status, which is 0 if there was none, and its text. Raises RunFailed if the server died."""

    def refusal(self, request: str, status: int, text: str) -> RunFailed:
        """The failure for a first request that was refused, with what the server's log says about it."""


class CheckedServer(Protocol):
    """A ready server, as a quality check may use it. It adds the model's name to each request."""

    def post(self, path: str, body: Mapping[str, object]) -> tuple[int, str]:
        """The status and the text of the reply. Raises RunFailed if the server died."""

    def post_all(self, bodies: Sequence[Mapping[str, object]]) -> list[tuple[int, str]]:
        """The same for requests to the model, which are sent in batches. Raises RunFailed also if it hangs."""

    def failure(self, body: Mapping[str, object], status: int, text: str) -> RunFailed:
        """The failure for a request that was refused, with none of the user's text."""

    def broken_rules(self, pairs: list[tuple[object, object]]) -> list[str | None]:
        """For each JSON schema and value, the keyword of a rule that the value breaks."""


@dataclass(frozen=True)
class UnrankedTable:
    """The table for other tools' runs that can only be listed, because their files do not say what was measured."""

    title: str
    explanation: str
    columns: tuple[Metric, ...]


class Kind(ABC):
    name: str  # As users write it and records store it.
    listed: tuple[Metric, ...]  # The columns of `vllm-fleet runs`.
    unranked: UnrankedTable | None = None

    @abstractmethod
    def read(self, result: ResultJson, expected: ExpectedWork) -> Reading:
        """The figures in a run's result."""

    @abstractmethod
    def shortfall(self, figures: Figures, expected: ExpectedWork) -> Reason | None:
        """Why the run is not complete, if it is not. The agent asks on the host, and the reader asks again."""


class WorkloadKind(Kind):
    """A kind that a workload in fleet_workloads can have."""

    meaning: str  # For the reference of variables.
    task: ModelTask  # That of the models which it can measure.
    default_temperature: float | None
    unused_keys: tuple[str, ...]  # Those of a workload that mean nothing to it.
    takes_ranges: bool = True  # Of lengths.
    why_one_copy: str | None = None  # Set if it cannot use data-parallel copies of a model.

    lead: Metric  # The speed that ranks its servers and leads its tables. A cost is that of what it counts.
    beside_lead: tuple[Metric, ...] = ()  # More speeds for the table of measurements.
    latencies: tuple[Latency, ...] = ()  # Those in its tables and charts.
    slo_latencies: tuple[Latency, ...] = ()  # Those that an SLO can limit.
    load_name: str | None = None  # What a report calls its load, if not by its shape.
    remark: str = ""  # For a report, after the description of a workload.

    def judged(self, output_tokens: float | None) -> tuple[Metric, ...]:
        """The metrics on which an upgrade must not lose, when a request has this many output tokens."""
        return (self.lead, *(latency.median for latency in self.latencies))

    def why_unsuitable(
        self, dataset: DatasetName, shapes: Collection[LoadShape], sampling: Mapping[str, float]
    ) -> str | None:
        """Why a workload with these keys cannot be of this kind, with the remedy. By default, any can."""
        return None

    @abstractmethod
    def context_tokens(self, dataset: DatasetName, prompt_tokens: int, output_tokens: int) -> int:
        """How long a context sizing must allow for one request."""

    def deviation(self, figures: Figures, expected: ExpectedWork) -> Reason | None:
        """How else a complete run differs from what was expected. Only the agent asks."""
        return None


class ServerKind(Kind):
    """A kind that needs a running server."""

    task: ModelTask

    @abstractmethod
    def first_request(self, server: AskedServer, model: str, needs_chat: bool, timeout: float) -> int:
        """Show that the server is ready, or raise RunFailed. Returns the most tokens that it puts before a prompt."""


class ClientKind(WorkloadKind, ServerKind):
    progress_counters: tuple[CounterName, ...]  # The server has hung if none of these moves.
    streams: bool  # Otherwise a reply comes whole, and a request has only one time.
    truncates: bool = False  # Its client asks the server to cut a long text short, which fails no request.
    sends_salt: bool = True  # Otherwise only a fresh server hides what earlier runs left in the prefix cache.

    def shared_tokens(self, workload: WorkloadRecord) -> int:
        """The most leading tokens that its random texts have in common."""
        if prefix := workload.get("shared_prefix_tokens"):
            return prefix + _SPECIAL_TOKENS
        return 0

    @property
    @abstractmethod
    def probe(self) -> Probe:
        """The request that shows, while it is served, that the engine still works."""

    def warm_batches(
        self, server: AskedServer, model: str, workload: WorkloadRecord, most: int, timeout: float
    ) -> None:
        """Have the server compile whatever depends on the size of a batch, up to `most` requests."""

    @abstractmethod
    def needs_chat(self, dataset: DatasetName) -> bool:
        """Whether its requests need the model's chat template."""

    @abstractmethod
    def client_arguments(self, workload: WorkloadRecord, load: LoadPoint, subset: SubsetFile | None) -> list[str]:
        """The arguments of `vllm bench serve`, apart from the server's address, the model and where to save."""

    @abstractmethod
    def replay_arguments(self, workload: WorkloadRecord, load: LoadPoint, rows: str) -> list[str]:
        """The same for a load that is a replay, whose requests are in the file `rows`."""

    @abstractmethod
    def warmup_arguments(self, workload: WorkloadRecord, load: LoadPoint, prompt_tokens: int) -> list[str]:
        """The arguments for a few requests of about `prompt_tokens` that share no prompt with the measured ones."""


class EngineKind(WorkloadKind):
    command: tuple[str, ...]  # The words after `vllm`.

    @abstractmethod
    def engine_arguments(self, workload: WorkloadRecord, load: LoadPoint, result_file: str) -> list[str]:
        """The command's arguments, apart from the model and the server's settings."""


class CheckKind(ServerKind):
    text_file: str  # What it asks, in plan/.
    served_as: ClientKind  # The kind that measures the same servers.

    def first_request(self, server: AskedServer, model: str, needs_chat: bool, timeout: float) -> int:
        return self.served_as.first_request(server, model, needs_chat, timeout)

    def read(self, result: ResultJson, expected: ExpectedWork) -> Reading:
        return Reading()  # Its result holds answers, from which the report works out its figures.

    def shortfall(self, figures: Figures, expected: ExpectedWork) -> Reason | None:
        return None  # `ask` fails unless every question is answered.

    @abstractmethod
    def ask(self, server: CheckedServer, text: CheckText, own: Mapping[str, OwnTexts]) -> ResultJson:
        """Ask the server, and return what is to be stored as the result. `own` has the user's texts by workload."""
