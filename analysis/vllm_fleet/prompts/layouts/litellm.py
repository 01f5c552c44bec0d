"""LiteLLM's spend logs, and the payloads that its callbacks write."""

from __future__ import annotations

from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.prompts.layouts.base import Layout, PlainRow
from vllm_fleet.prompts.row_values import OTHER_ENDPOINT, Json, LeftOut, as_object, first_of, folded, unpacked

_REDACTED = "redacted-by-litellm"
_NOT_SENT = ("response", "proxy_server_request", "model_parameters", "hidden_params", "error_information", "error_str")
_OTHER_CALLS = ("image", "audio", "speech", "transcription", "moderation")


class LiteLlm(Layout):
    def plain_row(self, row: Json) -> PlainRow | None:
        if not {"proxy_server_request", "model_parameters", "call_type"} & row.keys():
            return None
        if any(word in str(row.get("call_type")) for word in _OTHER_CALLS):
            raise LeftOut(OTHER_ENDPOINT)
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
        return {
            "request": request,
            "response": response,
            "prompt_tokens": row.get("prompt_tokens"),
            "completion_tokens": row.get("completion_tokens"),
            "timestamp": first_of(folded(row), "starttime", "timestamp"),
            "conversation_id": row.get("session_id"),
        }
