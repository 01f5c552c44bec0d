"""Asks a server for its replies: to a few questions of ours, and to the user's rows, which are scored."""

from __future__ import annotations

import json

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.untrusted_values import count, dig
from vllm_fleet.contract.quality_check import KeptReply, ServedReply, TaskRow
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
    replies = _ask(server, [_within(server, _greedy(body), _SHORT_REPLY) for body in bodies])
    return [{"question": asked, "text": reply.reasoning + reply.content} for asked, reply in zip(questions, replies)]


def answer_rows(server: CheckedServer, workloads: list[str], rows: list[TaskRow]) -> list[KeptReply]:
    """Each row gets a greedy reply. One that is scored and leaves its reply to chance is also asked as it stands."""
    greedy = _answers(server, rows, {number: _greedy(row["body"]) for number, row in enumerate(rows)})
    to_sample: dict[int, Body] = {}
    for number, row in enumerate(rows):
        if is_scored(row) and row["body"].get("temperature") != 0:
            to_sample[number] = {**row["body"], "seed": number}  # So that all servers have the same luck.
    sampled = _answers(server, rows, to_sample)

    kept: list[KeptReply] = []
    for number, row in enumerate(rows):
        logged_calls = [f"{call['name']}({call['arguments']})" for call in row["calls"]]
        reply: KeptReply = {
            "workloads": workloads,
            "row": digest(row),
            "question": _question(row["body"]),
            "expected": "; ".join([*row["expected"], *logged_calls]),
            "text": greedy[number]["text"],
            "is_right": greedy[number]["is_right"] if is_scored(row) else None,
        }
        if is_scored(row):
            reply["served"] = sampled.get(number, greedy[number])
        kept.append(reply)
    return kept


def _answers(server: CheckedServer, rows: list[TaskRow], bodies: dict[int, Body]) -> dict[int, ServedReply]:
    """Sends some of the rows, by their numbers, as these bodies."""
    sent = {}
    for number, body in bodies.items():
        sent[number] = _within(server, body, _FIRST_TRY if is_scored(rows[number]) else _SHORT_REPLY)
    replies = dict(zip(sent, _ask(server, list(sent.values()))))
    longer = {}
    for number, reply in replies.items():
        if is_scored(rows[number]) and _is_cut_off(rows[number], sent[number], reply):
            longer[number] = _within(server, bodies[number], _own_cap(bodies[number]) or LONGEST_UNCAPPED_REPLY)
    sent.update(longer)
    replies.update(zip(longer, _ask(server, list(longer.values()))))

    # With all the rows, as a label that lies within another's is told apart by those.
    rights = are_right(rows, [replies.get(number, Reply()) for number in range(len(rows))], server.broken_rules)
    answers: dict[int, ServedReply] = {}
    for number, reply in replies.items():
        answers[number] = {
            "text": _as_text(reply),
            "is_right": bool(rights[number]),
            "is_cut_off": _is_cut_off(rows[number], sent[number], reply),
            "is_sampled": bodies[number].get("temperature") != 0,
            "tokens": reply.tokens,
            "logged_tokens": rows[number].get("logged_tokens"),
        }
    return answers


def _greedy(body: Body) -> Body:
    return {**body, "temperature": 0}


def _within(server: CheckedServer, body: Body, most_tokens: int) -> Body:
    """The request for one reply, which ends within the server's context."""
    if tokenized := tokenize(server, body):
        tokens, context = tokenized
        most_tokens = max(1, min(most_tokens, context - len(tokens)))
    whole = as_whole(body, most_tokens)
    whole.pop("n", None)
    return whole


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
    is_at_our_limit = reply.is_cut_short and _own_cap(sent) != _own_cap(row["body"])
    return is_at_our_limit and not ends_in_a_loop(reply.reasoning + reply.content)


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
