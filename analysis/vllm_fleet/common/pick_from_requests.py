"""Shortens and mixes the user's requests, for the quality check and for calibration alike."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest
from typing import TypeVar

_Item = TypeVar("_Item")
_OPENING_TOKENS = 4  # A model needs its first tokens, and puts its largest activations on them.


def without_middle(tokens: list[int], most: int) -> list[int]:
    if len(tokens) <= most:
        return tokens
    return tokens[:_OPENING_TOKENS] + tokens[_OPENING_TOKENS - most :]


def in_turn(lists: Iterable[list[_Item]]) -> list[_Item]:
    """Returns the first item of each list, then the second of each, and so on."""
    items: list[_Item] = []
    for one_of_each in zip_longest(*lists):
        items += filter(None, one_of_each)
    return items
