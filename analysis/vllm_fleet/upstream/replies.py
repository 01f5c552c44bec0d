"""A reply of OpenAI's chat or completions endpoint, whether it came whole or as a stream."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from vllm_fleet.common.untrusted_values import count, dig, json_object

_LOOPS = 4
_LOOP_CHARACTERS = 40


@dataclass
class Call:
    name: str = ""
    arguments: str = ""


@dataclass
class Reply:
    """The first choice."""

    content: str = ""
    reasoning: str = ""
    calls: dict[int, Call] = field(default_factory=dict)  # By index.
    finish_reason: str | None = None
    error: str | None = None  # A stream that has begun can report one only like this.
    tokens: int | None = None

    @property
    def is_cut_short(self) -> bool:
        return self.finish_reason in (None, "length")


def read_reply(text: str) -> Reply | None:
    """Returns None if the text is no such reply. A stream may break off at any byte."""
    whole = json_object(text)
    events = [whole] if whole else [json_object(line[5:]) for line in text.split("\n") if line.startswith("data:")]
    return joined_reply(filter(None, events))


def joined_reply(events: Iterable[Mapping[str, object]]) -> Reply | None:
    """Returns the reply that a stream's parsed events add up to, or None if they have no choice."""
    reply = None
    for event in events:
        if event.get("error"):
            return Reply(error=str(dig(event, "error", "message") or event["error"]))
        choices = event.get("choices")
        for choice in choices if isinstance(choices, list) else []:
            if isinstance(choice, dict) and not choice.get("index"):
                reply = reply or Reply()
                _add(reply, choice.get("message") or choice.get("delta") or {"content": choice.get("text")})
                reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
                reply.tokens = count(dig(event, "usage", "completion_tokens"))
    return reply


def _add(reply: Reply, part: object) -> None:
    reply.content += str(dig(part, "content") or "")
    reply.reasoning += str(dig(part, "reasoning") or dig(part, "reasoning_content") or "")
    pieces = dig(part, "tool_calls")
    for place, piece in enumerate(pieces if isinstance(pieces, list) else []):
        index = dig(piece, "index")
        call = reply.calls.setdefault(index if isinstance(index, int) else place, Call())
        call.name += str(dig(piece, "function", "name") or "")
        call.arguments += str(dig(piece, "function", "arguments") or "")


def ends_in_a_loop(text: str) -> bool:
    """Whether the text ends in repeated characters, as a broken model's may. A short rule such as ---- does not."""
    text = text.rstrip()
    for period in range(1, len(text) // _LOOPS + 1):
        tail = text[-max(_LOOPS * period, _LOOP_CHARACTERS) :]
        if len(tail) >= _LOOP_CHARACTERS and tail[period:] == tail[:-period]:
            return True
    return False
