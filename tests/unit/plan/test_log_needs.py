"""A server's names, parsers and context follow from its log and its model."""

import functools
import gzip
import json
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from vllm_fleet.control.preflight.plan_host import read_and_assess
from vllm_fleet.plan import request_logs
from vllm_fleet.plan.log_needs import shows_tools
from vllm_fleet.upstream.flags import find_flag
from vllm_fleet.upstream.parsers import reasoning_parsers, tool_parsers

from tests.standin.files import write_model
from tests.unit.request_log.logs import logged, support_rows, user, workload_of

THINKS = "{% if add_generation_prompt %}<think>{% endif %}"


@pytest.fixture
def host(local_host):
    write_model(local_host.folder / "model", with_tools=True)
    local_host.variables["fleet_workloads"] = workload_of(local_host.folder, support_rows())
    return local_host


def with_template(host, template):
    (host.folder / "model/chat_template.jinja").write_text(template)


def values_of(assessment, flag):
    found = find_flag(assessment["plan"]["servers"]["tiny"]["argv"], flag)
    return found and list(found.values)


def test_a_measured_and_a_served_server_get_the_logs_name_and_the_models_parser(host):
    for assessment in (host.assess(), host.assess_serving(supervisor="systemd")):
        assert values_of(assessment, "--served-model-name") == [str(host.folder / "model"), "support-bot"]
        assert values_of(assessment, "--tool-call-parser") == ["hermes"]
        assert values_of(assessment, "--enable-auto-tool-choice") == []
        assert "Zebedee" not in json.dumps(assessment)


def test_what_the_user_sets_wins(host):
    models = {"tiny": {"id": str(host.folder / "model"), "served_name": "mine"}}
    found = host.assess(models=models, tool_parser="mistral")
    assert (values_of(found, "--served-model-name"), values_of(found, "--tool-call-parser")) == (["mine"], ["mistral"])
    assert "answers only to mine, and the log's clients ask for support-bot" in found["warnings"][0]
    by_flag = host.assess(extra_args=["--tool-call-parser=xlam"])["plan"]["servers"]["tiny"]["argv"]
    assert "hermes" not in by_flag


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ messages }} no tools here", "cannot use the tools that 8 of the log's 16 requests have"),
        ("{{ tools }}", "we do not know in which form"),
    ],
)
def test_a_model_that_cannot_take_the_tools_is_not_downloaded_measured_or_served(host, template, reason):
    with_template(host, template)
    found = host.assess()
    assert reason in found["skipped"][0]["reasons"][0]
    assert (found["plan"]["models"], found["logs"]["log"]["with_tools"]) == ({}, 8)
    assert reason in " ".join(host.assess_serving(supervisor="systemd")["problems"])


def test_the_build_is_asked_for_its_parsers(host):
    with_template(host, "{{ tools }}<tool_call><function=")
    (question,) = (each for each in host.assess()["missing"]["questions"] if each["topic"] == "parsers")

    def with_parsers(*names):
        parsers = {"tool_parser": list(names), "reasoning_parser": []}
        answer = {"verdict": "accepted", "words": "", "lacks": [], "is_lasting": True, "parsers": parsers}
        return host.assess(installed={"answers": {question["key"]: answer}})

    assert values_of(with_parsers("hermes", "qwen3_xml"), "--tool-call-parser") == ["qwen3_xml"]
    reason = with_parsers("hermes", "xlam")["skipped"][0]["reasons"][0]
    assert "has no tool parser qwen3_coder" in reason
    assert "fleet_tool_parser to one of hermes, xlam" in reason


@pytest.mark.parametrize(
    ("rows", "setting", "parser"),
    [
        ([logged([user("q")])], "auto", ["deepseek_r1"]),
        ([logged([user("q")])], "none", None),
        ([logged([user("q")], {"content": "<think>Hm.</think> Yes."})], "auto", None),
        (["a plain prompt"], "auto", None),
    ],
)
def test_reasoning_is_kept_apart_unless_clients_get_it_in_the_reply(host, rows, setting, parser):
    with_template(host, THINKS)
    found = host.assess(workloads=workload_of(host.folder, rows), reasoning_parser=setting)
    assert (values_of(found, "--reasoning-parser"), values_of(found, "--tool-call-parser")) == (parser, None)


