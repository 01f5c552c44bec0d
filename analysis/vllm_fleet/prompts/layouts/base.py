"""The base class of a layout's adapter, and the parts of a message as adapters return them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict, Union

from vllm_fleet.prompts.row_values import Json, text_of


class PlainRow(TypedDict, total=False):
    """A row of any log under our keys. Its request and its response may still be in any API's words."""

    request: Json
    response: object
    prompt_tokens: object
    completion_tokens: object
    timestamp: object
    conversation_id: object
    status_code: object
    alterations: list[str]  # How the request differs from what was sent.


@dataclass(frozen=True)
class Reasoning:
    text: object


@dataclass(frozen=True)
class ToolCall:
    id: object
    name: object
    arguments: object


@dataclass(frozen=True)
class ToolResult:
    call_id: object
    text: str | None  # None if it is not text.


Part = Union[str, Reasoning, ToolCall, ToolResult]


class Layout:
    """Puts one tool's log, or one provider's API, into OpenAI's words. An adapter overrides only what it needs."""

    def rows_in(self, row: Json) -> Iterator[Json] | None:
        """The rows inside a batch of this layout, or None if this is no such batch."""
        return None

    def plain_row(self, row: Json) -> PlainRow | None:
        """The row under our keys, or None if it is not of this log. May raise NoRequest."""
        return None

    def whole_response(self, logged: Any) -> Json | None:
        """The response in one piece, if it was logged as this API streams it."""
        return None

    def request_keys(self, request: Json, response: Json) -> Json:
        """The keys of OpenAI's chat request that this request, or its response, has under other names."""
        return {}

    def part(self, part: Json) -> Part | None:
        """One part of a message, or None if it is not of this API."""
        return None

    def reply(self, response: Json) -> list[Any] | None:
        """The turns in a response, or None if it is not of this API."""
        return None


def function_tool(name: object, description: object, parameters: object) -> Json:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def named_choice(name: object) -> Json:
    return {"type": "function", "function": {"name": name}}


def schema_format(schema: object) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def result_text(result: object) -> str:
    """Returns what a tool gave, as the text that a model reads."""
    text = text_of(result)
    return json.dumps(result, ensure_ascii=False) if text is None else text
