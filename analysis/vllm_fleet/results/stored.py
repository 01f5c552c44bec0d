"""Our own format, as docs/results-format.md gives it."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, InstanceOf, ValidationError, field_validator
from pydantic_core import from_json, to_json

from vllm_fleet.common.values import number, text
from vllm_fleet.results.documents import read_own_result
from vllm_fleet.results.figures import check_requests, take_figures
from vllm_fleet.results.imported import THROUGHPUT_KEYS
from vllm_fleet.results.measurement import OUR_TOOL, Load, MeasuredHost, MeasuredWorkload, Run, Status, UnreadableError
from vllm_fleet.results.scores import Scores
from vllm_fleet.results.tuning import Tuning

RUN_FORMAT, STUDY_FORMAT = "vllm-fleet-run", "vllm-fleet-study"
FORMAT_VERSION = 1
# Thousands of runs share a few commands, workloads and package lists, so each is worked out once.
_quote = lru_cache(maxsize=4096)(shlex.quote)
_Unchecked = InstanceOf[dict[str, Any]]  # Long, and only ever shown.


class _Build(BaseModel):
    name: str | None
    image: str | None = None
    version: str | None = None
    source: str | None = None
    sha256: str | None = None
    python: str | None = None
    packages: _Unchecked | None = None


class _Model(BaseModel):
    name: str
    id: str
    revision: str | None = None
    family: str | None = None
    precision: str | None = None


class _Command(BaseModel):
    argv: list[str] | None = None
    env: dict[str, str] | None = None

    def line(self) -> str | None:
        variables = [f"{name}={_quote(value)}" for name, value in (self.env or {}).items()]
        return " ".join([*variables, *map(_quote, self.argv)]) if self.argv else None


class _Server(_Command):
    variant: str | None = None
    settings: dict[str, Any] | None = None
    fingerprint: str | None = None
    start_id: str | int | None = None


class _Client(_Command):
    version: str | None = None


class _Workload(BaseModel):
    name: str
    kind: Literal["serve", "throughput", "quality"] = "serve"
    dataset: str | None = None
    subset_sha256: str | None = None
    input_tokens: Any = None
    output_tokens: int | None = None
    natural_stop: bool | None = None
    sampling: Any = None
    seed: Any = None
    warmups: Any = None


class _Failure(BaseModel):
    cause: str
    remedy: str | None = None
    server_down: bool = False


class _Record(BaseModel):
    study: str
    id: str
    key: str
    repeat: int | None = None
    attempt: int | None = None
    started: str | None = None
    host: MeasuredHost
    build: _Build
    model: _Model
    server: _Server
    client: _Client | None = None
    workload: _Workload
    load: Load
    evidence: _Unchecked | None = None
    failure: _Failure | None = None
    status: Status
    reasons: list[str] = []

    @field_validator("load")
    @classmethod
    def _above_zero(cls, load: Load) -> Load:
        if not number(load.value):
            raise ValueError("its value should be a number above zero")
        return load


class Planned(BaseModel):
    key: str | None = None
    server: str | None = None
    model: str | None = None
    workload: str | None = None
    load: Load | None = None
    repeat: int | None = None


class Skipped(BaseModel):
    server: str | None = None
    model: str | None = None
    reasons: list[str] = []


class HostStudy(BaseModel):
    """One host's study.json."""

    study: str
    host: MeasuredHost
    planned: list[Planned] = []
    skipped: list[Skipped] = []
    problems: list[str] = []


Stored = TypeVar("Stored", bound=BaseModel)


def read_study(document: Mapping[str, Any]) -> HostStudy:
    return _validate(HostStudy, document)


def read_tuning(document: Mapping[str, Any]) -> Tuning:
    return _validate(Tuning, document)


