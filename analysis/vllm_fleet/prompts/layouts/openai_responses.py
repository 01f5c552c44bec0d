"""The bodies of OpenAI's Responses API."""

from __future__ import annotations

from typing import Any

from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.prompts.layouts.base import (
    Layout,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
    named_choice,
    result_text,
    schema_format,
)
from vllm_fleet.prompts.row_values import Json, text_of

# A response repeats these, and some logs keep nothing else of the request but its turns.
_ECHOED = ("instructions", "tools", "tool_choice", "text", "max_output_tokens", "temperature")


class OpenAiResponses(Layout):
    def request_keys(self, request: Json, response: Json) -> Json:
        keys: dict[str, object] = {}
        if response.get("object") == "response":
            keys = {key: response[key] for key in _ECHOED if response.get(key) and not request.get(key)}
            request = {**request, **keys}
        if dig(request, "tool_choice", "type") == "function" and "name" in request["tool_choice"]:
            keys["tool_choice"] = named_choice(request["tool_choice"]["name"])
        wanted = dig(request, "text", "format", "type")
        if wanted == "json_schema":
            keys["response_format"] = schema_format(dig(request, "text", "format", "schema"))
        elif wanted == "json_object":
            keys["response_format"] = {"type": wanted}
        return keys

    def part(self, part: Json) -> Part | None:
        kind = part.get("type")
        if kind == "function_call":
            return ToolCall(part.get("call_id"), part.get("name"), part.get("arguments"))
        if kind == "function_call_output":
            return ToolResult(part.get("call_id"), result_text(part.get("output")))
        if kind == "reasoning":
            return Reasoning(text_of(part.get("content") or part.get("summary")))
        return None

    def reply(self, response: Json) -> list[Any] | None:
        output = response.get("output")
        return output if isinstance(output, list) else None
