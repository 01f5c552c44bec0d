"""Counts a log's requests as they stream by, in a few bytes each."""

from array import array
from collections import Counter

import numpy as np

from vllm_fleet.contract.request_log import LengthSpread, LogProfile, ReplySource
from vllm_fleet.prompts.request import Request
from vllm_fleet.request_log.entries import Entry
from vllm_fleet.request_log.times import arrivals_of

MOST_NAMES = 32
_NAMES_COUNTED = 10_000


class Profiler:
    def __init__(self) -> None:
        self.requests = 0
        self.longest_context = 0
        self.is_prompt_list = True  # No row is more than one user's text.
        self.thinks_in_replies = False  # Its clients get a model's reasoning as part of the reply.
        self.times = array("d")
        self._fingerprints = array("q")
        self._prompts: Counter[int] = Counter()
        self._replies: Counter[int] = Counter()
        self._counts: Counter[str] = Counter()
        self._sources: Counter[ReplySource] = Counter()
        self._names: Counter[str] = Counter()

    def add(self, entry: Entry) -> None:
        request = entry.request
        self.requests += 1
        self.longest_context = max(self.longest_context, entry.context_tokens)
        if entry.time is not None:
            self.times.append(entry.time)
        if entry.fingerprint is not None:
            self._fingerprints.append(entry.fingerprint)
        self._prompts[entry.stated_prompt_tokens or entry.prompt_tokens] += 1
        if entry.reply_tokens:
            self._replies[entry.reply_tokens] += 1
        self._counts["tools"] += entry.has_tools
        self._counts["format"] += entry.has_format
        name = request.body.get("model")
        if name and (name in self._names or len(self._names) < _NAMES_COUNTED):
            self._names[name] += 1
        if isinstance(request, Request):
            self._add_reply(request)

    def repeated(self, fingerprints: list[int]) -> set[int]:
        """Returns those of the fingerprints that the log has more than once."""
        ordered = self._sorted_fingerprints()
        asked = np.array(fingerprints, dtype=np.int64)
        occurrences = np.searchsorted(ordered, asked, "right") - np.searchsorted(ordered, asked)
        return set(asked[occurrences > 1].tolist())

    def profile(self, every_reply: ReplySource | None) -> LogProfile:
        """`every_reply` is the source of all lengths, if the workload sets one."""
        ordered = self._sorted_fingerprints()
        sources = dict(self._sources)
        if sources and self.is_prompt_list:
            sources = {"workload": self.requests}
        elif sources and every_reply:
            sources = {every_reply: self.requests}
        return {
            "requests": self.requests,
            "arrivals": arrivals_of(self.times, self.requests),
            "prompt_tokens": _spread(self._prompts),
            "reply_tokens": _spread(self._replies) if self._replies else None,
            "with_tools": self._counts["tools"],
            "with_format": self._counts["format"],
            "repeats": int(np.count_nonzero(ordered[1:] == ordered[:-1])),
            "without_text": self._counts["trace"],
            "reply_sources": sources,
            "names": dict(self._names.most_common(MOST_NAMES)),
        }

    def _add_reply(self, request: Request) -> None:
        self._counts["trace"] += request.is_trace
        if request.reply_tokens:
            self._sources["usage"] += 1
        elif request.reply:
            self._sources["reply"] += 1
        else:
            self._sources["learnt"] += 1
        if request.has_reply_length or not request.is_bare or request.body.keys() != {"messages"}:
            self.is_prompt_list = False
        if "</think>" in request.reply:
            self.thinks_in_replies = True

    def _sorted_fingerprints(self) -> np.ndarray:
        ordered = np.frombuffer(self._fingerprints, dtype=np.int64) if self._fingerprints else np.empty(0, np.int64)
        ordered.sort()
        return ordered


def _spread(counts: Counter[int]) -> LengthSpread:
    lengths = sorted(counts)
    below = np.cumsum([counts[length] for length in lengths])
    median, p95 = np.searchsorted(below, [0.5 * below[-1], 0.95 * below[-1]])
    return {"median": lengths[median], "p95": lengths[p95], "most": lengths[-1]}
