"""The outcome of tuning one model on one host, as it is stored beside the trials' runs."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, model_validator

from vllm_fleet.common.secrets import conceal
from vllm_fleet.contract.formats import FORMAT_VERSION, TUNING_FORMAT
from vllm_fleet.contract.metrics import OUTPUT_THROUGHPUT
from vllm_fleet.results.native.settings import without_secrets

TrialOutcome = Literal["start", "kept", "no gain", "failed", "skipped"]
TuningVerdict = Literal["better", "no better", "undecided", "failed"]


class Trial(BaseModel):
    knob: str
    value: str
    variant: str | None = None  # Null if it was not run.
    outcome: TrialOutcome
    output_throughput: float | None = None
    gain: float | None = None  # Over the best settings so far.
    note: str = ""

    @model_validator(mode="after")
    def _without_secrets(self) -> Self:
        self.value = conceal(self.knob, self.value)
        return self


class Confirmation(BaseModel):
    """The winner against the start, on fresh repeats."""

    repeats: int
    start: float | None  # Null if it did not work, or missed the SLO.
    winner: float | None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    together: bool | None = None  # Whether both could be up together for their slices. Null for whole runs.


class Tuning(BaseModel):
    format: str = TUNING_FORMAT
    format_version: int = FORMAT_VERSION
    host: str
    model: str
    workload: str
    unit: str = OUTPUT_THROUGHPUT.unit  # Of every speed here, whatever its key is called.
    slo: str | None
    verdict: TuningVerdict
    # What to use: the winner's if it is better, else the start's.
    settings: Annotated[dict[str, object], AfterValidator(without_secrets)]
    trials: list[Trial]
    confirmation: Confirmation | None
    runs: int
    max_runs: int | None = None
    out_of_budget: bool
