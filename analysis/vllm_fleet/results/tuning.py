"""The outcome of tuning one model on one host, as it is stored beside the trials' runs."""

from typing import Any, Literal

from pydantic import BaseModel

TUNING_FORMAT = "vllm-fleet-tuning"


class Trial(BaseModel):
    knob: str
    value: str
    variant: str | None = None  # Null if it was not run.
    outcome: Literal["start", "kept", "no gain", "failed", "skipped"]
    output_throughput: float | None = None
    gain: float | None = None  # Over the best settings so far.
    note: str = ""


class Confirmation(BaseModel):
    repeats: int
    start: float | None  # Output tokens/s. Null if it did not work, or missed the SLO.
    winner: float | None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


class Tuning(BaseModel):
    format: str = TUNING_FORMAT
    format_version: int = 1
    host: str
    model: str
    workload: str
    slo: str | None
    verdict: Literal["better", "no better", "failed"]
    settings: dict[str, Any]  # What to use: the winner's if it is better, else the start's.
    trials: list[Trial]
    confirmation: Confirmation | None
    runs: int
    out_of_budget: bool
