"""A conversation's turns in OpenAI's words, from those of any layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from vllm_fleet.prompts.layouts import LAYOUTS
from vllm_fleet.prompts.layouts.base import Part, Reasoning, ToolCall, ToolResult
from vllm_fleet.prompts.row_values import Json, as_object, first_of, text_of

ATTACHMENTS = ("image", "images", "image_url", "video", "videos", "audio", "audios")

_CONTENTS = ("value", "content", "text", "parts", "output")
_ROLES = {
    "human": "user",
    "prompter": "user",
    "gpt": "assistant",
    "ai": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function": "tool",
}


@dataclass(frozen=True)
class Turn:
    role: str  # In OpenAI's words where we know them; empty if the row does not say.
    text: str | None  # None if it has a part that is not text.
    keys: Json  # Those of OpenAI's message beside its role and content, such as tool_calls.


def read_turns(listed: list[Any]) -> list[Turn]:
    turns: list[Turn] = []
    for item in listed:
        if not isinstance(item, dict):
            turns.append(Turn("", text_of(item), {}))
        elif "role" in item or "from" in item or _adapted(item) is None:
            turns += _turns_of_message(item)
        else:  # OpenAI's Responses list each call and result as an item of its own.
            turns += _turns_of_parts("assistant", [item], {})
    return _with_replies_joined(turns)


def reasoning_of(message: Json) -> str:
    return text_of(message.get("reasoning") or message.get("reasoning_content")) or ""


def _turns_of_message(message: Json) -> list[Turn]:
    message = {**as_object(message.get("additional_kwargs")), **message}  # LangChain keeps its calls there.
    role = str(first_of(message, "from", "role", "type") or "").lower()
    role = _ROLES.get(role, role)
    content = first_of(message, *_CONTENTS)
    if not role and content is None:
        role = "unknown"
    if first_of(message, *ATTACHMENTS):
        return [Turn(role, None, message)]
    if isinstance(content, list):
        return _turns_of_parts(role, content, message)
    return [Turn(role, text_of(content), message)]


def _turns_of_parts(role: str, parts: list[Any], message: Json) -> list[Turn]:
    """A message's tool results, each as a turn of its own, and then the rest of it."""
    turns = []
    texts = []
    keys = dict(message)
    calls = []
    for part in parts:
        adapted = _adapted(part) if isinstance(part, dict) else None
        if isinstance(adapted, ToolResult):
            turns.append(Turn("tool", adapted.text, {"tool_call_id": adapted.call_id}))
        elif isinstance(adapted, ToolCall):
            calls.append({"id": adapted.id, "name": adapted.name, "arguments": adapted.arguments})
        elif isinstance(adapted, Reasoning):
            keys["reasoning"] = adapted.text
        elif adapted != "":
            texts.append(part if adapted is None else adapted)
    if calls:
        keys["tool_calls"] = calls
    if texts or calls or not turns:
        turns.append(Turn(role, text_of(texts), keys))
    return turns


def _adapted(part: Json) -> Part | None:
    for layout in LAYOUTS:
        if (adapted := layout.part(part)) is not None:
            return adapted
    return None


def _with_replies_joined(turns: list[Turn]) -> list[Turn]:
    """Joins a reply that came as several items: its reasoning, its text and each of its calls."""
    joined: list[Turn] = []
    for turn in turns:
        last = joined[-1] if joined else None
        if not (last and last.role == turn.role == "assistant" and "" in (last.text, turn.text)):
            joined.append(turn)
            continue
        calls = [each.keys.get("tool_calls") or [] for each in (last, turn)]
        keys = {**last.keys, **turn.keys}
        if all(isinstance(each, list) for each in calls):
            keys["tool_calls"] = calls[0] + calls[1]
        joined[-1] = Turn("assistant", last.text if turn.text == "" else turn.text, keys)
    return joined
