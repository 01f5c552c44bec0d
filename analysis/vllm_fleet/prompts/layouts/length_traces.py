"""Traces with times and lengths, and no text: Mooncake's, Azure's, BurstGPT's and their like."""

from __future__ import annotations

from vllm_fleet.common.untrusted_values import number
from vllm_fleet.prompts.layouts.base import Layout, PlainRow
from vllm_fleet.prompts.row_values import Json, first_of, folded

_PROMPT_LENGTHS = ("inputlength", "contexttokens", "requesttokens", "numprefilltokens")
_REPLY_LENGTHS = ("outputlength", "generatedtokens", "responsetokens", "numdecodetokens")
_TEXTS = ("messages", "prompt", "text", "input", "request", "body")
_LONGEST_OFFSET_MS = 10**11


class LengthTrace(Layout):
    def plain_row(self, row: Json) -> PlainRow | None:
        keys = folded(row)
        if not first_of(keys, *_PROMPT_LENGTHS) or first_of(keys, *_TEXTS):
            return None
        plain: PlainRow = {
            "request": {"model": keys.get("model"), "hash_ids": keys.get("hashids")},
            "prompt_tokens": first_of(keys, *_PROMPT_LENGTHS),
            "completion_tokens": first_of(keys, *_REPLY_LENGTHS),
        }
        # Mooncake's times are milliseconds. Qwen's traces have its keys, a chat_id, and seconds.
        offset = number(keys.get("timestamp"))
        if "inputlength" in keys and "chatid" not in keys and offset is not None and offset < _LONGEST_OFFSET_MS:
            plain["timestamp"] = offset / 1000
        return plain
