"""Replies that are a tool call or JSON. The model writes calls in the form that the `hermes` parser reads."""

import json

_BY_TYPE = {"string": "w1", "integer": 1, "number": 1, "boolean": True, "array": [], "null": None}


def _instance(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type", "object") == "object":
        return {name: _instance(each) for name, each in schema.get("properties", {}).items()}
    return _BY_TYPE.get(str(schema["type"]))


def offers_tools(body):
    return bool(body.get("tools")) and body.get("tool_choice") != "none"


def shaped_message(body, args, knobs):
    """The reply's message, or None if it is words."""
    if offers_tools(body) and body["messages"][-1]["role"] == "user":
        tool = body["tools"][0]["function"]
        arguments = _instance(tool.get("parameters") or {})
        if args.tool_call_parser != "hermes" or knobs.break_calls:
            return {"content": f"<tool_call>{json.dumps({'name': tool['name'], 'arguments': arguments})}</tool_call>"}
        function = {"name": tool["name"], "arguments": json.dumps(arguments)}
        return {"content": None, "tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]}
    wanted = body.get("response_format") or {}
    if wanted.get("type") in ("json_schema", "json_object"):
        schema = {} if knobs.break_schemas else wanted.get("json_schema", {}).get("schema", {})
        return {"content": json.dumps(_instance(schema))}
    return None
