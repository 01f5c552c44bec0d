"""A report's options: the baseline, the SLO, the prices, the target rate and the least score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.verdict.metric_checks import Thresholds
from vllm_fleet.contract.action_results import ReportOptions
from vllm_fleet.study.invocation import Invocation
from vllm_fleet.study.slo import Slo, parse_slo

_Option = TypeVar("_Option", str, float)


@dataclass(frozen=True)
class ReportCommand:
    """The arguments of `vllm-fleet report`, which must be run again after a remedy for its question to be answered."""

    paths: Sequence[Path]
    options: Sequence[str]


@dataclass(frozen=True)
class Options:
    baseline: str | None = None
    slo: Slo | None = None
    prices: Mapping[str, float] = field(default_factory=dict)
    target_rate: float | None = None
    currency: str | None = None
    min_score: float | None = None
    conflicts: Sequence[str] = ()  # Options that were left unset, because their sources disagree.
    thresholds: Thresholds = field(default_factory=Thresholds)
    baseline_is_saved: bool = False  # From an earlier report, so it need not be among these results.
    price_source: str | None = None  # The file and the columns that the prices were read from.
    invocation: Invocation | None = None  # The command that measured the study.
    report_command: ReportCommand | None = None

    def __post_init__(self) -> None:
        for host, price in self.prices.items():
            if not 0 < price < math.inf:
                raise FleetError(f"the price of {host} is {price}. Give an hourly price above zero.")
        if self.target_rate is not None and not 0 < self.target_rate < math.inf:
            raise FleetError(f"the target rate is {self.target_rate}. Give requests a second, above zero.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise FleetError(f"the least score is {self.min_score:g}. Give a share from 0 to 1, such as 0.9 for 90%.")

    @property
    def asks_capacity(self) -> bool:
        return bool(self.slo or self.prices or self.target_rate)


def agreed_options(given: Mapping[str, ReportOptions], prices: Mapping[str, float], sources: str) -> Options:
    """Returns the options on which all that set them agree. `sources` says whose they are: hosts or studies."""
    conflicts: list[str] = []

    def agreed(variable: str, values: Mapping[str, _Option | None]) -> _Option | None:
        names_by_value = group_by(sorted(values), values.get)
        names_by_value.pop(None, None)
        if len(names_by_value) <= 1:
            return next(iter(names_by_value), None)
        sides = "; ".join(f"{value} on {', '.join(names)}" for value, names in names_by_value.items())
        conflicts.append(f"{variable} differs between {sources} ({sides}), so none is used. Give them all the same.")
        return None

    baseline = agreed("fleet_baseline", {name: each["baseline"] for name, each in given.items()})
    slo = agreed("fleet_slo", _one_spelling_each({name: each["slo"] for name, each in given.items()}))
    target_rate = agreed("fleet_target_rate", {name: each["target_rate"] for name, each in given.items()})
    min_score = agreed("fleet_min_score", {name: each["min_score"] for name, each in given.items()})
    currencies = {name: each["currency"] for name, each in given.items()}
    currency = agreed("fleet_currency", currencies)
    if currency is None and any(currencies.values()):
        prices = {}
        conflicts.append("Prices in different currencies cannot be compared, so none is used.")
    limits = parse_slo(slo) if slo else None
    return Options(
        baseline, limits, prices, target_rate=target_rate, currency=currency, min_score=min_score, conflicts=conflicts
    )


def _one_spelling_each(slos: Mapping[str, str | None]) -> dict[str, str | None]:
    """Returns the SLOs, with one spelling for all that differ only in order or units."""
    spellings: dict[frozenset[object], str] = {}
    return {
        name: slo and spellings.setdefault(frozenset(parse_slo(slo).objectives), slo)
        for name, slo in sorted(slos.items())
    }
