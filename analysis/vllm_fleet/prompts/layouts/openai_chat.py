"""OpenAI's chat API as clients log it: with the arguments of its library, and with a reply as its stream."""

from __future__ import annotations

from typing import Any

from vllm_fleet.prompts.layouts.base import Layout
from vllm_fleet.prompts.row_values import Json, as_object, objects_in
from vllm_fleet.upstream.replies import joined_reply


class OpenAiChat(Layout):
    def whole_response(self, logged: Any) -> Json | None:
        if isinstance(logged, str) and logged.lstrip().startswith(("data:", "event:")):
            chunks = [as_object(line[5:]) for line in logged.lstrip().split("\n") if line.startswith("data:")]
        else:
            chunks = [chunk for chunk in objects_in(logged) if "choices" in chunk]
        if not chunks:
            return None
        response: dict[str, object] = {"choices": []}
        for chunk in chunks:
            if chunk.get("usage"):
                response["usage"] = chunk["usage"]
        if reply := joined_reply(chunks):
            calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls.values()]
            message = {"content": reply.content, "reasoning": reply.reasoning, "tool_calls": calls}
            response["choices"] = [{"message": {"role": "assistant", **message}}]
        return response

    def request_keys(self, request: Json, response: Json) -> Json:
        return as_object(request.get("extra_body"))
