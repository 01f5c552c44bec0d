"""What is wrong with a reply, for a client. Whether the answer is right is not asked here."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

from vllm_fleet.common.untrusted_values import dig, json_object
from vllm_fleet.upstream.replies import Reply
from vllm_fleet.upstream.requests import Body, demands_a_call, offers_tools, schema_of

BrokenRule = Callable[[object, object], "str | None"]
"""Given a schema and a value, it returns the keyword of a rule that the value breaks."""

# How models begin a call, in the forms that vLLM has parsers for.
_CALL_MARKUP = re.compile(
    r"<[^<>\s]{0,12}(tool.call|function.call)[^<>\s]{0,20}>|<function=|\[TOOL_CALLS]|<\|python_tag"
)


def call_fault(body: Body, reply: Reply) -> str | None:
    """Returns what is wrong with the tool calls of a whole reply, or None."""
    if not offers_tools(body):
        return None
    for call in reply.calls.values():
        if not call.name or json_object(call.arguments or "{}") is None:
            return "a call has no name, or its arguments are not a JSON object"
    if reply.calls:
        return None
    if _CALL_MARKUP.search(reply.content) or _names_a_call(body, reply.content):
        return "the call is left in its text"
    if demands_a_call(body):
        return "the request demands one"
    if not (reply.content.strip() or reply.reasoning):
        return "it is empty, so the parser may have dropped the call"
    return None


def format_fault(body: Body, reply: Reply, is_whole: bool, broken_rule: BrokenRule) -> str | None:
    """Returns how the reply breaks the format asked for, or None. If it is not whole, only its start is judged."""
    schema = schema_of(body)
    if schema is None or reply.calls:
        return None
    text = reply.content.strip()
    if not is_whole:
        is_words = text and dig(schema, "type") == "object" and not text.startswith("{")
        return "it does not begin as JSON" if is_words else None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return "it does not parse"
    rule = broken_rule(schema, value)
    return f"it breaks the schema's rule `{rule}`" if rule else None


def is_all_thought(reply: Reply) -> bool:
    """Whether the model ended its reply, and the reasoning parser left the client nothing."""
    return bool(reply.reasoning) and not (reply.content.strip() or reply.calls or reply.is_cut_short)


def _names_a_call(body: Body, text: str) -> bool:
    """Whether the text has a call as bare JSON or Python, which is what is left when a marker token is dropped."""
    tools = body.get("tools")
    for tool in tools if isinstance(tools, list) else []:
        name = re.escape(str(dig(tool, "function", "name")))
        if re.search(rf'"name":\s*"{name}",\s*"(arguments|parameters)"|^\W*{name}\(', text):
            return True
    return False
