"""Means and shares with their 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import ndtri, stdtrit

from vllm_fleet.compare.confidence_intervals import ALPHA

_Z = float(ndtri(1 - ALPHA))


@dataclass(frozen=True)
class WithInterval:
    value: float
    low: float
    high: float


def clustered_mean(clusters: Sequence[Sequence[float]], least: float, most: float) -> WithInterval:
    """The mean of all values, with a cluster-robust t interval: the tokens of one text are not independent.

    The interval stays within the `least` and the `most` that the mean can be, and is all of that for one cluster.
    """
    count = sum(map(len, clusters))
    mean = math.fsum(value for cluster in clusters for value in cluster) / count
    if len(clusters) < 2:
        return WithInterval(mean, min(least, mean), max(most, mean))
    squares = sum((math.fsum(cluster) - mean * len(cluster)) ** 2 for cluster in clusters)
    error = math.sqrt(squares * len(clusters) / (len(clusters) - 1)) / count
    half = float(stdtrit(len(clusters) - 1, 1 - ALPHA)) * error
    return WithInterval(mean, max(mean - half, min(least, mean)), min(mean + half, max(most, mean)))


def share(hits: int, count: int) -> WithInterval:
    """With Wilson's score interval."""
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return WithInterval(hits / count, 0 if hits == 0 else centre - half, 1 if hits == count else centre + half)


def paired_difference(gained: int, lost: int, count: int) -> WithInterval:
    """The change in a share over the same items, with Bonett and Price's adjusted Wald interval."""
    up = (gained + 1) / (count + 2)
    down = (lost + 1) / (count + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    value = (gained - lost) / count
    return WithInterval(value, max(min(up - down - half, value), -1), min(max(up - down + half, value), 1))
