"""Spans that follow OpenTelemetry's conventions for GenAI, one a row or in OTLP's batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from vllm_fleet.prompts.layouts.base import Layout, Part, PlainRow, ToolCall, ToolResult, result_text
from vllm_fleet.prompts.row_values import (
    OTHER_ENDPOINT,
    Json,
    LeftOut,
    NoRequest,
    as_object,
    first_of,
    folded,
    objects_in,
    unpacked,
)

_OPERATIONS = (None, "chat", "completion", "text_completion", "generate_content")
_SETTINGS = ("model", "max_tokens", "temperature", "top_p", "stop_sequences")


class OpenTelemetry(Layout):
    def rows_in(self, row: Json) -> Iterator[Json] | None:
        if "scopeSpans" not in row:
            return None
        return (span for scope in objects_in(row["scopeSpans"]) for span in objects_in(scope.get("spans")))

    def plain_row(self, row: Json) -> PlainRow | None:
        if "attributes" not in row and "gen_ai.operation.name" not in row:
            return None
        span = folded(row)
        attributes = attributes_of(row.get("attributes")) or row
        if not any(key.startswith("gen_ai.") for key in attributes):
            if "spanid" in span or "parentid" in span:
                raise NoRequest
            return None
        operation = first_of(attributes, "gen_ai.operation.name", "llm.request.type")
        if operation in ("embeddings", "embedding", "rerank"):
            raise LeftOut(OTHER_ENDPOINT)
        if operation not in _OPERATIONS:
            raise NoRequest
        messages = attributes.get("gen_ai.input.messages") or _numbered(attributes, "gen_ai.prompt")
        return {
            "request": {**request_keys_in(attributes), "messages": messages},
            "response": attributes.get("gen_ai.output.messages") or _numbered(attributes, "gen_ai.completion"),
            "prompt_tokens": first_of(attributes, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
            "completion_tokens": first_of(attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
            "timestamp": first_of(span, "starttimeunixnano", "starttime", "timestamp"),
            "conversation_id": first_of(attributes, "gen_ai.conversation.id", "session.id"),
        }

    def part(self, part: Json) -> Part | None:
        kind = part.get("type")
        if kind == "text" and isinstance(part.get("content"), str):
            return str(part["content"])
        if kind == "tool_call":
            return ToolCall(part.get("id"), part.get("name"), part.get("arguments") or part.get("args"))
        if kind == "tool_call_response":
            return ToolResult(part.get("id"), result_text(part.get("response", part.get("result"))))
        return None


def attributes_of(listed: Any) -> dict[str, Any]:
    """Returns a span's attributes by name. OTLP lists them, each with the type of its value."""
    if not isinstance(listed, list):
        return as_object(listed)
    return {str(each.get("key")): _value(each.get("value")) for each in objects_in(listed)}


def request_keys_in(attributes: Json) -> dict[str, Any]:
    """Returns what a span's attributes say of its request, apart from the turns."""
    keys = {name: attributes.get(f"gen_ai.request.{name}") for name in _SETTINGS}
    keys["tools"] = attributes.get("gen_ai.tool.definitions") or _numbered(attributes, "llm.request.functions")
    instructions = unpacked(attributes.get("gen_ai.system_instructions"))
    keys["system"] = [part.get("content") for part in objects_in(instructions)] or instructions
    if attributes.get("gen_ai.output.type") == "json":
        keys["response_format"] = {"type": "json_object"}
    # Pydantic AI keeps its tools under a key of its own.
    parameters = as_object(attributes.get("model_request_parameters"))
    if tools := [*objects_in(parameters.get("function_tools")), *objects_in(parameters.get("output_tools"))]:
        keys["tools"] = [{**tool, "parameters": tool.get("parameters_json_schema")} for tool in tools]
    return {key: value for key, value in keys.items() if value or value == 0}


def _value(typed: Any) -> Any:
    kind, value = next(iter(as_object(typed).items()), (None, None))
    if kind == "arrayValue":
        return [_value(each) for each in objects_in(as_object(value).get("values"))]
    if kind == "kvlistValue":
        return attributes_of(as_object(value).get("values"))
    return value


def _numbered(attributes: Json, prefix: str) -> list[dict[str, Any]]:
    """Returns a list that older instrumentation spreads over keys such as gen_ai.prompt.0.role."""
    items: list[dict[str, Any]] = []
    while True:
        start = f"{prefix}.{len(items)}."
        item = {key.removeprefix(start): value for key, value in attributes.items() if key.startswith(start)}
        if not item:
            return items
        if calls := _numbered(item, "tool_calls"):
            item["tool_calls"] = calls
        items.append(item)
