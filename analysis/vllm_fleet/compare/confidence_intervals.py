"""t intervals on the logs of run values, paired or Welch's, shown as ratios.

docs/internals/method.md has the method.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from scipy.special import ndtri, stdtr, stdtrit

ALPHA = 0.025  # One tail of a 95% interval.
FIRST_REPEATS = 5  # What to ask for while the noise is unknown.
MAX_REPEATS = 100
TIE = 0.05  # A ratio whose whole interval is this near to 1 is a tie.
_POWER = 0.8
_WIDEST = 50  # In logs. Two repeats can give bounds that no float holds.

Samples = Mapping[str, float]  # The log of a metric at one load point, by server start.


@dataclass(frozen=True)
class Ratio:
    """The ratio of two geometric means, candidate over baseline, with its uncertainty."""

    log: float
    error: float | None  # The standard error of `log`. None unless each side has two samples.
    freedom: float  # Degrees of freedom.
    repeats: int  # The fewest on either side.
    margin: float = 0  # A share by which the sides may differ for a cause that no repeat shows. It widens the interval.

    @property
    def value(self) -> float:
        return math.exp(self.log)

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        return self.interval_at(ALPHA)

    def interval_at(self, alpha: float) -> tuple[float, float] | None:
        """The confidence interval that leaves `alpha` in each tail."""
        if self.error is None:
            return None
        half = min(math.hypot(stdtrit(self.freedom, 1 - alpha) * self.error, math.log1p(self.margin)), _WIDEST)
        return math.exp(self.log - half), math.exp(min(self.log + half, 700))

    @property
    def differs(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 1 <= self.interval[1]

    @property
    def tied(self) -> bool:
        """Whether the interval includes 1 and is narrow. A wide one shows nothing."""
        return not self.differs and is_narrow(self.interval)

    def as_json(self) -> dict[str, float | None]:
        low, high = self.interval or (None, None)
        return {"ratio": self.value, "low": low, "high": high}

    def times(self, factor: float) -> "Ratio":
        return replace(self, log=self.log + math.log(factor))

    def with_margin(self, margin: float) -> "Ratio":
        return replace(self, margin=margin) if margin != self.margin else self

    def p_value(self, excess: float) -> float:
        """The p-value of a one-sided t test that the log ratio, which is `excess` beyond a limit, is truly so."""
        if not self.error:
            return 0.0 if self.error == 0 and excess > 0 else 1.0
        return float(stdtr(self.freedom, -excess / self.error))

    def repeats_to_resolve(self, distance: float, alpha: float) -> int | None:
        """The repeats a side that would show a limit to be `distance` away, by a power analysis at this noise."""
        for repeats in range(self.repeats + 1, MAX_REPEATS + 1):
            error = (self.error or 0) * math.sqrt(self.repeats / repeats)
            freedom = self.freedom * (repeats - 1) / (self.repeats - 1)
            if (stdtrit(freedom, 1 - alpha) + ndtri(_POWER)) * error < distance:
                return repeats
        return None


def ratio(baseline: Sequence[Samples], candidate: Sequence[Samples]) -> Ratio:
    """The ratio at one load point, or its geometric mean over several. Each side has one item for each point."""
    log = sum(mean(new) - mean(old) for old, new in zip(baseline, candidate, strict=True)) / len(baseline)
    return _with_error(log, baseline, candidate)


def paired_ratio(differences: Sequence[Samples]) -> Ratio:
    """The same from pairs. There is one item for each load point, with the log ratio of each pair of starts."""
    return _with_error(sum(map(mean, differences)) / len(differences), differences)


def _with_error(log: float, *independent: Sequence[Samples]) -> Ratio:
    repeats = min(len(samples) for points in independent for samples in points)
    if repeats < 2:
        return Ratio(log, None, 0, repeats)
    terms = [term for points in independent for term in _variance_terms(points)]
    variance = sum(term for term, _ in terms)
    if variance < 1e-24:
        return Ratio(log, 0.0, repeats - 1, repeats)
    satterthwaite = variance**2 / sum(term**2 / freedom for term, freedom in terms)  # Welch-Satterthwaite.
    return Ratio(log, math.sqrt(variance), satterthwaite, repeats)


def is_narrow(interval: tuple[float, float] | None) -> bool:
    return interval is not None and interval[0] >= 1 / (1 + TIE) and interval[1] <= 1 + TIE


def mean_interval(samples: Samples, alpha: float) -> tuple[float, float] | None:
    """Student's t interval of one geometric mean."""
    if len(samples) < 2:
        return None
    ((variance, freedom),) = _variance_terms([samples])
    return Ratio(mean(samples), math.sqrt(variance), freedom, len(samples)).interval_at(alpha)


def mean(samples: Samples) -> float:
    return math.fsum(samples.values()) / len(samples)


def holm_bonferroni(p_values: Sequence[float], alpha: float = ALPHA) -> set[int]:
    """The indexes of the p-values that stay significant under the Holm-Bonferroni correction."""
    significant = set()
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] >= alpha / (len(p_values) - rank):
            break
        significant.add(index)
    return significant


def _variance_terms(points: Sequence[Samples]) -> list[tuple[float, int]]:
    """The independent parts of the variance of one side's mean, each with its degrees of freedom."""
    terms = []
    by_start: dict[str, float] = {}
    for samples in points:
        centre = mean(samples)
        scale = len(points) * math.sqrt(len(samples) * (len(samples) - 1))
        squares = 0.0
        for start, value in samples.items():
            deviation = (value - centre) / scale
            squares += deviation * deviation
            by_start[start] = by_start.get(start, 0) + deviation
        terms.append((squares, len(samples) - 1))
    if len(by_start) == sum(map(len, points)):
        return terms
    # One server start measured several load points, and a slow start is slow at all of them.
    return [(sum(each**2 for each in by_start.values()), min(freedom for _, freedom in terms))]
