"""Request logs for tests."""

import json

from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.request_log.reader import read_log
from vllm_fleet.request_log.summary import Wanted

TOOL = {
    "type": "function",
    "function": {"name": "track", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}},
}
SCHEMA = {"type": "object", "properties": {"urgent": {"type": "boolean"}}, "required": ["urgent"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": SCHEMA}}
CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"n": 1}'}}


def user(text):
    return {"role": "user", "content": text}


def read(rows, requests=8, task=ModelTask.GENERATE, seed=0, token_range=None):
    return read_log("log.jsonl", rows, Wanted(task, requests, requests, token_range, None, seed))


def logged(messages, reply=None, **keys):
    message = {"role": "assistant", **(reply or {"content": "w1 w2"})}
    return {
        "request": {"model": "support-bot", "max_tokens": 64, "stream": True, "messages": messages, **keys},
        "response": {"choices": [{"message": message}], "usage": {"completion_tokens": 3}},
    }


def support_rows(count=4):
    """Questions, tool calls, their results and requests for a schema, a minute apart. Each names Zebedee."""
    rows = []
    for number in range(count):
        asked = [user(f"Zebedee w{number}")]
        result = [{"role": "assistant", "content": None, "tool_calls": [CALL]}]
        result.append({"role": "tool", "tool_call_id": "c1", "content": "w9"})
        rows += [
            logged([user(f"Zebedee w{number} w8")]),
            logged(asked, {"content": None, "tool_calls": [CALL]}, tools=[TOOL]),
            logged([*asked, *result], tools=[TOOL]),
            logged([user(f"Zebedee w{number} w7")], response_format=FORMAT),
        ]
    return [row | {"timestamp": 1_800_000_001 + 60 * number} for number, row in enumerate(rows)]


def workload_of(folder, rows, name="log.jsonl", **keys):
    path = folder / name
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"log": {"dataset": "prompts", "source": str(path), "prompts": 4, "concurrency": 2, "warmups": 0, **keys}}
