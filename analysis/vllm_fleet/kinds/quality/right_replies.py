"""Whether a reply is right: it has what its row expects, keeps the row's schema, and makes the logged calls."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Callable

from vllm_fleet.common.untrusted_values import json_object
from vllm_fleet.contract.quality_check import TaskRow, ToolCall
from vllm_fleet.upstream.replies import Reply
from vllm_fleet.upstream.requests import schema_of

BrokenRules = Callable[[list[tuple[object, object]]], "list[str | None]"]
"""Given pairs of a schema and a value, it returns for each the keyword of a rule that the value breaks."""

_THOUGHTS = re.compile(r"^.*</think>|<think>.*$", re.DOTALL)
_WORD = r"[0-9a-zà-öø-ɏͰ-ӿ]"  # Of the scripts that put spaces between words.


def is_scored(row: TaskRow) -> bool:
    return bool(row["expected"] or row["calls"]) or schema_of(row["body"]) is not None


def are_right(rows: list[TaskRow], replies: list[Reply], broken_rules: BrokenRules) -> list[bool | None]:
    """Returns None for a row that does not say what is right."""
    verdicts: list[bool | None] = []
    to_validate: dict[int, tuple[object, object]] = {}
    for number, (row, reply) in enumerate(zip(rows, replies)):
        answer = _THOUGHTS.sub("", reply.content)
        calls = [f"{call.name} {call.arguments}" for call in reply.calls.values()]
        is_right = all(contains("\n".join([answer, *calls]), expected) for expected in row["expected"])
        is_right = is_right and all(_has_call(reply, call) for call in row["calls"]) and not reply.error
        schema = schema_of(row["body"])
        if is_right and schema is not None and not reply.calls:
            try:
                to_validate[number] = (schema, json.loads(answer))
            except (ValueError, RecursionError):
                is_right = False
        verdicts.append(is_right if is_scored(row) else None)
    if to_validate:
        for number, rule in zip(to_validate, broken_rules(list(to_validate.values()))):
            verdicts[number] = rule is None
    return verdicts


def contains(text: str, expected: str) -> bool:
    """Whether the text has it as whole words and numbers, in any case and spacing. An object is sought in JSON."""
    if (wanted := json_object(expected)) is not None:
        found = json_object(text[text.find("{") : text.rfind("}") + 1]) or {}
        return all(key in found and _plain_value(found[key]) == _plain_value(wanted[key]) for key in wanted)
    expected = _plain(expected)
    pattern = re.escape(expected)
    if re.match(r"[0-9]", expected):
        pattern = rf"(?<!{_WORD})(?<![0-9][.,])(?<!^-)(?<![ (=:]-){pattern}"  # Not the 5 of 2.5 or of -5.
    elif re.match(_WORD, expected):
        pattern = rf"(?<!{_WORD}){pattern}"
    if re.search(r"[0-9]$", expected):
        pattern += r"(?![0-9]|,[0-9]|\.0*[1-9])"  # Not the 4 of 40 or of 4.5, but that of 4.0 and of 4kg.
    elif re.search(rf"{_WORD}$", expected):
        pattern += rf"(?!{_WORD})"
    return bool(re.search(pattern, _plain(text)))


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).replace("\u2019", "'")
    return re.sub(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))", "", text)  # 1,200 is 1200.


def _plain_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain_value(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_plain_value(each) for each in value]
    return _plain(value) if isinstance(value, str) else value


def _has_call(reply: Reply, logged: ToolCall) -> bool:
    arguments = _plain_value(json_object(logged["arguments"]) or {})
    for call in reply.calls.values():
        if call.name == logged["name"] and _plain_value(json_object(call.arguments or "{}")) == arguments:
            return True
    return False
