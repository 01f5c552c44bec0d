"""Counts the tokens with which two texts both begin."""

from collections.abc import Sequence
from itertools import takewhile


def shared_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second)))
