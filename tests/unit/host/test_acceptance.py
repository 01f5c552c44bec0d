"""A server is measured, ranked and passed only if it copes with the requests in its log."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.contract.request_log import unproven_calls
from vllm_fleet.host.acceptance import send_examples
from vllm_fleet.host.acceptance.faults import call_fault, format_fault, is_all_thought
from vllm_fleet.host.acceptance.server_words import without_users_text
from vllm_fleet.host.in_build.check_schema import broken_rule
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report
from vllm_fleet.upstream.replies import Call, Reply, read_reply
from vllm_fleet.upstream.requests import as_whole

from tests.standin.files import write_encoder, write_model
from tests.unit.request_log.logs import FORMAT, TOOL, logged, support_rows, user, workload_of


@pytest.fixture
def host(simulated_host):
    write_model(simulated_host.folder / "model", with_tools=True)
    simulated_host.variables["fleet_workloads"] = workload_of(simulated_host.folder, support_rows())
    return simulated_host


def report_after(controller, **changes):
    remote = controller.remote(**changes)
    controller.run(remote)
    write_report([remote.study_folder], remote.study_folder, Options())
    report = json.loads((remote.study_folder / "report.json").read_text())
    assert not [path for path in remote.study_folder.glob("*.*") if b"Zebedee" in path.read_bytes()]
    return report, (remote.study_folder / "report.md").read_text()


def test_a_sound_server_is_asked_once_and_its_report_has_the_traffic(host, controller):
    report, text = report_after(controller, repeats=2)
    first, second = host.records()
    assert (first["status"], second["status"]) == ("valid", "valid")
    assert first["acceptance"] == second["acceptance"]
    assert [first["acceptance"][key] for key in ("requests", "calls_expected", "calls_parsed")] == [18, 6, 6]
    assert report["groups"][0]["traffic"]["names"] == {"support-bot": 16}
    assert "16 over 15.0 minutes" in text


@pytest.mark.parametrize(
    ("settings", "words", "remedy"),
    [
        ({"tool_parser": "mistral"}, "no parsed tool call: the call is left in its text", "fleet_tool_parser"),
        ({"extra_args": ["--tool-call-parser", "hermes"]}, "requires --enable-auto-tool-choice", "fleet_tool_parser"),
        ({"extra_env": {"STANDIN_BREAK_SCHEMAS": 1}}, "breaks the schema's rule `required`", "response_format"),
    ],
)
def test_a_server_that_does_not_cope_is_stopped_at_once_with_its_words(host, settings, words, remedy):
    status = host.run(repeats=3, **settings)
    (record,) = host.records()
    assert (record["status"], words in record["reasons"][0]) == ("invalid", True)
    assert remedy in status["failed"][0]["remedy"]
    assert host.machine.client_runs == 0


@pytest.mark.parametrize(("max_tokens", "is_accepted"), [(4, False), (None, True)])
def test_a_call_that_the_requests_own_cap_cuts_off_fails_and_one_that_we_cut_off_is_unproven(
    host, monkeypatch, max_tokens, is_accepted
):
    monkeypatch.setattr(send_examples, "read_reply", lambda text: Reply("<tool_call>{", finish_reason="length"))
    forced = {"tools": [TOOL], "tool_choice": "required", "max_tokens": max_tokens}
    host.run(workloads=workload_of(host.folder, [logged([user(f"w{n}")], **forced) for n in range(4)]))
    (record,) = host.records()
    if is_accepted:
        assert "made no tool call" in unproven_calls(record["acceptance"])
    else:
        assert "ran to the request's max_tokens" in record["reasons"][0]


def test_one_chance_failure_is_not_held_against_a_server(host):
    host.run(extra_env={"STANDIN_FAIL_EVERY": 15})
    assert "acceptance" in host.records()[0]


def test_a_users_template_that_drops_the_tools_is_found_out_by_the_server(host):
    write_model(host.folder / "model")
    host.run(extra_args=["--chat-template", "{{ messages }}"], tool_parser="hermes")
    assert "does not show the model the tools" in host.records()[0]["reasons"][0]


def test_a_fast_server_that_does_not_cope_cannot_win_and_keeps_no_other_from_winning(host, controller):
    variants = {
        "broken": {"extra_env": {"STANDIN_BREAK_CALLS": 1, "STANDIN_TOKEN_MS": 1}},
        "fast": {"extra_env": {"STANDIN_TOKEN_MS": 10}},
        "slow": {"extra_env": {"STANDIN_TOKEN_MS": 40}},
    }
    report, text = report_after(controller, variants=variants, repeats=3)
    fastest = report["groups"][0]["fastest"]
    assert (fastest["decided"], fastest["server"]) == (True, "fast")
    assert "tiny-broken on local cannot take your requests" in text.partition("![")[0]
    assert "the call is left in its text" in text.partition("![")[0]


@pytest.mark.parametrize(("broken", "verdict"), [(["new"], "regressed"), (["old", "new"], "not_comparable")])
def test_an_upgrade_that_breaks_tool_calls_has_regressed(host, controller, broken, verdict):
    builds = {name: {"venv": str(host.folder / "venv")} for name in ("old", "new")}
    for name in broken:
        builds[name]["environment"] = {"STANDIN_BREAK_CALLS": 1}
    report, _ = report_after(controller, builds=builds, repeats=2)
    (upgrade,) = report["upgrades"]
    assert upgrade["verdict"] == verdict
    assert "has no parsed tool" in " ".join(upgrade["reasons"])


def test_a_cap_is_no_length_and_all_servers_get_the_lengths_that_one_stopped_at(host, controller):
    rows = [{"messages": [user(f"Zebedee w{number}")], "max_tokens": 1024} for number in range(4)]
    variants = {"one": {}, "two": {"max_num_seqs": 4}}
    report, text = report_after(controller, workloads=workload_of(host.folder, rows), variants=variants)
    one, two = (record["requests"]["output_lens"] for record in host.records())
    assert one == two
    assert 1 < len(set(one)) <= 4 < min(one) <= max(one) < 64
    assert [record["status"] for record in host.records()] == ["valid"] * 2
    assert report["groups"][0]["traffic"]["reply_sources"] == {"learnt": 4}
    assert "ran to their cap" not in text
    assert [path.stat().st_mode & 0o077 for path in host.paths.subsets.glob("*.jsonl")] == [0]


def test_a_server_that_refuses_a_row_once_still_gives_its_length(host):
    rows = [{"messages": [user(f"w{number}")], "max_tokens": 99} for number in range(4)]
    host.run(workloads=workload_of(host.folder, rows), extra_env={"STANDIN_FAIL_EVERY": 7}, attempts=1)
    assert host.records()[0]["sent"]["learnt"]["replies"] == 4


def test_replies_that_all_run_to_their_cap_are_pointed_out(host, controller):
    rows = [{"messages": [user(f"w{number}")], "max_tokens": 4} for number in range(4)]
    assert "4 of the 4 replies" in report_after(controller, workloads=workload_of(host.folder, rows))[1]


def test_an_embedding_server_answers_to_its_logs_name(host):
    rows = [{"model": "text-embedding-3-small", "input": f"w{number}"} for number in range(4)]
    models = {"emb": {"id": str(write_encoder(host.folder / "emb"))}}
    host.run(models=models, workloads=workload_of(host.folder, rows, kind="embed"))
    (record,) = host.records()
    assert (record["status"], record["acceptance"]["requests"]) == ("valid", 2)


@pytest.mark.parametrize(
    ("choice", "reply", "fault"),
    [
        ("auto", Reply(calls={0: Call("track", '{"n": 1}')}), None),
        ("auto", Reply("I cannot use track for that."), None),
        ("auto", Reply(calls={0: Call("track", '{"n": ')}), "not a JSON object"),
        ("auto", Reply('[{"name": "track", "arguments": {}}]'), "left in its text"),
        ("auto", Reply("[track(n=1)]"), "left in its text"),
        ("auto", Reply("<|tool_call|>x"), "left in its text"),
        ("auto", Reply(""), "it is empty"),
        ("required", Reply("No."), "demands one"),
        ("none", Reply("<tool_call>"), None),
    ],
)
def test_a_call_is_judged_by_whether_a_client_could_use_it(choice, reply, fault):
    body = {"tools": [TOOL], "tool_choice": choice}
    found = call_fault(body, reply)
    assert found is None if fault is None else fault in found


@pytest.mark.parametrize(
    ("text", "is_whole", "fault"),
    [
        ('{"urgent": true}', True, None),
        ('{"urgent": 1}', True, "it breaks the schema's rule `type`"),
        ('```json\n{"urgent": true}\n```', True, "it does not parse"),
        ('{"urg', False, None),
        ('{"urg', True, "it does not parse"),
        ("Well, I think", False, "it does not begin as JSON"),
    ],
)
def test_json_is_held_to_its_schema(text, is_whole, fault):
    assert format_fault({"response_format": FORMAT}, Reply(text), is_whole, broken_rule) == fault


def test_a_reply_that_is_all_reasoning_is_one_only_if_it_ended():
    assert [is_all_thought(Reply(reasoning="Hm.", finish_reason=why)) for why in ("stop", "length")] == [True, False]


@given(st.integers(0, 600))
def test_a_stream_that_breaks_off_at_any_byte_is_read_as_far_as_it_goes(kept):
    pieces = [
        {"index": 0, "function": function} for function in ({"name": "f"}, {"arguments": "{"}, {"arguments": "}"})
    ]
    events = [{"delta": {"tool_calls": [piece]}} for piece in pieces] + [{"delta": {}, "finish_reason": "tool_calls"}]
    stream = "".join(f"data: {json.dumps({'choices': [event]})}\n\n" for event in events)
    reply = read_reply(stream[:kept])
    if kept >= len(stream.rstrip()):
        assert (reply.calls, reply.is_cut_short) == ({0: Call("f", "{}")}, False)
    else:
        assert reply is None or reply.is_cut_short


def test_a_whole_reply_keeps_its_cap_unless_that_would_take_too_long():
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    assert as_whole(streamed | {"max_completion_tokens": 9}, 512) == {"stream": False, "max_completion_tokens": 9}
    assert as_whole({"max_tokens": 9000}, 512) == as_whole({}, 512) == {"stream": False, "max_tokens": 512}


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Grammar error: Invalid type: Zebedee", "Grammar error: Invalid type: …"),
        ("bad turn: 'my card is lost\\nplease help' here", "bad turn: '…' here"),
        (
            "1 error: [{'msg': 'Field required', 'input': {'content': 'anything'}}]",
            "1 error: [{'msg': 'Field required', …",
        ),
        ("no such customer: alice, 4111", "no such customer: …"),
        (
            "The model `bot` does not exist, and the tool is lost.",
            "The model `bot` does not exist, and the tool is lost.",
        ),
    ],
)
def test_a_servers_words_lose_what_they_quote_of_the_request(message, shown):
    messages = [user("I am Zebedee and my card is lost\nplease help with 4111"), {"role": "tool", "content": "alice"}]
    body = {"model": "bot", "messages": messages}
    assert without_users_text(json.dumps({"error": {"message": message}}), body) == shown
