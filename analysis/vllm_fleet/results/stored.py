"""Our own format, as docs/results-format.md gives it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from vllm_fleet.results.documents import read_documents
from vllm_fleet.results.run import OUR_TOOL, Host, Load, Run, Status, UnreadableError, Workload
from vllm_fleet.results.serve import check_requests, take_figures
from vllm_fleet.results.values import text

RUN_FORMAT, STUDY_FORMAT = "vllm-fleet-run", "vllm-fleet-study"
FORMAT_VERSION = 1


class _Build(BaseModel):
    name: str
    version: str | None = None
    source: str | None = None
    sha256: str | None = None
    python: str | None = None
    packages: dict[str, str | None] | None = None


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
        variables = [f"{name}={shlex.quote(value)}" for name, value in (self.env or {}).items()]
        return " ".join([*variables, shlex.join(self.argv)]) if self.argv else None


class _Server(_Command):
    variant: str | None = None
    settings: dict[str, Any] | None = None
    fingerprint: str | None = None
    start_id: str | int | None = None


class _Client(_Command):
    version: str | None = None


class _Workload(BaseModel):
    name: str
    kind: Literal["serve"] = "serve"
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


class _Record(BaseModel):
    study: str
    id: str
    key: str
    repeat: int | None = None
    attempt: int | None = None
    started: str | None = None
    host: Host
    build: _Build
    model: _Model
    server: _Server
    client: _Client | None = None
    workload: _Workload
    load: Load
    evidence: dict[str, Any] | None = None
    failure: _Failure | None = None
    status: Status
    reasons: list[str] = []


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
    host: Host
    planned: Annotated[list[Planned], Field(default_factory=list)]
    skipped: Annotated[list[Skipped], Field(default_factory=list)]
    problems: Annotated[list[str], Field(default_factory=list)]


Stored = TypeVar("Stored", bound=BaseModel)


def read_study(document: Mapping[str, Any]) -> HostStudy:
    return _validate(HostStudy, document)


def read_run(path: Path, document: Mapping[str, Any]) -> Run:
    """The run of the record at `path`, with the figures of the result.json beside it."""
    record = _validate(_Record, document)
    server, model = record.server, record.model
    run = Run(
        path=path.with_name("result.json"),
        tool=OUR_TOOL,
        metrics={},
        started=record.started,
        host=record.host,
        model=model.id,
        model_name=model.name,
        family=model.family or model.id,
        precision=model.precision,
        dtype=text((server.settings or {}).get("dtype")),
        build=record.build.name,
        variant=server.variant,
        facts=_facts(record),
        workload=_workload(record.workload),
        load=record.load,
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
        documents = read_documents(run.path)
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise UnreadableError("it is not one result")
    except UnreadableError as error:
        if not explained:
            run.mark("invalid", f"result.json: {error}", "Collect the run from the host again.")
        if not run.path.exists():
            run.path = record_path
        return
    take_figures(run, documents[0])
    if not explained:
        fixed = record.workload.output_tokens if record.workload.natural_stop is False else None
        check_requests(run, record.load.prompts, fixed)


def _workload(workload: _Workload) -> Workload:
    parts = {key: text(value) for key, value in vars(workload).items() if key != "name"}
    return Workload(tuple((key, value) for key, value in parts.items() if value), workload.natural_stop, workload.name)


def _facts(record: _Record) -> dict[str, str]:
    """In the order in which a reader wants to see differences: the long tail of packages is last."""
    build, packages = record.build, record.build.packages or {}
    facts: dict[str, Any] = {
        "vLLM": build.version,
        "build source": build.source,
        "torch": packages.get("torch"),
        "transformers": packages.get("transformers"),
        **(record.server.settings or {}),
        "kernel": record.host.kernel,
        "OS": record.host.os,
        "glibc": record.host.glibc,
        "Python": build.python,
        "model revision": record.model.revision,
        "client version": record.client.version if record.client else None,
        "wheel sha256": build.sha256,
    }
    return {key: words for key, value in (facts | packages).items() if key != "vllm" and (words := text(value))}
