"""Langfuse's observations, from its API or its exports."""

from __future__ import annotations

from vllm_fleet.prompts.layouts.base import Layout, PlainRow
from vllm_fleet.prompts.layouts.opentelemetry import attributes_of, request_keys_in
from vllm_fleet.prompts.row_values import (
    Json,
    NoRequest,
    as_object,
    first_of,
    folded,
    objects_in,
    token_count,
    unpacked,
)

_OTHER_TYPES = ("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "GUARDRAIL")


class Langfuse(Layout):
    def plain_row(self, row: Json) -> PlainRow | None:
        if row.get("type") in _OTHER_TYPES:
            raise NoRequest
        if row.get("type") not in ("GENERATION", "EMBEDDING"):
            return None
        keys = folded(row)
        metadata = as_object(keys.get("metadata"))
        request = request_keys_in(attributes_of(metadata.get("attributes")))
        request |= {key: metadata[key] for key in ("tools", "response_format") if key in metadata}
        request |= as_object(keys.get("modelparameters"))
        given = unpacked(keys.get("input"))
        if isinstance(given, dict) and "role" not in given:
            request |= given if {"messages", "input", "prompt"} & given.keys() else {"input": keys["input"]}
        elif definitions := [each for each in objects_in(given) if _defines_a_tool(each)]:
            request["tools"] = [each["content"] for each in definitions]
            request["input"] = [each for each in given if each not in definitions]
        else:
            request["input"] = [given] if isinstance(given, dict) else given
        request.setdefault("model", first_of(keys, "providedmodelname", "model"))
        usage = as_object(keys.get("usagedetails")) or as_object(keys.get("usage"))
        return {
            "request": request,
            "response": keys.get("output"),
            "prompt_tokens": _sum_of(usage, "input")
            or usage.get("prompt_tokens")
            or first_of(keys, "inputusage", "prompttokens"),
            "completion_tokens": _sum_of(usage, "output")
            or usage.get("completion_tokens")
            or first_of(keys, "outputusage", "completiontokens"),
            "timestamp": keys.get("starttime"),
            "conversation_id": first_of(keys, "sessionid", "traceid"),
        }


def _defines_a_tool(message: Json) -> bool:
    """Whether the message is one of the request's tools, which LangChain's callback appends to its messages."""
    content = message.get("content")
    is_definition = isinstance(content, dict) and bool({"function", "parameters", "input_schema"} & content.keys())
    return message.get("role") == "tool" and is_definition and "tool_call_id" not in message


def _sum_of(usage: Json, side: str) -> int:
    """Returns all `input` or `output` tokens, with the cached and reasoning ones that Langfuse lists apart."""
    return sum(token_count(tokens) or 0 for name, tokens in usage.items() if side in name and "Cost" not in name)
