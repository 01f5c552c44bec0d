"""Notes each request of a log as it streams by, and finds how much of its prompt an earlier one had."""

import json
import math
from array import array
from collections.abc import Sequence

import numpy as np

from vllm_fleet.prompts.request import Request
from vllm_fleet.request_log.entries import Entry
from vllm_fleet.request_log.times import spread_out
from vllm_fleet.request_log.traffic import NO_PARENT, Traffic

_PIECE = 256  # Characters, which are about half of a block of vLLM's cache.
_KEYS_REMEMBERED = 100_000  # And as many older ones. So many pieces are more tokens than a host's cache holds.
_MOST_TOKENS = 2**31 - 1


class _Remembered:
    """Which request first had each key, for the keys that were seen lately."""

    def __init__(self) -> None:
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def first(self, key: int, number: int) -> int:
        """Returns the number of the first request with this key, which is `number` if there was none."""
        if len(self._recent) > _KEYS_REMEMBERED:
            self._older, self._recent = self._recent, {}
        return self._recent.setdefault(key, self._older.get(key, number))


class TrafficRecorder:
    def __init__(self) -> None:
        self._times = array("d")
        self._prompts = array("i")
        self._replies = array("i")
        self._texts = array("i")
        self._conversations = array("i")
        self._parents = array("i")
        self._shared = array("i")
        # By the hash of a prompt up to the end of a piece, the request that first had it.
        self._owners = _Remembered()
        # A conversation is named by its first request, because Python's hashes differ from one process to the next.
        self._openers = _Remembered()

    def add(self, entry: Entry) -> None:
        request = entry.request
        number = len(self._prompts)
        prompt = min(entry.stated_prompt_tokens or entry.prompt_tokens, _MOST_TOKENS)
        parent, shared = NO_PARENT, 0
        if isinstance(request, Request) and request.prefix_hashes:
            parent, known = self._enter(number, request.prefix_hashes)
            shared = min(known * request.tokens_a_hash, prompt)
        elif isinstance(request, Request) and request.messages:
            pieces = _pieces(request)
            parent, known = self._enter(number, pieces)
            shared = prompt * sum(map(len, pieces[:known])) // sum(map(len, pieces))
        self._times.append(math.nan if entry.time is None else entry.time)
        self._prompts.append(prompt)
        self._replies.append(min(entry.reply_tokens or 0, _MOST_TOKENS))
        self._texts.append(1 if isinstance(request, Request) else len(request.texts))
        self._conversations.append(
            number if entry.conversation is None else self._openers.first(entry.conversation, number)
        )
        self._parents.append(parent)
        self._shared.append(shared)

    def traffic(self, has_times: bool) -> Traffic:
        return Traffic(
            times=spread_out(np.asarray(self._times)) if has_times else np.empty(0),
            prompts=np.asarray(self._prompts),
            replies=np.asarray(self._replies),
            texts=np.asarray(self._texts),
            conversations=np.asarray(self._conversations),
            parents=np.asarray(self._parents),
            shared=np.asarray(self._shared),
        )

    def _enter(self, number: int, pieces: Sequence[str]) -> tuple[int, int]:
        """Remembers a prompt. Returns its parent, and how many of its first pieces were known."""
        parent, known = NO_PARENT, 0
        key = 0
        for place, piece in enumerate(pieces):
            key = hash((key, piece))
            owner = self._owners.first(key, number)
            if owner != number and place == known:
                parent, known = owner, place + 1
        return parent, known


def _pieces(request: Request) -> list[str]:
    """Returns a prompt's text in pieces. Each message begins a new one, as prompts mostly part between messages."""
    texts = [json.dumps(request.tools)] if request.tools else []
    for message in request.messages:
        calls = json.dumps(message["tool_calls"]) if message.get("tool_calls") else ""
        texts.append(f"<|start|>{message['role']} {message['content']}{calls}<|end|>")
    return [text[start : start + _PIECE] for text in texts for start in range(0, len(text), _PIECE)]
