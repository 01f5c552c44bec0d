"""An SLO as users write it, such as ttft:p95<3s,tpot:p95<100ms."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.metrics import E2EL, TPOT, TTFT, Latency

SLO_FOR_POOLING = "Give a limit on the whole request, such as e2el:p95<200ms."

_LATENCIES = {latency.name: latency for latency in (TTFT, TPOT, E2EL)}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_OBJECTIVE = re.compile(
    rf"(?P<metric>\w+)\s*:\s*(?P<statistic>[\w.]+)\s*(?P<sign><=?)\s*(?P<limit>{_NUMBER})\s*(?P<unit>[a-z]*)"
)
_MS_PER_UNIT = {"ms": 1, "s": 1000}


@dataclass(frozen=True)
class Objective:
    """A limit on one statistic of one latency."""

    latency: Latency
    percentile: float | None  # None stands for the mean.
    limit_ms: float
    inclusive: bool = False

    @property
    def statistic(self) -> str:
        """The statistic's name in vLLM's result keys: mean, p95 or p99.9."""
        return "mean" if self.percentile is None else f"p{self.percentile:g}"

    def allows(self, value_ms: float) -> bool:
        return value_ms <= self.limit_ms if self.inclusive else value_ms < self.limit_ms

    def __str__(self) -> str:
        limit = f"{self.limit_ms / 1000:.12g}s" if self.limit_ms >= 1000 else f"{self.limit_ms:.12g}ms"
        return f"{self.latency.name}:{self.statistic}{'<=' if self.inclusive else '<'}{limit}"


@dataclass(frozen=True)
class Slo:
    """Limits on latencies, all of which must be met."""

    objectives: tuple[Objective, ...]

    def __str__(self) -> str:
        return ",".join(map(str, self.objectives))

    @property
    def highest_percentile(self) -> float:
        """A mean counts as a median."""
        return max(each.percentile or 50 for each in self.objectives)

    def on(self, latencies: Collection[Latency]) -> "Slo | None":
        """Return the SLO with only its limits on these latencies, or None if it has none."""
        objectives = tuple(each for each in self.objectives if each.latency in latencies)
        return Slo(objectives) if objectives else None


def parse_slo(text: str) -> Slo:
    try:
        objectives = tuple(_objective(part.strip()) for part in text.lower().split(","))
        if len({(each.latency, each.percentile) for each in objectives}) < len(objectives):
            raise ValueError("it gives two limits for one statistic")
    except ValueError as error:
        raise FleetError(f"SLO {text!r}: {error}. Write it like ttft:p95<3s,tpot:p95<100ms.") from None
    return Slo(objectives)


def _objective(part: str) -> Objective:
    match = _OBJECTIVE.fullmatch(part)
    if not match:
        raise ValueError(f"{part!r} is not METRIC:STATISTIC<LIMIT")
    if match["metric"] not in _LATENCIES:
        raise ValueError(f"the metric {match['metric']!r} is not one of {', '.join(_LATENCIES)}")
    if match["unit"] not in _MS_PER_UNIT:
        raise ValueError(f"the limit in {part!r} needs the unit ms or s")
    limit_ms = round(float(match["limit"]) * _MS_PER_UNIT[match["unit"]], 6)
    if limit_ms == 0:
        raise ValueError(f"the limit in {part!r} must be above zero")
    return Objective(_LATENCIES[match["metric"]], _percentile(match["statistic"]), limit_ms, match["sign"] == "<=")


def _percentile(statistic: str) -> float | None:
    if statistic == "mean":
        return None
    if statistic == "median":
        return 50.0
    if re.fullmatch(r"p[0-9]{1,2}(\.[0-9]{1,3})?", statistic) and float(statistic[1:]) > 0:
        return float(statistic[1:])
    raise ValueError(f"{statistic!r} is not mean, median or a percentile between p0 and p100, such as p95")
