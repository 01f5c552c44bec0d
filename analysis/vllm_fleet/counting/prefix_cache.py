"""The prefix cache of one copy of a model, which drops what was used longest ago."""

import math
from collections import OrderedDict

import numpy as np

from vllm_fleet.request_log.traffic import NO_PARENT, Traffic
from vllm_fleet.upstream.cpu_defaults import BLOCK_TOKENS

Part = tuple[int, int, int]
"""A stretch of a prompt: a key for the request that brought it, and where it begins and ends."""


class PromptTree:
    """Says of which requests' tokens a prompt consists."""

    def __init__(self, traffic: Traffic) -> None:
        self._count = len(traffic)
        # A memoryview gives plain numbers as fast as a list, in a tenth of the memory.
        self._parents = np.ascontiguousarray(traffic.parents).data
        self._shared = np.ascontiguousarray(traffic.shared).data
        self._conversations = np.ascontiguousarray(traffic.conversations).data

    def parts(self, row: int, copy: int, prompt: int) -> list[Part]:
        """Returns a prompt from its end to its start. Each copy of a log has conversations of its own."""
        parts = []
        end = prompt
        while row != NO_PARENT:
            start = self._shared[row]
            if start < end:
                parts.append((row + copy * self._count, start, end))
                end = start
            parent = self._parents[row]
            if copy and self._conversations[parent] != self._conversations[row]:
                copy = 0
            row = parent
        return parts


class PrefixCache:
    def __init__(self, tokens: int | None) -> None:
        self._free = tokens or math.inf
        # By a part's key, how many of its first tokens are held, and the room that they and its reply take.
        self._held: OrderedDict[int, tuple[int, int]] = OrderedDict()

    def use(self, parts: list[Part], reply: int) -> int:
        """Returns how many tokens of a prompt are cached, and keeps the others. Its reply takes room too."""
        held = self._held
        cached = 0
        for key, start, end in parts:
            have, room = held.pop(key, (0, 0))
            if have and not cached:
                cached = min(start + have, end)
            # The start of a prompt comes last, so it is dropped last.
            if end - start > have:
                self._free -= end - start + reply - room
                have, room = end - start, end - start + reply
            held[key] = (have, room)
            reply = 0
        while self._free < 0:
            self._free += held.popitem(last=False)[1][1]
        # Only whole blocks hit, and the last token is always read.
        return min(cached, parts[0][2] - 1) // BLOCK_TOKENS * BLOCK_TOKENS
