"""One study of what a retrieval service runs, for the tests of measuring and of serving."""

import json

import pytest

from tests.molecule.stored import ROOT

RULES = " ".join(f"Rule {n}: answer a question on topic {n * 7} in {n % 3 + 1} polite sentences." for n in range(16))
# So small a model makes a sound call or sound JSON only where it has no choice.
STATE = {"type": "object", "properties": {"open": {"type": "boolean"}}, "required": ["open"]}
STATE["additionalProperties"] = False
TOOL = {"type": "function", "function": {"name": "find_order", "description": "Finds it.", "parameters": STATE}}
TOOL["function"]["strict"] = True
CALLS = {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "find_order"}}}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "state", "schema": STATE}}}
TOOLS_IN_TEMPLATE = "{% if tools %}Call these in <tool_call> tags: {{ tools | tojson }}\n{% endif %}"
LOAD = {"prompts": 4, "concurrency": 2, "warmups": 1}


@pytest.fixture(scope="session")
def conversations():
    """Request bodies behind one system prompt, with earlier turns: two plain, one with a tool and one with a schema."""
    earlier = [
        {"role": "system", "content": RULES},
        {"role": "user", "content": "Where is my parcel?"},
        {"role": "assistant", "content": "It left on Monday."},
    ]
    bodies = []
    for number, keys in enumerate([{}, CALLS, FORMAT, {}]):
        messages = [*earlier, {"role": "user", "content": f"And order {number}, for Zebedee?"}]
        bodies.append({"model": "support-bot", "messages": messages, "max_tokens": 48, "temperature": 0, **keys})
    return bodies


@pytest.fixture(scope="session")
def log_workload(lab, conversations):
    """All rows but the last say how long their reply was."""
    picture = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "cat.png"}}]}]}
    rows = [{"body": body, "completion_tokens": 3 + number} for number, body in enumerate(conversations[:-1])]
    log = lab.folder / "log.jsonl"
    log.write_text("".join(json.dumps(row) + "\n" for row in [{"body": picture}, *rows, {"body": conversations[-1]}]))
    return {"servers": "smol", "dataset": "prompts", "source": str(log), **LOAD}


@pytest.fixture(scope="session")
def with_tools(lab):
    """SmolLM2 with a chat template that shows it tools, as a fine-tune's would."""
    host = lab["real"]
    host.run("sh", "-c", f"cp -r {ROOT}/data/models/*SmolLM2*/ /srv/smol && chmod -R a+rX /srv/smol")
    template = json.loads(host.path("/srv/smol/tokenizer_config.json").read_text())["chat_template"]
    host.path("/srv/smol/chat_template.jinja").write_text(TOOLS_IN_TEMPLATE + template)
    return {"smol": {"id": "/srv/smol"}}


@pytest.fixture(scope="session")
def retrieval(lab, log_workload, with_tools):
    """The study's folder on the controller."""
    models = with_tools | {
        "embedder": {"id": "sentence-transformers/all-MiniLM-L6-v2"},
        "reranker": {"id": "cross-encoder/ms-marco-MiniLM-L6-v2"},
    }
    workloads = {
        "log": log_workload,
        "index": {"servers": "embedder", "kind": "embed", "input_tokens": "200-256", "batch_size": 3, **LOAD},
        "rank": {"servers": "reranker", "kind": "rerank", "input_tokens": 128, "batch_size": 5, **LOAD},
    }
    lab.fleet("run", "real", study="retrieval", models=models, workloads=workloads, price_per_hour=3.6).finish()
    return lab.results / "retrieval"
