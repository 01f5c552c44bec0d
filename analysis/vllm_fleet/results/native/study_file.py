"""A host's study.json, as far as reports read it."""

from pydantic import BaseModel

from vllm_fleet.results.measurement import Load, MeasuredHost


class Planned(BaseModel, frozen=True):
    """A run that a study is to make."""

    key: str | None = None
    server: str | None = None
    model: str | None = None
    build: str | None = None
    variant: str | None = None
    workload: str | None = None
    load: Load | None = None
    repeat: int | None = None
    passed_over_after: Load | None = None  # The lower load that clearly missed the SLO.


class Skipped(BaseModel):
    """A server that cannot work on its host."""

    server: str | None = None
    model: str | None = None
    build: str | None = None
    variant: str | None = None
    reasons: list[str] = []


class HostStudy(BaseModel):
    """One host's study.json."""

    study: str
    host: MeasuredHost
    former_names: list[str] = []
    workloads: list[str] = []  # In the study's order.
    planned: list[Planned] = []
    skipped: list[Skipped] = []
    problems: list[str] = []
