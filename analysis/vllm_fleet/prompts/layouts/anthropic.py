"""The bodies of Anthropic's Messages API."""

from __future__ import annotations

from typing import Any

from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.prompts.layouts.base import Layout, Part, Reasoning, ToolCall, ToolResult, named_choice, schema_format
from vllm_fleet.prompts.row_values import Json, text_of

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Anthropic(Layout):
    def request_keys(self, request: Json, response: Json) -> Json:
        keys: dict[str, object] = {}
        choice = str(dig(request, "tool_choice", "type"))
        if choice == "tool":
            keys["tool_choice"] = named_choice(request["tool_choice"].get("name"))
        elif choice in _CHOICES:
            keys["tool_choice"] = _CHOICES[choice]
        if schema := dig(request, "output_config", "format", "schema") or dig(request, "output_format", "schema"):
            keys["response_format"] = schema_format(schema)
        if stops := request.get("stop_sequences"):
            keys["stop"] = stops
        return keys

    def part(self, part: Json) -> Part | None:
        kind = part.get("type")
        if kind == "tool_use":
            return ToolCall(part.get("id"), part.get("name"), part.get("input"))
        if kind == "tool_result":
            return ToolResult(part.get("tool_use_id"), text_of(part.get("content")))
        if kind in ("thinking", "redacted_thinking"):
            return Reasoning(part.get("thinking") or part.get("content"))
        return None

    def reply(self, response: Json) -> list[Any] | None:
        if isinstance(response.get("content"), list):
            return [{"role": "assistant", "content": response["content"]}]
        return None
