"""LiteLLM's spend logs, and the payloads that its callbacks write."""

from __future__ import annotations

import re
from itertools import cycle, islice
from typing import Any

from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.prompts.layouts.base import Layout, PlainRow
from vllm_fleet.prompts.row_values import OTHER_ENDPOINT, Json, LeftOut, as_object, first_of, folded, unpacked

_REDACTED = "redacted-by-litellm"
_TRUNCATION = re.compile(r"(?:\.\.\. )?\(litellm_truncated skipped (\d{1,6}) chars[^)]*\)(?: \.\.\.)?")
_NOT_SENT = ("response", "proxy_server_request", "model_parameters", "hidden_params", "error_information", "error_str")
_OTHER_CALLS = ("image", "audio", "speech", "transcription", "moderation")


class LiteLlm(Layout):
    def plain_row(self, row: Json) -> PlainRow | None:
        if not {"proxy_server_request", "model_parameters", "call_type"} & row.keys():
            return None
        if any(word in str(row.get("call_type")) for word in _OTHER_CALLS):
            raise LeftOut(OTHER_ENDPOINT)
        if str(row.get("cache_hit")) == "True":
            raise LeftOut("were answered from the gateway's cache")
        # The group is the name that the client asked for, and the model is where LiteLLM sent it.
        request = {**row, **as_object(row.get("model_parameters")), "model": first_of(row, "model_group", "model")}
        sent = as_object(row.get("proxy_server_request"))
        request |= as_object(sent.get("body")) or sent
        messages = unpacked(request.get("messages"))
        response = row.get("response")
        if isinstance(messages, list) and any(dig(each, "content") == _REDACTED for each in messages):
            request = {"model": request["model"]}
            response = None
        elif not messages:
            request.pop("messages", None)
        for key in _NOT_SENT:
            request.pop(key, None)
        alterations = []
        if isinstance(messages, list) and "messages" in request and _TRUNCATION.search(str(messages)):
            request["messages"] = [_at_full_length(message) for message in messages]
            alterations.append("have texts that LiteLLM cut short, which are filled up to their length")
        failure = row.get("error_information") or as_object(row.get("metadata")).get("error_information")
        return {
            "request": request,
            "response": response,
            "prompt_tokens": row.get("prompt_tokens"),
            "completion_tokens": row.get("completion_tokens"),
            "timestamp": first_of(folded(row), "starttime", "timestamp"),
            "conversation_id": row.get("session_id"),
            "status_code": dig(failure, "error_code"),
            "alterations": alterations,
        }


def _at_full_length(message: Any) -> Any:
    """Returns the message with each gap in its text filled by the words that remain."""
    content = dig(message, "content")
    if isinstance(content, list):
        return {**message, "content": [_part_at_full_length(part) for part in content]}
    return {**message, "content": _filled(content)} if isinstance(content, str) else message


def _part_at_full_length(part: Any) -> Any:
    text = dig(part, "text")
    return {**part, "text": _filled(text)} if isinstance(text, str) else part


def _filled(text: str) -> str:
    gap = _TRUNCATION.search(text)
    if not gap:
        return text
    before, after = text[: gap.start()], text[gap.end() :]
    return before + "".join(islice(cycle(before + after or " "), int(gap[1]))) + after
