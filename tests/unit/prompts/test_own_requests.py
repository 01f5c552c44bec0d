"""A user's rows become the requests that they describe, and every other row is counted."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.prompts.chat_requests import whole_request
from vllm_fleet.prompts.own_requests import build_requests
from vllm_fleet.prompts.retrieval_texts import texts_to_embed, texts_to_rerank
from vllm_fleet.prompts.row_files import read_rows
from vllm_fleet.prompts.row_tally import describe_rows
from vllm_fleet.prompts.row_values import NOT_TEXT, OTHER_ENDPOINT, LeftOut
from vllm_fleet.prompts.rows import Row
from vllm_fleet.request_log.reader import read_log
from vllm_fleet.request_log.summary import Wanted

from tests.released.releases import CHECKOUT
from tests.standin.files import SOURCE, write_model

SHARED = CHECKOUT.parent / "shared"


def said(*turns):
    roles = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


@pytest.mark.parametrize(
    ("row", "messages", "reply", "reply_tokens"),
    [
        ({"messages": said("s S", "u q", "a a", "u r"), "max_tokens": 9}, said("s S", "u q", "a a", "u r"), "", None),
        ({"conversations": ["q", "a", "r", "b"], "system": "S"}, said("s S", "u q", "a a", "u r"), "b", None),
        ({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]}, said("u q"), "a", None),
        ({"instruction": "Do", "input": "this", "output": "ok"}, said("u Do\nthis"), "ok", None),
        ({"instruction": "r", "input": "", "history": [["q", "a"]]}, said("u q", "a a", "u r"), "", None),
        ({"instruction": "Do", "input": "this", "prompt": "Do: this"}, said("u Do: this"), "", None),
        ({"turns": ["q", "r"]}, said("u q", "u r"), "", None),
        (
            {"url": "/v1/chat/completions", "body": {"messages": said("u q"), "max_completion_tokens": 7}},
            said("u q"),
            "",
            None,
        ),
        ({"request": json.dumps({"messages": said("u q")})}, said("u q"), "", None),
        ({"messages": json.dumps(said("s S", "u q")), "max_tokens": "12"}, said("s S", "u q"), "", None),
        ({"instructions": "S", "input": "q", "max_output_tokens": 3}, said("s S", "u q"), "", None),
        (
            {
                "request": {"messages": said("u q"), "max_tokens": 4096},
                "response": {"usage": {"completion_tokens": 31}},
            },
            said("u q"),
            "",
            31,
        ),
        (
            {"body": {"messages": said("u q")}, "response": {"choices": [{"message": said("a a")[0]}]}},
            said("u q"),
            "a",
            None,
        ),
    ],
)
def test_each_layout_gives_its_whole_request(row, messages, reply, reply_tokens):
    found = whole_request(Row(row))
    assert (found.messages, found.reply, found.reply_tokens) == (messages, reply, reply_tokens)


LONG = "word " * 100


@pytest.mark.parametrize(
    "row",
    [
        {"question": "q", "context": LONG},
        {"question": "q", "contexts": ["short", LONG]},
        {"prompt": "q", "input": LONG},
        {"system_message": LONG, "prompt": "q"},
        {"question": "q", "chat_history": [["r", LONG]]},
        {"text": "request finished", "request": {"messages": said(f"u {LONG}")}},
        {
            "input": [
                *said("u q"),
                {"type": "function_call", "name": "f"},
                {"type": "function_call_output", "output": LONG},
            ]
        },
        {"messages": [{"type": "system", "content": "S"}, {"type": "human", "content": LONG}]},
    ],
)
def test_a_rows_context_is_sent_wherever_it_is_kept(row):
    found = whole_request(Row(row))
    assert (LONG in json.dumps(found.messages), found.alterations) == (True, ())


@pytest.mark.parametrize(
    ("read", "row"),
    [
        (whole_request, {"prompt": "q", "evidence": [{"page": LONG}]}),
        (texts_to_embed, {"text": "q", "evidence": LONG}),
        (texts_to_rerank, {"query": "q", "documents": ["d"], "evidence": LONG}),
    ],
)
def test_a_long_text_under_a_key_that_we_do_not_know_is_named(read, row):
    assert read(Row(row)).alterations == ("have a long text under evidence, which is not sent",)


@pytest.mark.parametrize(
    ("log", "reply", "tokens"),
    [
        ({"response": {"choices": [{"message": {"reasoning_content": "Hm. ", "content": "Yes."}}]}}, "Hm. Yes.", None),
        ({"response": "Yes."}, "Yes.", None),
        ({"response": {"usage": {"output_tokens": 7}}}, "", 7),
        ({"completion_tokens": 7}, "", 7),
        ({}, "", None),
    ],
)
def test_a_reply_has_the_length_that_was_logged_and_never_that_of_its_cap(log, reply, tokens):
    found = whole_request(Row({"request": {"messages": said("u q"), "max_tokens": 4096}, **log}))
    assert (found.reply, found.reply_tokens, found.cap) == (reply, tokens, 4096)


def test_tools_and_calls_take_openais_form():
    turns = [
        ("human", "q"),
        ("function_call", '{"name": "f", "arguments": {"x": 1}}'),
        ("observation", "2"),
        ("gpt", "a"),
    ]
    row = {"conversations": [{"from": who, "value": text} for who, text in turns], "tools": '[{"name": "f"}]'}
    found = whole_request(Row(row))
    assert found.tools == [{"type": "function", "function": {"name": "f", "description": None, "parameters": None}}]
    assert found.messages[1]["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"x": 1}'}
    assert [message["role"] for message in found.messages] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("read", "row", "why"),
    [
        (
            whole_request,
            {"messages": [*said("u q", "a a"), {"role": "user", "content": [{"image_url": 1}]}]},
            NOT_TEXT,
        ),
        (whole_request, {"prompt": "What is this?", "image": "cat.png"}, NOT_TEXT),
        (whole_request, {"url": "/v1/embeddings", "body": {"input": "q"}}, OTHER_ENDPOINT),
        (texts_to_embed, {"url": "/v1/chat/completions", "body": {"messages": said("u q")}}, OTHER_ENDPOINT),
        (whole_request, {"model": "m", "input": ["a", "b", "c"]}, OTHER_ENDPOINT),
        (whole_request, {"model": "text-embedding-3-small", "input": "a"}, OTHER_ENDPOINT),
        (whole_request, {"url": "/embeddings", "input": "a"}, OTHER_ENDPOINT),
        (whole_request, {"messages": str(said("u q", "a a"))}, "cannot read"),
        (whole_request, {"messages": [*said("u q"), {"speaker": "me", "words": "r"}]}, "cannot read"),
        (whole_request, {"prompt": "q", "max_tokens": "1.200"}, "not plain digits"),
        (whole_request, {"prompt": "q", "max_tokens": "1,200"}, "not plain digits"),
        (whole_request, {"messages": said("u q", "a a", "u ")}, "no text"),
        (texts_to_embed, {"input": [101, 102]}, NOT_TEXT),
        (texts_to_rerank, {"query": "q", "documents": [{"image": "x"}]}, NOT_TEXT),
    ],
)
def test_what_cannot_be_sent_says_why(read, row, why):
    with pytest.raises(LeftOut, match=why):
        read(Row(row))


_keys = st.sampled_from(
    [
        "messages",
        "conversations",
        "turns",
        "instruction",
        "input",
        "prompt",
        "text",
        "texts",
        "body",
        "request",
        "response",
        "choices",
        "message",
        "role",
        "from",
        "content",
        "value",
        "tools",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "history",
        "system",
        "query",
        "documents",
        "url",
        "max_tokens",
        "usage",
    ]
)
_leaves = (
    st.none() | st.integers(-1, 3) | st.sampled_from(["", "user", "assistant", "function_call", "[1]", "[]", "{", "hi"])
)
_rows = st.recursive(_leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_keys, inner), max_leaves=12)


@settings(max_examples=600)
@given(_rows, st.sampled_from([whole_request, texts_to_embed, texts_to_rerank]))
def test_any_row_is_a_request_of_text_or_is_left_out(row, read):
    try:
        request = read(Row(row))
    except LeftOut:
        return
    texts = [each["content"] for each in request.messages] if read is whole_request else request.texts
    assert texts
    assert all(isinstance(text, str) for text in texts)


@pytest.mark.parametrize("path", sorted(SHARED.glob("*/prompts/*")), ids=lambda path: path.name)
def test_every_row_of_the_public_samples_is_read(path):
    rows = list(read_rows(path))
    assert len([whole_request(Row(row)) for row in rows]) == len(rows) > 1


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SOURCE))
    model = write_model(tmp_path / "model")

    def build(rows, count=None, task=ModelTask.GENERATE, every_reply=None, **changes):
        needed = (count or len(rows)) * (changes.get("batch_size") or 1)
        reading = read_log("in.jsonl", rows, Wanted(task, needed, needed, None, every_reply, seed=0))
        (tmp_path / "in.jsonl").write_bytes(reading.sample.as_bytes())
        recipe = dict.fromkeys(["token_range", "batch_size", "chat_template"]) | {
            "source": str(tmp_path / "in.jsonl"),
            "tokenizer": str(model),
            "task": task.value,
            "count": count or len(rows),
            "context_limit": 4096,
            "first_turn_only": False,
            "output_tokens": 128,
            "log": {"profile": reading.summary.profile, "rows": reading.summary.rows},
            "always_render": False,
            "template_options": {},
        }
        info = build_requests(recipe | changes, tmp_path / "out.jsonl")
        return info, list(read_rows(tmp_path / "out.jsonl"))

    return build


def words(count, first=0):
    return " ".join(f"w{(first + n) % 500}" for n in range(count))


def test_a_long_system_prompt_and_earlier_turns_are_sent_with_each_rows_reply_length(build):
    system = f"s {words(1500)}"
    rows = [{"messages": said(system, "u w1", "a w2", f"u w{n}"), "output_tokens": 10 + n} for n in range(2)]
    rows.append({"messages": said(system, "u w3", "a w4 w5 w6")})
    info, written = build(rows)
    lengths = zip(info["prompt_tokens"], [row["output_tokens"] for row in written], strict=True)
    assert sorted(lengths) == [(1506, 3), (1512, 10), (1512, 11)]
    assert all(row["prompt"].endswith(" </s> <assistant>") for row in written)
    assert (info["sizing"]["form"], info["sizing"]["longest_request"]) == ("rendered", 1523)
    assert build(rows, every_reply="workload", output_tokens=5)[0]["sizing"]["longest_request"] == 1517


def test_bare_prompts_go_to_the_chat_endpoint_as_they_are(build):
    info, written = build(["w1 w2", {"prompt": words(2000)}])
    assert (info["sizing"]["form"], sorted(written, key=str)) == (
        "bare",
        [{"prompt": words(2000)}, {"prompt": "w1 w2"}],
    )
    assert build(["w1 w2"], always_render=True)[0]["sizing"]["form"] == "rendered"


def test_only_the_rows_without_a_reply_are_left_to_learn_and_a_cap_counts_for_the_context(build):
    rows = [{"prompt": "w1", "max_tokens": 900}, {"prompt": "w2", "max_tokens": 900, "response": "w3 w4"}]
    info, _ = build(rows)
    assert [info["output_tokens"][number] for number in info["lengths_to_learn"]] == [900]
    assert (sorted(info["output_tokens"]), info["sizing"]["context_needed"]) == ([2, 900], 904)
    natural, _ = build(rows, every_reply="natural")
    assert (natural["output_tokens"], "lengths_to_learn" in natural) == ([900, 900], False)


def test_a_trace_gets_made_up_prompts_of_its_lengths_that_share_what_its_hashes_do(build):
    lengths = {700: [1, 2], 900: [1, 3], 600: None}
    info, written = build([{"input_length": n, "output_length": 7, "hash_ids": ids} for n, ids in lengths.items()])
    prompts = {len(row["prompt"].split()): row["prompt"].split() for row in written}
    assert (sorted(info["prompt_tokens"]), info["output_tokens"]) == ([600, 700, 900], [7, 7, 7])
    assert prompts[700][:512] == prompts[900][:512] != prompts[600][:512]
    assert prompts[700][512:520] != prompts[900][512:520]


def test_each_row_that_is_not_sent_as_written_is_counted(build):
    template = (
        "{% for m in messages %}{{ raise_exception(m.content) if m.role == 'system' }}{{ m.content }} {% endfor %}"
    )
    rows = [words(5000), {"prompt": "w1", "image": "x"}, "w2", "w2", {"messages": said("s private", "u w1")}]
    rows += [{"turns": ["w3", "w4"]}, {"messages": said("u w5"), "n": 2}]
    with pytest.raises(FleetError, match="has 4 usable") as refusal:
        build(rows, chat_template=template)
    assert "1 is refused by the model's chat template (in the sample alone)" in str(refusal.value)
    counts = build(rows, count=4, chat_template=template)[0]["sizing"]["rows"]
    assert (counts["read"], "private" in json.dumps(counts)) == (7, False)
    said_of_rows = describe_rows(counts).split("; ")
    assert "1 asks for several replies, which become one with all the tokens that the log counts" in said_of_rows
    assert "1 lacks the replies between turns, so real requests would be longer" in said_of_rows


def test_too_few_rows_and_an_unknown_layout_are_told_apart(build):
    with pytest.raises(FleetError, match=r"has 1 usable requests, and 2 are needed.* 1 is longer than .* 4096 tokens"):
        build(["w1", words(5000)])
    with pytest.raises(FleetError, match=r"the keys of its rows are frage, a text\. A row should"):
        build([{"frage": "w1", "Jane Doe": ""}])


def test_a_later_request_of_one_conversation_may_reuse_the_earlier_ones_reply(build):
    first = {"messages": said("u w1"), "output_tokens": 3}
    assert build([first, {"messages": said("u w1", "a w2 w3 w4", "u w5")}])[0]["shared_prefix_tokens"] == [4 + 3]


def test_texts_are_sent_as_their_rows_group_them_or_in_batches(build):
    rows = [{"input": ["w1", "w2 w3", "w4"]}, "w5", {"text": words(65)}, {"text": "w6"}]
    options = {"task": ModelTask.EMBED, "context_limit": 64}
    info, _ = build(rows, count=3, **options)
    assert sorted(zip(info["texts"], info["prompt_tokens"], strict=True)) == [(1, 1), (1, 1), (3, 4)]
    assert info["sizing"]["longest_request"] == 2
    assert [len(row["prompt"]) for row in build(rows, count=2, batch_size=2, **options)[1]] == [2, 2]


def test_a_reranker_reads_each_document_with_its_query(build):
    rows = [{"query": "w1 w2", "documents": ["w3", {"text": "w4 w5"}, "w6"]}]
    info, written = build(rows, task=ModelTask.RERANK, batch_size=2)
    assert (written, info["prompt_tokens"]) == ([{"prompt": ["w1 w2", "w3", "w4 w5"]}], [7])
    assert sum(info["sizing"]["rows"]["altered"].values()) == 1
