"""Asks a server for its greedy replies: to a few questions of ours, and to the user's rows, which are scored."""

from __future__ import annotations

import json

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.untrusted_values import count, dig
from vllm_fleet.contract.quality_check import KeptReply, TaskRow
from vllm_fleet.kinds.base import CheckedServer
from vllm_fleet.kinds.quality.prompts import tokenize
from vllm_fleet.kinds.quality.right_replies import are_right, is_scored
from vllm_fleet.upstream.replies import Reply, ends_in_a_loop, read_reply
from vllm_fleet.upstream.requests import LONGEST_UNCAPPED_REPLY, Body, as_whole

_SHORT_REPLY = 64  # Of one that is only kept, to be compared.
_FIRST_TRY = 256  # Of one that is scored. A model that loops is not left to run on.
_QUESTION_CHARACTERS = 2000


def answer_questions(server: CheckedServer, questions: list[str]) -> list[KeptReply]:
    """A model without a chat template gives none."""
    bodies: list[Body] = [{"messages": [{"role": "user", "content": question}]} for question in questions]
    if not tokenize(server, bodies[0]):
        return []
    replies = _ask(server, [_greedy(server, body, _SHORT_REPLY) for body in bodies])
    return [{"question": asked, "text": reply.reasoning + reply.content} for asked, reply in zip(questions, replies)]


def answer_rows(server: CheckedServer, workloads: list[str], rows: list[TaskRow]) -> list[KeptReply]:
    bodies = [_greedy(server, row["body"], _FIRST_TRY if is_scored(row) else _SHORT_REPLY) for row in rows]
    replies = _ask(server, bodies)
    unfinished = []
    for number, (row, reply) in enumerate(zip(rows, replies)):
        is_looping = ends_in_a_loop(reply.reasoning + reply.content)
        if is_scored(row) and _is_cut_off(row, bodies[number], reply) and not is_looping:
            unfinished.append(number)
            bodies[number] = _greedy(server, row["body"], _own_cap(row["body"]) or LONGEST_UNCAPPED_REPLY)
    for number, reply in zip(unfinished, _ask(server, [bodies[number] for number in unfinished])):
        replies[number] = reply

    kept: list[KeptReply] = []
    for row, body, reply, is_right in zip(rows, bodies, replies, are_right(rows, replies, server.broken_rules)):
        logged_calls = [f"{call['name']}({call['arguments']})" for call in row["calls"]]
        kept.append(
            {
                "workloads": workloads,
                "row": digest(row),
                "question": _question(row["body"]),
                "expected": "; ".join([*row["expected"], *logged_calls]),
                "text": _as_text(reply),
                "is_right": is_right,
                "is_cut_off": _is_cut_off(row, body, reply) and not ends_in_a_loop(reply.reasoning + reply.content),
            }
        )
    return kept


def _greedy(server: CheckedServer, body: Body, most_tokens: int) -> Body:
    """The request with one greedy reply, which ends within the server's context."""
    if tokenized := tokenize(server, body):
        tokens, context = tokenized
        most_tokens = max(1, min(most_tokens, context - len(tokens)))
    greedy = {**as_whole(body, most_tokens), "temperature": 0}
    greedy.pop("n", None)
    return greedy


def _ask(server: CheckedServer, bodies: list[Body]) -> list[Reply]:
    """A request that the server refuses has a wrong reply. Any other failure is the check's."""
    replies = []
    for body, (status, text) in zip(bodies, server.post_all(bodies)):
        reply = Reply(error="refused", finish_reason="refused") if status == 400 else read_reply(text)
        if reply is None or status not in (200, 400):
            raise server.failure(body, status, text)
        replies.append(reply)
    return replies


def _own_cap(body: Body) -> int | None:
    return count(body.get("max_completion_tokens") or body.get("max_tokens"))


def _is_cut_off(row: TaskRow, sent: Body, reply: Reply) -> bool:
    return reply.is_cut_short and _own_cap(sent) != _own_cap(row["body"])


def _question(body: Body) -> str:
    messages = body.get("messages")
    asked = dig(messages[-1], "content") if isinstance(messages, list) else body.get("prompt")
    text = asked if isinstance(asked, str) else json.dumps(asked, ensure_ascii=False)
    return text[-_QUESTION_CHARACTERS:]


def _as_text(reply: Reply) -> str:
    if reply.error:
        return "(The server refused the request.)"
    calls = [f"{call.name}({call.arguments})" for call in reply.calls.values()]
    return "\n".join(filter(None, [reply.content, *calls])) or reply.reasoning
