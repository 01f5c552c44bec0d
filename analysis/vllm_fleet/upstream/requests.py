"""What the body of a request to vLLM asks for: its endpoint, its tools, its schema and its longest reply."""

from __future__ import annotations

from collections.abc import Mapping

from vllm_fleet.common.untrusted_values import count, dig, json_object

Body = Mapping[str, object]
LONGEST_UNCAPPED_REPLY = 2048  # For a row without max_tokens, so that a model that loops still ends.
_CAPS = ("max_completion_tokens", "max_tokens")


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


def schema_of(body: Body) -> object:
    """Returns the schema that the reply must follow, or None if it may be any text."""
    kind = dig(body, "response_format", "type")
    if kind == "json_schema":
        return dig(body, "response_format", "json_schema", "schema") or {}
    if kind == "json_object" or dig(body, "structured_outputs", "json_object"):
        return {"type": "object"}
    schema = dig(body, "structured_outputs", "json") or body.get("guided_json")
    return json_object(schema) if isinstance(schema, str) else schema


def as_whole(body: Body, most_tokens: int) -> dict[str, object]:
    """Returns the request for a reply that is not streamed, and has at most so many tokens."""
    whole = {**body, "stream": False}
    whole.pop("stream_options", None)  # vLLM refuses them without a stream.
    caps = caps_of(body)
    if not caps or not all(cap and cap <= most_tokens for cap in caps):
        for key in (*_CAPS, "min_tokens"):
            whole.pop(key, None)
        whole["max_tokens"] = most_tokens
    return whole


def caps_of(body: Body) -> list[int | None]:
    return [count(body.get(key)) for key in _CAPS if key in body]
