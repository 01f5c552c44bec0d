"""Whether a reply is right: it has what its row expects, keeps the row's schema, and makes the logged calls."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

from vllm_fleet.common.untrusted_values import json_object
from vllm_fleet.contract.quality_check import TaskRow, ToolCall
from vllm_fleet.kinds.quality.contains import contains, plain_value
from vllm_fleet.upstream.replies import Reply
from vllm_fleet.upstream.requests import schema_of

BrokenRules = Callable[[list[tuple[object, object]]], "list[str | None]"]
"""Given pairs of a schema and a value, it returns for each the keyword of a rule that the value breaks."""

_THOUGHTS = re.compile(r"^.*(</think>|\[/THINK])|(<think>|\[THINK]).*$", re.DOTALL)


def is_scored(row: TaskRow) -> bool:
    return bool(row["expected"] or row["calls"]) or schema_of(row["body"]) is not None


def are_right(rows: list[TaskRow], replies: list[Reply], broken_rules: BrokenRules) -> list[bool | None]:
    """Returns None for a row that does not say what is right."""
    verdicts: list[bool | None] = []
    labels = {expected for row in rows for expected in row["expected"]}
    to_validate: dict[int, tuple[object, object]] = {}
    for number, (row, reply) in enumerate(zip(rows, replies)):
        answer = _THOUGHTS.sub("", reply.content)
        calls = [f"{call.name} {call.arguments}" for call in reply.calls.values()]
        is_right = all(contains("\n".join([answer, *calls]), expected, labels) for expected in row["expected"])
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


def _has_call(reply: Reply, logged: ToolCall) -> bool:
    arguments = plain_value(json_object(logged["arguments"]) or {})
    for call in reply.calls.values():
        if call.name == logged["name"] and plain_value(json_object(call.arguments or "{}")) == arguments:
            return True
    return False
