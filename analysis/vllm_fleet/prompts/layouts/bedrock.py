"""Amazon Bedrock's invocation log, and the bodies of its Converse API."""

from __future__ import annotations

from typing import Any

from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.prompts.layouts.base import (
    Layout,
    Part,
    PlainRow,
    Reasoning,
    ToolCall,
    ToolResult,
    function_tool,
    named_choice,
    result_text,
)
from vllm_fleet.prompts.row_values import Json, as_object, objects_in, text_of, token_count

_SETTINGS = {"maxTokens": "max_tokens", "temperature": "temperature", "topP": "top_p", "stopSequences": "stop"}
_INPUT_COUNTS = ("inputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount")


class Bedrock(Layout):
    def plain_row(self, row: Json) -> PlainRow | None:
        if row.get("schemaType") != "ModelInvocationLog":
            return None
        given = as_object(row.get("input"))
        returned = as_object(row.get("output"))
        return {
            "request": {**as_object(given.get("inputBodyJson")), "model": row.get("modelId")},
            "response": as_object(returned.get("outputBodyJson")),  # A stream's list of chunks is left to its count.
            "prompt_tokens": sum(token_count(given.get(key)) or 0 for key in _INPUT_COUNTS),
            "completion_tokens": returned.get("outputTokenCount"),
            "timestamp": row.get("timestamp"),
        }

    def request_keys(self, request: Json, response: Json) -> Json:
        keys: dict[str, object] = {}
        for name, value in as_object(request.get("inferenceConfig")).items():
            if name in _SETTINGS:
                keys[_SETTINGS[name]] = value
        if "modelId" in request:
            keys["model"] = request["modelId"]
        if isinstance(request.get("system"), list):
            keys["system"] = [part for part in request["system"] if dig(part, "cachePoint") is None]
        config = as_object(request.get("toolConfig"))
        if specs := [as_object(tool["toolSpec"]) for tool in objects_in(config.get("tools")) if "toolSpec" in tool]:
            keys["tools"] = [_tool(spec) for spec in specs]
        if name := dig(config, "toolChoice", "tool", "name"):
            keys["tool_choice"] = named_choice(name)
        elif dig(config, "toolChoice", "any") is not None:
            keys["tool_choice"] = "required"
        return keys

    def part(self, part: Json) -> Part | None:
        if call := as_object(part.get("toolUse")):
            return ToolCall(call.get("toolUseId"), call.get("name"), call.get("input"))
        if result := as_object(part.get("toolResult")):
            blocks = []
            for block in objects_in(result.get("content")):
                blocks.append(result_text(block["json"]) if "json" in block else block)
            return ToolResult(result.get("toolUseId"), text_of(blocks))
        if "reasoningContent" in part:
            return Reasoning(dig(part, "reasoningContent", "reasoningText", "text"))
        return "" if "cachePoint" in part else None

    def reply(self, response: Json) -> list[Any] | None:
        message = dig(response, "output", "message")
        return [message] if message else None


def _tool(spec: Json) -> Json:
    return function_tool(spec.get("name"), spec.get("description"), dig(spec, "inputSchema", "json"))
