"""Picks from a log the requests for the quality check, and other ones on which to calibrate a checkpoint."""

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import cast

from vllm_fleet.contract.quality_check import Conversation, OwnTexts, Search, TaskRow
from vllm_fleet.kinds.quality.right_replies import is_scored
from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.retrieval_texts import Texts
from vllm_fleet.request_log.entries import Entry
from vllm_fleet.request_log.sampling import Drawn

MOST_WITH_EXPECTED = 1000
_MOST_OTHER_SCORED = 200
_UNSCORED_ROWS = 16
_CONVERSATIONS = 32
_LONGEST = 4
_FOR_CALIBRATION = 16
_TEXTS = 64
_SEARCHES = 16
_DOCUMENTS = 16


class CheckTextPicker:
    """Rows with `expected` are kept as the log streams by, because a sample of a large log would miss a few of them."""

    def __init__(self) -> None:
        self._with_expected: dict[int, TaskRow] = {}

    def add(self, entry: Entry) -> None:
        if entry.expected and (row := _task_row(entry)):
            self._with_expected[zlib.crc32(json.dumps([row["body"], row["expected"], row["calls"]]).encode())] = row
            if len(self._with_expected) == 2 * MOST_WITH_EXPECTED:
                self._with_expected = self._lowest_hashes()

    def texts(self, drawn: list[Drawn], most_context: int, requests_a_run: int) -> OwnTexts | None:
        """Returns None for a trace, which has no text. `drawn` is the log's sample, in an even order."""
        fitting = [each for each in drawn if each.fingerprint is not None and each.context_tokens <= most_context]
        distinct = list({each.fingerprint: each for each in fitting}.values())
        if not distinct:
            return None
        own: OwnTexts = {
            "conversations": _conversations(distinct[:_CONVERSATIONS]),
            "longest": _conversations(sorted(distinct, key=lambda each: -each.context_tokens)[:_LONGEST]),
            "for_calibration": _conversations(distinct[-_FOR_CALIBRATION:]),
            "rows": [*self._lowest_hashes().values(), *islice(_scored(distinct), _scored_count(requests_a_run))],
            "texts": [],
            "searches": [],
        }
        if not own["rows"]:
            own["rows"] = list(filter(None, (_task_row(each.entry) for each in distinct[:_UNSCORED_ROWS])))
        for request in (each.entry.request for each in distinct[:_TEXTS]):
            if isinstance(request, Texts) and request.query and len(own["searches"]) < _SEARCHES:
                own["searches"].append(Search(query=request.query, documents=request.texts[:_DOCUMENTS]))
            elif isinstance(request, Texts) and not request.query:
                own["texts"] = list(dict.fromkeys(own["texts"] + request.texts))[:_TEXTS]
        return own

    def _lowest_hashes(self) -> dict[int, TaskRow]:
        return {key: self._with_expected[key] for key in sorted(self._with_expected)[:MOST_WITH_EXPECTED]}


def _scored_count(requests_a_run: int) -> int:
    """Nobody asked for these to be scored, so they cost no more than one run."""
    return min(max(requests_a_run, _UNSCORED_ROWS), _MOST_OTHER_SCORED)


def _scored(drawn: list[Drawn]) -> Iterator[TaskRow]:
    for entry in (each.entry for each in drawn if any(each.shape)):
        is_cut_off = entry.cap and (entry.reply_tokens or 0) >= entry.cap
        if not (entry.expected or entry.has_failed or is_cut_off) and (row := _task_row(entry)) and is_scored(row):
            yield row


def _task_row(entry: Entry) -> TaskRow | None:
    request = entry.request
    if not isinstance(request, Request) or request.is_trace:
        return None
    row: TaskRow = {"body": request.body, "expected": entry.expected, "calls": request.calls if entry.has_tools else []}
    if entry.reply_tokens:
        row["logged_tokens"] = entry.reply_tokens
    return row


def _conversations(drawn: Iterable[Drawn]) -> list[Conversation]:
    conversations = []
    for request in (each.entry.request for each in drawn):
        if isinstance(request, Request):
            keys = {"prompt": request.last_text} if request.is_completion else request.as_chat()
            # A logged call is not in the form that the model writes.
            conversations.append(cast(Conversation, {**keys, "reply": "" if request.calls else request.reply}))
    return conversations
