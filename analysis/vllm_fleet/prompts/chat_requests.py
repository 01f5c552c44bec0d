"""Turns a row of a prompt file into a request to a text generator."""

from __future__ import annotations

import json
from typing import Any

from vllm_fleet.common.untrusted_values import count
from vllm_fleet.prompts.first_turns import opening_exchange
from vllm_fleet.prompts.request import ROLES, Message, Request
from vllm_fleet.prompts.request_bodies import generation_keys, written_messages, written_tools
from vllm_fleet.prompts.row_values import NO_TEXT, NOT_TEXT, OTHER_ENDPOINT, LeftOut, as_object, token_count, unpacked
from vllm_fleet.prompts.rows import Row
from vllm_fleet.prompts.turns import Turn, reasoning_of

_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_BAD_TOOLS = "have tools or tool calls that are not in OpenAI's format"


def first_turn(row: Row) -> Request:
    return Request([{"role": "user", "content": opening_exchange(row).prompt}])


def whole_request(row: Row) -> Request:
    """Returns the row's request, or raises LeftOut. If the last turn is the model's, that is the reply."""
    _require_generation(row)
    prompt_tokens, reply_tokens = row.stated_tokens()
    turns = row.turns()
    if row.has_attachment or any(turn.text is None for turn in turns):
        raise LeftOut(NOT_TEXT)
    if not turns and prompt_tokens:
        return _trace(row, prompt_tokens, reply_tokens)
    messages = _messages(turns)
    reply = messages.pop() if messages and messages[-1]["role"] == "assistant" else {}
    questions = [message["content"] for message in messages if message["role"] == "user"]
    if messages and not questions:
        raise LeftOut("have no user's turn")
    if not (questions and questions[-1].strip()):
        raise LeftOut(NO_TEXT)
    calls = [call["function"] for call in reply.get("tool_calls", [])]
    written_calls = [json.dumps(call, ensure_ascii=False) for call in calls]
    tools = _tools(row)
    cap = token_count(row.first_of(_LIMITS))
    is_completion = len(messages) == 1 and row.is_completion
    body = _body(row, messages, tools, cap, is_completion)
    return Request(
        messages,
        tools=tools,
        template_options=as_object(row.body.get("chat_template_kwargs")),
        is_completion=is_completion,
        body=body,
        cap=cap,
        reply="".join([reasoning_of(reply), reply.get("content", ""), *written_calls]),
        calls=calls,
        prompt_tokens=prompt_tokens,
        reply_tokens=reply_tokens or (cap if body.get("ignore_eos") is True else None),
        alterations=(*_alterations(row, body), *row.unsent_text([messages, body, reply])),
    )


def _require_generation(row: Row) -> None:
    if row.endpoint not in ("", "completions", "chat/completions", "responses", "messages"):
        raise LeftOut(OTHER_ENDPOINT)
    texts = row.body.get("input")
    if isinstance(texts, list) and texts and all(isinstance(each, (str, int)) for each in texts):
        raise LeftOut(OTHER_ENDPOINT)
    if "query" in row.body and "pos" in row.body:
        raise LeftOut(OTHER_ENDPOINT)
    if row.is_completion and not isinstance(row.body.get("prompt"), str):
        raise LeftOut("hold several prompts, or token ids, for the completions endpoint")


def _trace(row: Row, prompt_tokens: int, reply_tokens: int | None) -> Request:
    if not reply_tokens:
        raise LeftOut("have neither a text nor the length of a reply")
    hashes = unpacked(row.body.get("hash_ids"))
    return Request(
        [],
        body=generation_keys(row),
        prompt_tokens=prompt_tokens,
        reply_tokens=reply_tokens,
        prefix_hashes=list(map(str, hashes)) if isinstance(hashes, list) else [],
        alterations=tuple(row.unsent_text([])),
    )


def _body(row: Row, messages: list[Message], tools: list[Message], cap: int | None, is_completion: bool) -> Message:
    body = generation_keys(row)
    if is_completion:
        body["prompt"] = messages[0]["content"]
    else:
        body["messages"] = written_messages(row, len(messages)) or messages
    if tools:
        body["tools"] = written_tools(row) or tools
    elif row.body.get("messages") is None:  # Other APIs take these without tools, and OpenAI's chat does not.
        body.pop("tool_choice", None)
        body.pop("parallel_tool_calls", None)
    if cap:
        body["max_completion_tokens" if row.body.get("max_completion_tokens") else "max_tokens"] = cap
    return body


def _messages(turns: list[Turn]) -> list[Message]:
    messages: list[Message] = []
    for turn in turns:
        follows_user = bool(messages) and messages[-1]["role"] == "user"
        message: Message = {"role": turn.role or ("assistant" if follows_user else "user"), "content": turn.text}
        calls = unpacked(turn.keys.get("tool_calls") or turn.keys.get("function_call"))
        if turn.role == "function_call":
            message = {"role": "assistant", "content": ""}
            calls = unpacked(turn.text) or dict(turn.keys)
        if message["role"] not in ROLES:
            raise LeftOut("have a turn that we cannot read, or whose speaker we do not know")
        if calls:
            message["tool_calls"] = [_call(each) for each in (calls if isinstance(calls, list) else [calls])]
        if message["role"] == "tool":
            message["tool_call_id"] = str(turn.keys.get("tool_call_id") or "call")
        if isinstance(turn.keys.get("name"), str) and turn.role != "function_call":
            message["name"] = turn.keys["name"]
        if reasoning := reasoning_of(turn.keys):
            message["reasoning"] = reasoning
        messages.append(message)
    return messages


def _function(item: Any) -> Message:
    function = (item.get("function") or item) if isinstance(item, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise LeftOut(_BAD_TOOLS)
    return function


def _call(item: Any) -> Message:
    function = _function(item)
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    call_id = str(item.get("id") or "call")
    return {"id": call_id, "type": "function", "function": {"name": function["name"], "arguments": text}}


def _tools(row: Row) -> list[Message]:
    """Returns the tools with the keys that vLLM hands to a template, in its order, because templates print them."""
    listed = unpacked(row.first_of(("tools", "functions"))) or []
    if not isinstance(listed, list):
        raise LeftOut(_BAD_TOOLS)
    tools = []
    for function in map(_function, listed):
        described = {
            "name": function["name"],
            "description": function.get("description"),
            "parameters": unpacked(function.get("parameters", function.get("input_schema"))),
        }
        if function.get("strict") is not None:
            described["strict"] = function["strict"]
        tools.append({"type": "function", "function": described})
    return tools


def _alterations(row: Row, body: Message) -> list[str]:
    found = []
    if row.has_only_questions:
        found.append("lack the replies between turns, so real requests would be longer")
    if (count(body.get("n")) or 1) > 1:
        found.append("ask for several replies, which become one with all the tokens that the log counts")
    if row.body.get("model") and "model" not in body:
        found.append("ask for a model by a name that no server can have")
    if row.first_of(("previous_response_id", "documents", "reasoning_effort")):
        found.append("are measured without previous_response_id, documents or reasoning_effort")
    return found
