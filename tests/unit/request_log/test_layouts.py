"""Each tool's log and each provider's bodies become the same request."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.prompts.chat_requests import whole_request
from vllm_fleet.prompts.row_files import read_rows
from vllm_fleet.prompts.rows import Row, single_rows

from tests.released.releases import CHECKOUT
from tests.unit.request_log.logs import CALL, FORMAT, SCHEMA, TOOL, logged, read, user

PARAMETERS = TOOL["function"]["parameters"]
MESSAGES = [
    {"role": "system", "content": "S"},
    user("q"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "found", "tool_call_id": "c1"},
]
ANTHROPIC = {
    "system": [{"type": "text", "text": "S"}],
    "max_tokens": 64,
    "tools": [{"name": "track", "input_schema": PARAMETERS}],
    "messages": [
        user("q"),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "track", "input": {"n": 1}}]},
        user([{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "found"}]}]),
    ],
}
CONVERSE = {
    "system": [{"text": "S"}, {"cachePoint": {"type": "default"}}],
    "inferenceConfig": {"maxTokens": 64},
    "toolConfig": {"tools": [{"toolSpec": {"name": "track", "inputSchema": {"json": PARAMETERS}}}]},
    "messages": [
        user([{"text": "q"}]),
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "track", "input": {"n": 1}}}]},
        user([{"toolResult": {"toolUseId": "c1", "content": [{"text": "found"}]}}]),
    ],
}
ITEMS = [
    user("q"),
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c1", "name": "track", "arguments": '{"n": 1}'},
    {"type": "function_call_output", "call_id": "c1", "output": "found"},
]
RESPONSE = {
    "object": "response",
    "instructions": "S",
    "max_output_tokens": 64,
    "tools": [{"type": "function", **TOOL["function"]}],
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Soon."}]}],
}
SPAN = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.max_tokens": "64",
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "S"}]),
    "gen_ai.tool.definitions": json.dumps([TOOL["function"]]),
    "gen_ai.input.messages": json.dumps(
        [
            {"role": "user", "parts": [{"type": "text", "content": "q"}]},
            {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "track", "arguments": {"n": 1}}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "found"}]},
        ]
    ),
    "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Soon."}]}]),
    "gen_ai.usage.input_tokens": "90",
    "gen_ai.usage.output_tokens": "5",
}
CHAT = {"messages": MESSAGES, "tools": [TOOL], "max_tokens": 64}
CHOICES = {"choices": [{"message": {"role": "assistant", "content": "Soon."}}]}
COUNTS = {"prompt_tokens": 90, "completion_tokens": 5}
CHUNKS = [*({"choices": [{"delta": {"content": text}}]} for text in ("So", "on.")), {"choices": [], "usage": COUNTS}]
CONVERSE_REPLY = {"output": {"message": {"role": "assistant", "content": [{"text": "Soon."}]}}}
ROWS = {
    "openai": {"request": CHAT, "response": CHOICES | {"usage": COUNTS}},
    "anthropic": {
        "request": ANTHROPIC,
        "response": {
            "content": [{"type": "text", "text": "Soon."}],
            "usage": {"input_tokens": 10, "cache_read_input_tokens": 80, "output_tokens": 5},
        },
    },
    "converse": {"request": CONVERSE, "response": CONVERSE_REPLY | {"usage": {"inputTokens": 90, "outputTokens": 5}}},
    "invocation log": {
        "schemaType": "ModelInvocationLog",
        "input": {"inputBodyJson": CONVERSE, "inputTokenCount": 90},
        "output": {"outputBodyJson": CONVERSE_REPLY, "outputTokenCount": 5},
    },
    "litellm spend": {"messages": {}, "proxy_server_request": CHAT, "response": CHOICES, **COUNTS},
    "litellm callback": {
        "messages": MESSAGES,
        "model_parameters": {"tools": [TOOL], "max_tokens": 64},
        "response": CHOICES,
        **COUNTS,
    },
    "langfuse of responses": {
        "type": "GENERATION",
        "input": json.dumps(ITEMS),
        "output": json.dumps(RESPONSE),
        "usageDetails": {"input": 30, "input_cached_tokens": 60, "output": 5, "total": 95},
    },
    "langfuse of chat": {
        "type": "GENERATION",
        "input": {"messages": MESSAGES, "tools": [TOOL]},
        "model_parameters": json.dumps({"max_tokens": 64}),
        "output": {"role": "assistant", "content": "Soon."},
        "usage": {"input": 90, "output": 5, "unit": "TOKENS"},
    },
    "langfuse of langchain": {
        "type": "GENERATION",
        "input": [
            *MESSAGES[:2],
            {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [CALL]}},
            MESSAGES[3],
            {"role": "tool", "content": TOOL},
        ],
        "modelParameters": {"max_tokens": 64},
        "output": "Soon.",
        "usageDetails": COUNTS,
    },
    "vercel": {
        "request": CHAT
        | {
            "messages": [
                *MESSAGES[:2],
                {
                    "role": "assistant",
                    "content": [{"type": "tool-call", "toolCallId": "c1", "toolName": "track", "input": {"n": 1}}],
                },
                {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c1", "result": "found"}]},
            ]
        },
        "response_body": CHOICES | {"usage": COUNTS},
    },
    "stream": {
        "request": CHAT,
        "response": "".join(f"data: {json.dumps(each)}\n\n" for each in CHUNKS) + "data: [DONE]",
    },
    "chunks": {"request": CHAT, "response": CHUNKS},
    "prefill": {
        "request": CHAT | {"messages": [*MESSAGES, {"role": "assistant", "content": "{"}]},
        "response": CHOICES | {"usage": COUNTS},
    },
    "span": {"attributes": SPAN},
    "otlp": {
        "scopeSpans": [
            {"spans": [{"attributes": [{"key": key, "value": {"stringValue": text}} for key, text in SPAN.items()]}]}
        ]
    },
}


@pytest.mark.parametrize("layout", ROWS)
def test_one_exchange_is_the_same_request_in_every_layout(layout):
    (row,) = single_rows([ROWS[layout]])
    request = whole_request(Row(row))
    assert request.messages == request.body["messages"] == MESSAGES
    assert [(tool["function"]["name"], tool["function"]["parameters"]) for tool in request.body["tools"]] == [
        ("track", PARAMETERS)
    ]
    assert (request.reply, request.prompt_tokens, request.reply_tokens, request.cap) == ("Soon.", 90, 5, 64)
    assert request.alterations == ()


@pytest.mark.parametrize(
    ("keys", "name", "value"),
    [
        ({"tool_choice": {"type": "any"}}, "tool_choice", "required"),
        (
            {"tool_choice": {"type": "tool", "name": "f"}},
            "tool_choice",
            {"type": "function", "function": {"name": "f"}},
        ),
        ({"toolConfig": {"toolChoice": {"any": {}}}}, "tool_choice", "required"),
        ({"extra_body": {"guided_choice": ["a"]}}, "guided_choice", ["a"]),
        ({"stop_sequences": ["x"]}, "stop", ["x"]),
        (
            {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            "response_format",
            {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}},
        ),
    ],
)
def test_other_apis_settings_take_openais_names(keys, name, value):
    assert whole_request(Row(CHAT | keys)).body[name] == value


def test_a_body_is_as_it_was_written_but_for_what_names_or_admits_its_sender():
    messages = [user([{"type": "text", "text": "q"}]), {"role": "assistant", "content": None, "tool_calls": [CALL]}]
    written = logged([*messages, MESSAGES[-1]], tools=[TOOL], response_format=FORMAT, temperature=0.3)["request"]
    private = {"user": "jo", "api_key": "sk-1", "metadata": {"headers": {"authorization": "x"}}}
    assert whole_request(Row({"proxy_server_request": written | private})).body == written


@pytest.mark.parametrize(("cell", "sent"), [("0", 0), ("0.7", 0.7), (0, 0), ("", None), ("31", None), ("mild", None)])
def test_a_tables_temperature_is_kept_unless_it_is_the_weathers(cell, sent):
    assert whole_request(Row({"prompt": "q", "temperature": cell})).body.get("temperature") == sent


def test_an_infinite_cap_is_none_and_a_printed_response_is_no_reply():
    request = whole_request(Row({"request": CHAT | {"max_tokens": "Infinity"}, "response": "ChatCompletion(id='c')"}))
    assert (request.cap, request.has_reply_length) == (None, False)


def test_litellms_cut_texts_get_their_length_and_its_refusals_and_cache_hits_are_left_out():
    cut = {"call_type": "acompletion", "messages": [user("ab ... (litellm_truncated skipped 900 chars) ... yz")]}
    refused = cut | {"status": "failure", "metadata": {"error_information": {"error_code": "400"}}}
    reading = read([cut, refused, cut | {"cache_hit": "True"}])
    assert [len(each.last_text) for each in reading.sample.requests] == [906]
    assert [len(counts) for counts in (reading.summary.rows["left_out"], reading.summary.rows["altered"])] == [2, 1]


def test_a_name_that_would_be_a_flag_is_not_served():
    summary = read([logged([user("q")], model=name) for name in ("--api-key", "a --port 1", "a\nb", "gpt-4o")]).summary
    assert summary.profile["names"] == {"gpt-4o": 1}
    assert summary.rows["altered"] == {"ask for a model by a name that no server can have": 3}


def test_other_spans_are_no_requests_and_rows_without_content_are_a_trace():
    redacted = {"call_type": "acompletion", "messages": [user("redacted-by-litellm")], **COUNTS}
    counts_only = {"attributes": {key: text for key, text in SPAN.items() if "usage" in key}}
    others = [{"type": "SPAN", "input": "q"}, {"span_id": "1", "attributes": {"http.method": "GET"}}]
    summary = read([redacted, counts_only, *others]).summary
    assert (summary.rows["read"], summary.profile["without_text"]) == (2, 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [user("q")], "prompt_tokens": 415}, "far more prompt tokens .* states 415 .* about 5"),
        ({"messages": [user("word " * 900)], "prompt_tokens": 20}, "far fewer prompt tokens"),
        ({"input": '{"question": "Where is it?", "user": 7}'}, "JSON that is no request"),
        ({"input": '[{"role": "user", "content": "cut sho'}, "JSON that is no request"),
        ({"prompt": "[{'role': 'user', 'content': 'q'}]"}, "JSON that is no request"),
        ("INFO 12-01 10:00:00 [logger.py:1] Received request", "server's log"),
        ('192.0.2.1 - - [01/Dec/2026:10:00:00 +0000] "POST /v1/completions HTTP/1.1" 200 5', "server's log"),
        ("2026-12-01 10:00:00,123 - app - WARNING - slow", "server's log"),
        ({"level": "info", "text": "request finished"}, "server's log"),
        ({"ContextTokens": "1,200", "GeneratedTokens": "5"}, "not plain digits"),
    ],
)
def test_a_file_that_we_would_misread_is_refused_and_a_stray_row_is_only_left_out(row, message):
    with pytest.raises(FleetError, match=f"log.jsonl: of its 2 rows, 1 .*{message}"):
        read(["fine", row])
    assert read([*map(str, range(30)), row]).summary.profile["requests"] == 30


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [user('{"order": 7}')]},
        '{"order": 7} What is wrong with this JSON?',
        "ERROR: my printer shows this. Why?",
        {"messages": [user("\u4f60\u597d" * 300)], "prompt_tokens": 900},
        {"messages": [user("1234567890" * 100)], "prompt_tokens": 1010},
        {"messages": [user("        pass\n" * 300)], "prompt_tokens": 900},
    ],
)
def test_what_only_looks_odd_is_a_request(row):
    assert read([row]).summary.profile["requests"] == 1


@pytest.mark.parametrize(
    ("name", "content", "prompts"),
    [
        ("a.tsv", "prompt\nHello, world\n", ["Hello, world"]),
        ("a.csv", "id,prompt\n1,    indented\n", ["    indented"]),
        ("a.csv", 'id, prompt\n1, "a, b"\n', ["a, b"]),
        ("a.csv", "prompt,count\nTotal,1\nq,2\nTotal,3\n", ["Total", "q"]),
        ("a.csv", "prompt\nq\nprompt\nr\n", ["q", "r"]),
        ("a.tsv", '11\t"Hi" he said\n12\tr\n', ['"Hi" he said', "r"]),
        ("a.json", json.dumps({"meta": {"n": [1]}, "data": [{"prompt": "q"}, {"prompt": "r"}]}, indent=1), ["q", "r"]),
        ("a.jsonl", '{"data": [{"prompt": "q"}]}\n{"data": []}\n{"data": [{"prompt": "r"}]}\n', ["q", "r"]),
        ("a.jsonl", '{"data": [1, 2], "prompt": "q"}\n{"prompt": "r", "data": [{"x": 1}]}\n', ["q", "r"]),
        ("a.json", json.dumps({"prompt": "q"}, indent=1) + json.dumps({"prompt": "r"}, indent=1), ["q", "r"]),
    ],
)
@pytest.mark.parametrize("is_gzipped", [False, True])
def test_files_are_read_as_they_were_written(tmp_path, name, content, prompts, is_gzipped):
    path = tmp_path / (f"{name}.gz" if is_gzipped else name)
    path.write_bytes(gzip.compress(content.encode("utf-16")) if is_gzipped else content.encode())
    assert [whole_request(Row(row)).last_text for row in read_rows(path)] == prompts


@pytest.mark.parametrize("kept", [3, 12, -6])
def test_a_gzip_that_was_cut_short_is_refused(tmp_path, kept):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'"a prompt"\n' * 999)[:kept])
    with pytest.raises(FleetError, match="is not a whole gzip file"):
        list(read_rows(tmp_path / "a.jsonl.gz"))


def test_a_training_row_gives_its_query_and_passages():
    row = {"query": "q", "pos": ["a"], "neg": ["b"], "prompt": "Represent:"}
    assert read([row], task=ModelTask.EMBED).sample.requests[0].texts == ["Represent: q", "a", "b"]
    assert read([row], task=ModelTask.RERANK).sample.requests[0].body == {"query": "q", "documents": ["a", "b"]}


def _places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*path, key))


def _with_value(value, path, new):
    if not path:
        return new
    changed = value.copy()
    changed[path[0]] = _with_value(value[path[0]], path[1:], new)
    return changed


_JUNK = [None, True, -1, 1.5, float("nan"), "", "x", "[", "[1]", "{}", [], [None], [[]], [{}], {}, {"type": []}]


@settings(max_examples=1500)
@given(st.sampled_from(list(ROWS.values())), st.data(), st.sampled_from(list(ModelTask)[:3]))
def test_a_row_with_junk_anywhere_is_read_or_refused_with_a_reason(row, data, task):
    path = data.draw(st.sampled_from(list(_places(row))))
    try:
        reading = read([_with_value(row, path, data.draw(st.sampled_from(_JUNK)))], task=task)
    except FleetError as error:
        assert str(error).startswith("log.jsonl: ")
    else:
        assert reading.sample.as_bytes()


# By file: its requests, those with tools, and the tokens of its longest logged reply.
SHARED = {
    "cases/requests/anthropic-tool-turns.jsonl": (2, 2, None),
    "cases/requests/bedrock-converse.jsonl": (2, 2, 5),
    "cases/requests/bedrock-invocation-log.jsonl": (2, 0, 5),
    "cases/requests/lengths-only.csv": (2, 0, 110),
    "cases/requests/lengths-only.jsonl": (2, 0, 50),
    "cases/requests/litellm-spend.jsonl": (2, 0, 5),
    "cases/requests/litellm-tools-in-parameters.jsonl": (2, 2, 5),
    "cases/requests/otel-parts.jsonl": (2, 0, 4),
    "cases/requests/support-day.jsonl.gz": (2540, 435, 64),
    "cases/requests/trace-json-in-strings.jsonl": (2, 0, 5),
    "cases/requests/wrapped-array.json": (2, 0, None),
    "data/logs/anthropic-tools.jsonl": (2, 2, None),
    "data/logs/bedrock-converse-tools.jsonl": (2, 2, 190),
    "data/logs/langfuse-openai-agents-2025-09-30.jsonl": (2, 2, 29),
    "data/logs/langfuse-pydantic-ai-tools-2025-12-04.jsonl": (4, 4, 73),
    "data/traces/azure-conv.csv": (19366, 0, 1000),
    "data/traces/mooncake-conversation.jsonl": (3000, 0, 2000),
}


@pytest.mark.parametrize("name", SHARED)
def test_the_sample_logs_are_read_whole(name):
    path = CHECKOUT.parent / "shared" / name
    if not path.exists():
        pytest.skip("the sample files are not beside the checkout")
    summary = read(read_rows(path)).summary
    profile = summary.profile
    assert (profile["requests"], profile["with_tools"], (profile["reply_tokens"] or {}).get("most")) == SHARED[name]
    assert (summary.rows["left_out"], summary.rows["altered"]) == ({}, {})
