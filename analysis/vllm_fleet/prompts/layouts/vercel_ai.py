"""The parts of a message in Vercel's AI SDK."""

from __future__ import annotations

from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.prompts.layouts.base import Layout, Part, ToolCall, ToolResult, result_text
from vllm_fleet.prompts.row_values import Json, first_of


class VercelAi(Layout):
    def part(self, part: Json) -> Part | None:
        if part.get("type") == "tool-call":
            return ToolCall(part.get("toolCallId"), part.get("toolName"), first_of(part, "input", "args"))
        if part.get("type") == "tool-result":
            result = dig(part, "output", "value") or first_of(part, "output", "result")
            return ToolResult(part.get("toolCallId"), result_text(result))
        return None