@pytest.mark.parametrize(
    ("template", "tools", "reasoning"),
    [
        ("<tool_call>{% if add_generation_prompt and enable_thinking is false %}<think>", "hermes", "qwen3"),
        ("<tool_call>{{ content.split('<think>') }}{% if add_generation_prompt %}assistant", "hermes", None),
        ("<|start_of_role|> <|tool_call|>", "granite", None),
        ("<tool_call><arg_key><think>", "glm47", "glm45"),
        ("<|start_header_id|>ipython", "llama3_json", None),
        ("<|start_header_id|>ipython <tool_call>", "hermes", None),
    ],
)
def test_a_templates_marks_choose_the_parsers(template, tools, reasoning):
    assert (tool_parsers("any", template)[0], next(iter(reasoning_parsers(template)), None)) == (tools, reasoning)


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("{%- if tools %}{% generation %}", True),
        ("You have no tools. {# tools #}", False),
        ("{{ message.tools }}{{ message['tools'] }}", False),
    ],
)
def test_a_template_shows_tools_only_if_it_reads_them(template, shown):
    assert shows_tools(template) is shown


def test_a_context_that_refuses_over_a_hundredth_of_the_log_bars_the_model(host):
    def assess(too_long, **keys):
        rows = [logged([user(f"q{n}")], max_tokens=5000 if n < too_long else 64) for n in range(200)]
        return host.assess(workloads=workload_of(host.folder, rows, **keys))

    assert "need a context of 5002 tokens or more, and it has 4096" in assess(3)["skipped"][0]["reasons"][0]
    (reason,) = assess(3, prompt_tokens="1-100")["skipped"][0]["reasons"]
    assert "fewer max_tokens than 5000" in reason
    assert "fleet_max_model_len" not in reason
    long_prompts = [logged([user("word " * 12_000)]), logged([user("q")])]
    assert "prompt_tokens" in host.assess(workloads=workload_of(host.folder, long_prompts))["skipped"][0]["reasons"][0]
    assert host.assess(workloads=workload_of(host.folder, long_prompts, prompt_tokens="1-100"))["skipped"] == []
    stray = assess(2)
    assert (stray["skipped"], "may refuse the log's longest request" in stray["warnings"][0]) == ([], True)


def test_the_context_grows_past_a_defaults_share_of_memory_for_the_log(host):
    config = host.folder / "model/config.json"
    larger = {"max_position_embeddings": 10**6, "num_hidden_layers": 64}
    config.write_text(json.dumps(json.loads(config.read_text()) | larger))

    def context(max_tokens):
        workloads = workload_of(host.folder, [logged([user("q")], max_tokens=max_tokens)])
        memory = {"memory_bytes": 24 * 2**30, "memory_available_bytes": 24 * 2**30}
        return int(values_of(host.assess(memory, workloads=workloads, dtype="float32"), "--max-model-len")[0])

    by_default = context(64)
    assert context(by_default + 500) > by_default + 500


def test_a_host_gets_a_private_sample_and_not_the_log(host):
    rows = [row | {"email": "jo@example.com"} for row in support_rows(300)]
    uploads = host.plan(workloads=workload_of(host.folder, rows))["uploads"]
    sent = "".join(Path(upload["src"]).read_text() for upload in uploads)
    assert ({upload["mode"] for upload in uploads}, "jo@" in sent, sent.count("Zebedee") < 40) == (
        {"0600"},
        False,
        True,
    )
    cached = [path for path in (host.folder / "cache").rglob("*") if path.is_file() and b"Zebedee" in path.read_bytes()]
    assert [path.stat().st_mode & 0o077 for path in cached] == [0, 0, 0]


def test_a_log_is_read_again_only_when_its_reader_has_changed(host, monkeypatch):
    reader = shutil.copytree(request_logs._READER, host.folder / "reader")
    monkeypatch.setattr(request_logs, "_READER", reader)

    def readings():
        host.assess()
        return len(list((host.folder / "cache/logs").glob("*/summary.json")))

    assert (readings(), readings()) == (1, 1)
    (reader / "sampling.py").write_text("# Of another release.")
    assert readings() == 2


def test_serving_without_the_log_is_refused(host):
    (host.folder / "log.jsonl").unlink()
    assert "fleet_workloads.log.source" in " ".join(host.assess_serving(supervisor="systemd")["problems"])


def test_the_controller_reads_a_log_at_a_url(host, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (host.folder / "log.jsonl.gz").write_bytes(gzip.compress((host.folder / "log.jsonl").read_bytes()))
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=host.folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        source = f"http://127.0.0.1:{server.server_port}/log.jsonl.gz?signature=a-made-up-signature"
        remote = host.remote(workloads={"log": host.variables["fleet_workloads"]["log"] | {"source": source}})
        try:
            found = read_and_assess(remote, "provision")
        finally:
            server.shutdown()
    assert (found["logs"]["log"]["requests"], found["plan"]["downloads"]) == (16, {})
    assert "made-up-signature" not in json.dumps(found)
