"""Draws a fair sample from a log as it streams by: every request is as likely as any other, whatever its place."""

import heapq
import math
import pickle
import random
from dataclasses import dataclass, replace

from vllm_fleet.prompts.request import Request
from vllm_fleet.request_log.entries import Entry

# A conversation is drawn in pieces of this many requests, so that one endless session cannot fill a sample.
_PIECE = 8
_CONVERSATIONS_REMEMBERED = 100_000
_MOST_BYTES = 48 * 2**20
_REPLY_WEIGHT = 5  # A generated token costs a CPU several of a prompt's.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_LIKE_LENGTH = 0.15


@dataclass(frozen=True, slots=True)
class Drawn:
    """A request of the reservoir. It is kept pickled, so that its memory is known."""

    pickled: bytes
    time: float
    fingerprint: int | None
    shape: tuple[bool, bool]
    work: int
    context_tokens: int

    @property
    def entry(self) -> Entry:
        entry: Entry = pickle.loads(self.pickled)
        return entry


class Reservoir:
    """Bottom-k sampling: each piece of a conversation gets a random number, and those with the lowest are kept."""

    def __init__(self, seed: int, size: int, least: int) -> None:
        """It holds about `size` requests, or fewer if they are long, but no fewer than `least`."""
        self._random = random.Random(seed)
        self._size = size
        self._least = least
        self._open: dict[int, tuple[float, int]] = {}  # By conversation, its last piece's number and length.
        self._pieces: dict[float, list[Drawn]] = {}
        self._highest: list[float] = []  # A heap of the pieces' numbers, negated.
        self._threshold = 1.0
        self._requests = 0
        self._bytes = 0

    def add(self, entry: Entry) -> None:
        number = self._number_for(entry)
        if number >= self._threshold:
            return
        if number not in self._pieces:
            heapq.heappush(self._highest, -number)
        drawn = Drawn(
            pickle.dumps(entry),
            entry.time or 0,
            entry.fingerprint,
            shape=entry.shape,
            work=entry.prompt_tokens + _REPLY_WEIGHT * (entry.reply_tokens or 0),
            context_tokens=entry.context_tokens,
        )
        self._pieces.setdefault(number, []).append(drawn)
        self._requests += 1
        self._bytes += len(drawn.pickled)
        while self._requests >= self._least + _PIECE and (self._requests > self._size or self._bytes > _MOST_BYTES):
            self._threshold = -heapq.heappop(self._highest)
            dropped = self._pieces.pop(self._threshold)
            self._requests -= len(dropped)
            self._bytes -= sum(len(each.pickled) for each in dropped)

    def in_even_order(self) -> list[Drawn]:
        """Returns the requests so that any stretch of them has the log's mix of shapes and lengths.

        This is systematic sampling: the pieces are ranked, and steps of the golden ratio spread the ranks evenly.
        """
        ranked = sorted(self._pieces.values(), key=lambda piece: (piece[0].shape, sum(each.work for each in piece)))
        start = self._random.random()
        places = sorted(range(len(ranked)), key=lambda rank: (start + rank * _GOLDEN_RATIO) % 1)
        requests = []
        for rank in places:
            requests += sorted(ranked[rank], key=lambda drawn: drawn.time)  # An export may list the newest first.
        return requests

    def _number_for(self, entry: Entry) -> float:
        if entry.conversation is None:
            return self._random.random()
        number, length = self._open.pop(entry.conversation, (0.0, _PIECE))
        if length == _PIECE or entry.opens_conversation:
            number, length = self._random.random(), 0
        if len(self._open) == _CONVERSATIONS_REMEMBERED:
            self._open.clear()
        self._open[entry.conversation] = (number, length + 1)
        return number


def with_repeats(sample: list[Entry], repeated: set[int], share: float) -> list[Entry]:
    """Returns the sample with the log's share of repeats, as far as its mix of shapes and lengths allows.

    A small sample of a large log seldom holds both a request and its repeat. So while it has too few, a request that
    the log repeats takes the prompt of an earlier such one that is like it, and keeps its own reply.
    """
    seen: set[int | None] = set()
    originals: list[Entry] = []
    repeats = 0
    kept = []
    for place, entry in enumerate(sample, start=1):
        if entry.fingerprint in repeated and entry.fingerprint not in seen:
            if repeats + 1 <= share * place and (original := _most_alike(originals, entry)):
                entry = _as_repeat_of(original, entry)
            else:
                originals.append(entry)
        repeats += entry.fingerprint in repeated and entry.fingerprint in seen
        seen.add(entry.fingerprint)
        kept.append(entry)
    return kept


def _most_alike(originals: list[Entry], entry: Entry) -> Entry | None:
    """Returns the nearest of those that have its shape and about its length."""
    best = None
    least_gap = _LIKE_LENGTH * entry.prompt_tokens
    for original in originals:
        gap = abs(original.prompt_tokens - entry.prompt_tokens)
        if gap <= least_gap and original.shape == entry.shape:
            best, least_gap = original, gap
    return best


def _as_repeat_of(original: Entry, entry: Entry) -> Entry:
    if isinstance(original.request, Request) and isinstance(entry.request, Request):
        own = entry.request
        return replace(original, request=replace(original.request, reply=own.reply, reply_tokens=own.reply_tokens))
    return original
