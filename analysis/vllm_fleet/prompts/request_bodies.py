"""The body that a client would send to vLLM for a row: as it was written, less what identifies the sender."""

from __future__ import annotations

import re
from typing import Any

from vllm_fleet.common.untrusted_values import number
from vllm_fleet.prompts.request import ROLES
from vllm_fleet.prompts.row_values import Json, objects_in, unpacked
from vllm_fleet.prompts.rows import Row

FORMAT_KEYS = (
    "response_format",
    "structured_outputs",
    "guided_json",
    "guided_choice",
    "guided_regex",
    "guided_grammar",
)
# Only known keys are kept, because a gateway logs its keys, headers and users beside them.
_GENERATION_KEYS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "n", "stop", "stop_token_ids", "stream", "stream_options"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "logprobs", "top_logprobs"),
    *("tool_choice", "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs", "min_tokens", "ignore_eos"),
    *FORMAT_KEYS,
)
_HIGHEST_TEMPERATURE = 2
_POOLING_KEYS = ("dimensions", "encoding_format", "truncate_prompt_tokens", "top_n")
# It becomes a word of the server's command, so no part of it may look like a flag.
_SERVABLE_NAME = re.compile(r"(?!.* -)[\w/][\w ./:@+-]{0,127}")


def model_name(row: Row) -> str | None:
    """Returns the name that the row's client asked for, if a server can have it."""
    name = row.body.get("model")
    return name if isinstance(name, str) and _SERVABLE_NAME.fullmatch(name) else None


def generation_keys(row: Row) -> dict[str, Any]:
    body = _known_keys(row, _GENERATION_KEYS)
    # A score hangs on it, so it is also taken from a table, unless that is about the weather.
    temperature = number(row.body.get("temperature"))
    if temperature is not None and temperature <= _HIGHEST_TEMPERATURE:
        body["temperature"] = temperature
    return body


def pooling_keys(row: Row) -> dict[str, Any]:
    return _known_keys(row, _POOLING_KEYS)


def written_messages(row: Row, count: int) -> list[Json] | None:
    """Returns the row's first messages untouched if they are in OpenAI's form, and its whole prompt."""
    messages = objects_in(row.body.get("messages"))
    if row.body.get("system") or len(messages) not in (count, count + 1):
        return None
    for message in messages:
        content = message.get("content", "" if "tool_calls" in message else False)
        if message.get("role") not in ROLES or "function_call" in message:
            return None
        if isinstance(content, list):
            if not all(isinstance(part, dict) and part.get("type") == "text" and "text" in part for part in content):
                return None
        elif not (content is None or isinstance(content, str)):
            return None
    return list(messages[:count])


def written_tools(row: Row) -> list[Json] | None:
    """Returns the row's tools untouched if they are in the form of OpenAI's chat endpoint."""
    tools = objects_in(row.body.get("tools"))
    return list(tools) if tools and all("function" in tool for tool in tools) else None


def _known_keys(row: Row, keys: tuple[str, ...]) -> dict[str, Any]:
    body: dict[str, Any] = {}
    if name := model_name(row):
        body["model"] = name
    if not (row.is_wrapped or {"messages", "model"} & row.body.keys()):
        keys = FORMAT_KEYS  # A dataset's column called `n` or `seed` is no setting.
    for key in keys:
        if row.body.get(key) not in (None, ""):
            body[key] = unpacked(row.body[key])
    return body