def read_run(path: Path, document: Mapping[str, Any]) -> Run:
    """The run of the record at `path`, with the figures of the result.json beside it."""
    record = _validate(_Record, document)
    try:
        facts, workload = _as_texts(to_json(_facts(record))), _workload(to_json(record.workload))
    except ValueError as error:
        raise UnreadableError(f"it is damaged ({error}). Collect it from the host again") from None
    server, model = record.server, record.model
    run = Run(
        path=path.with_name("result.json"),
        tool=OUR_TOOL,
        metrics={},
        kind=record.workload.kind,
        started=record.started,
        host=record.host,
        model=model.id,
        model_name=model.name,
        family=model.family or model.id,
        precision=model.precision,
        dtype=text((server.settings or {}).get("dtype")),
        build=record.build.name,
        variant=server.variant,
        facts=facts,
        workload=workload,
        load=replace(record.load, shape="offline batch") if record.workload.kind == "throughput" else record.load,
        server_command=server.line(),
        client_command=record.client.line() if record.client else None,
        status=record.status,
        reasons=record.reasons,
        sample=f"{record.study}/{record.host.name}/{record.id if server.start_id is None else server.start_id}",
        study=record.study,
        key=record.key,
        repeat=record.repeat,
        attempt=record.attempt,
        fingerprint=server.fingerprint,
        evidence=record.evidence,
    )
    if record.failure:
        run.status, run.remedy = "invalid", record.failure.remedy
        run.broke_off = record.failure.server_down and server.start_id is not None
        if not any(record.failure.cause in reason for reason in run.reasons):
            run.reasons.insert(0, record.failure.cause)
    _add_result(run, record, path)
    return run


def _validate(model: type[Stored], document: Mapping[str, Any]) -> Stored:
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UnreadableError(
            f"it has format_version {version}, and this vllm-fleet reads up to {FORMAT_VERSION}. Upgrade vllm-fleet"
        )
    if version != FORMAT_VERSION:
        raise UnreadableError("it has no valid format_version. Collect it from the host again")
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UnreadableError(f"it is damaged ({where}: {first['msg']}). Collect it from the host again") from None


def _add_result(run: Run, record: _Record, record_path: Path) -> None:
    explained = run.status == "invalid" and bool(run.reasons)
    try:
        result = read_own_result(run.path)
    except UnreadableError as error:
        if not explained:
            run.mark("invalid", f"result.json: {error}", "Collect the run from the host again.")
        if not run.path.exists():
            run.path = record_path
        return
    if run.kind == "quality":
        _add_scores(run, result)
        return
    if run.kind == "throughput":
        _add_batch(run, result, record.workload.output_tokens or 0)
    else:
        take_figures(run, result)
    if not explained:
        fixed = record.workload.output_tokens if record.workload.natural_stop is False else None
        check_requests(run, record.load.prompts, fixed)


def _add_scores(run: Run, result: Mapping[str, Any]) -> None:
    try:
        run.scores = Scores.model_validate(result)
    except ValidationError:
        run.mark("invalid", "result.json: it holds no scores", "Collect the run from the host again.")
    else:
        run.metrics["perplexity"] = run.scores.perplexity


def _add_batch(run: Run, result: Mapping[str, Any], output_tokens: int) -> None:
    """vLLM saves input and output tokens as one sum. It ignores end-of-text here, so the output is known."""
    run.metrics = {key: value for key in THROUGHPUT_KEYS if (value := number(result.get(key)))}
    if run.metrics.keys() >= set(THROUGHPUT_KEYS):
        requests, seconds = run.metrics["num_requests"], run.metrics["elapsed_time"]
        run.metrics |= {
            "completed": requests,
            "duration": seconds,
            "total_input_tokens": run.metrics["total_num_tokens"] - requests * output_tokens,
            "total_output_tokens": requests * output_tokens,
            "request_throughput": run.metrics["requests_per_second"],
            "output_throughput": requests * output_tokens / seconds,
        }


@lru_cache(maxsize=1024)
def _as_texts(encoded: bytes) -> dict[str, str]:
    return {key: words for key, value in from_json(encoded).items() if (words := text(value))}


@lru_cache(maxsize=1024)
def _workload(encoded: bytes) -> MeasuredWorkload:
    parts = _as_texts(encoded)
    definition = tuple(part for part in parts.items() if part[0] not in ("name", "kind"))
    return MeasuredWorkload(definition, from_json(encoded)["natural_stop"], parts.get("name"))


def _facts(record: _Record) -> dict[str, Any]:
    """In the order in which a reader wants to see differences: the long tail of packages is last."""
    build, packages = record.build, record.build.packages or {}
    facts: dict[str, Any] = {
        "vLLM": build.version,
        "build source": build.source,
        "image": build.image,
        "torch": packages.get("torch"),
        "transformers": packages.get("transformers"),
        **(record.server.settings or {}),
        "kernel": record.host.kernel,
        "OS": record.host.os,
        "glibc": record.host.glibc,
        "Python": build.python,
        "model revision": record.model.revision,
        "client version": record.client.version if record.client else None,
        "wheel or image sha256": build.sha256,
    }
    return facts | packages | {"vllm": None}
