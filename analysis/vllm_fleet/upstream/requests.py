"""What the body of a request to vLLM asks for: its endpoint, and whether the model may or must call a tool."""

from __future__ import annotations

from collections.abc import Mapping

Body = Mapping[str, object]


def endpoint_of(body: Body) -> str:
    if "prompt" in body:
        return "/v1/completions"
    if "documents" in body:
        return "/v1/rerank"
    if "input" in body:
        return "/v1/embeddings"
    return "/v1/chat/completions"


def offers_tools(body: Body) -> bool:
    return bool(body.get("tools")) and body.get("tool_choice") != "none"


def demands_a_call(body: Body) -> bool:
    return body.get("tool_choice") not in (None, "auto")
