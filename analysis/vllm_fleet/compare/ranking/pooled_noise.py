"""The noise of a group's runs, pooled over its servers and loads, where nothing shows that it is not alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import chdtrc

from vllm_fleet.compare.confidence_intervals import Samples

_UNALIKE = 0.05  # The level of Bartlett's test.
_LEAST_VARIANCE = 1e-12  # Equal values have none, whose log the test would need.
# Runs that were not repeated say little of their noise, so their scatter is added to this much, counted as if it had
# been seen twice. Separate runs on a shared host vary by 11 to 20%, and a ratio has the noise of two.
_ASSUMED_NOISE_OF_A_RATIO = 0.2
_ASSUMED_FREEDOM = 2


@dataclass(frozen=True)
class Noise:
    variance: float  # Of the log of one sample.
    freedom: int


def pooled_noise(servers: Sequence[Sequence[Samples]]) -> Noise | None:
    """The noise that all share, or None if they do not, or nothing was repeated. Each server has its loads' samples."""
    cells = []
    freedom = 0
    for points in servers:
        repeated = [samples for samples in points if len(samples) > 1]
        cells += [
            Noise(_squares(list(samples.values())) / (len(samples) - 1), len(samples) - 1) for samples in repeated
        ]
        starts = {start for samples in repeated for start in samples}
        if len(starts) == sum(map(len, repeated)):
            freedom += len(starts) - len(repeated)
        else:  # Loads that shared their starts tell of the same few starts.
            freedom += max(map(len, repeated)) - 1
    if not cells or not _are_alike(cells):
        return None
    return Noise(_mean_variance(cells), freedom)


def noise_from_scatter(ratios: Sequence[Sequence[float]]) -> Noise | None:
    """The noise of one log ratio, from lists of those that would be equal without it. None if no list has two."""
    freedom = sum(len(alike) - 1 for alike in ratios if alike)
    if not freedom:
        return None
    squares = sum(_squares(alike) for alike in ratios if alike) + _ASSUMED_FREEDOM * _ASSUMED_NOISE_OF_A_RATIO**2
    return Noise(squares / (freedom + _ASSUMED_FREEDOM), freedom + _ASSUMED_FREEDOM)


def _squares(values: Sequence[float]) -> float:
    centre = math.fsum(values) / len(values)
    return math.fsum((value - centre) ** 2 for value in values)


def _mean_variance(cells: Sequence[Noise]) -> float:
    return sum(cell.variance * cell.freedom for cell in cells) / sum(cell.freedom for cell in cells)


def _are_alike(cells: Sequence[Noise]) -> bool:
    """Bartlett's test of equal variances. scipy.stats has it, but takes a second to import."""
    if len(cells) == 1:
        return True
    freedom = sum(cell.freedom for cell in cells)
    statistic = freedom * math.log(_mean_variance(cells) + _LEAST_VARIANCE)
    statistic -= sum(cell.freedom * math.log(cell.variance + _LEAST_VARIANCE) for cell in cells)
    correction = 1 + (sum(1 / cell.freedom for cell in cells) - 1 / freedom) / (3 * (len(cells) - 1))
    return bool(chdtrc(len(cells) - 1, max(statistic, 0) / correction) > _UNALIKE)
