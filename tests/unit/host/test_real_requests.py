"""Conversations, shared prefixes, embedding models and rerankers, from the agent through to the report."""

import json

import pytest
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report
from vllm_fleet.study.slo import parse_slo

from tests.standin.files import write_encoder

LOAD = {"prompts": 4, "concurrency": 2, "warmups": 1}


def report_of(host, **question):
    out = host.folder / "report"
    write_report([host.paths.studies / "default/runs"], out, Options(**question))
    return json.loads((out / "report.json").read_text()), (out / "report.md").read_text()


def by_server(host, workload):
    return {each["server"]["name"]: each for each in host.records() if each["workload"]["name"] == workload}


def test_conversations_are_measured_whole_and_checked_against_the_servers_template(simulated_host):
    system = {"role": "system", "content": " ".join(f"w{n % 500}" for n in range(1400))}
    rows = [
        {"messages": [system, {"role": "user", "content": f"private w{n}"}], "output_tokens": 2 + n} for n in range(4)
    ]
    source = simulated_host.folder / "log.jsonl"
    source.write_text("\n".join(map(json.dumps, [{"prompt": "private", "image": "x"}, *rows])))
    variants = {
        "same": {},
        "near": {"extra_env": {"STANDIN_TEMPLATE_TOKENS": 1}},
        "other": {"extra_env": {"STANDIN_TEMPLATE_TOKENS": 200}},
    }
    simulated_host.run(
        workloads={"log": {"dataset": "prompts", "source": str(source), **LOAD}}, variants=variants, attempts=1
    )
    records = by_server(simulated_host, "log")
    same = records["tiny-same"]
    assert same["evidence"]["prompt_tokens"] == same["evidence"]["chat_prompt_tokens"] == 4 * 1407
    assert (same["server"]["settings"]["max_model_len"], same["evidence"]["prefix_cache_hits"]) == (4096, 3 * 1280)
    assert same["status"] == "valid"
    assert (records["tiny-near"]["status"], records["tiny-other"]["status"]) == ("suspect", "invalid")
    assert "chat template makes 6428 tokens of these conversations, and 5628" in records["tiny-other"]["reasons"][0]

    report, text = report_of(simulated_host)
    assert report["groups"][0]["lengths"]["output"] == {"least": 2, "median": 4, "p95": 5, "most": 5}
    assert "of the 5 rows read, 1 has a part" in text.partition("## Terms")[0]
    assert "68.2%" in text
    written = [*(simulated_host.folder / "report").rglob("*.*"), *simulated_host.paths.studies.rglob("*.*")]
    assert [path for path in written if b"private" in path.read_bytes()] == []
    assert [path.stat().st_mode & 0o007 for path in simulated_host.paths.subsets.glob("*.jsonl")] == [0]


def test_a_shared_prefix_explains_its_own_cache_hits_and_no_more(simulated_host):
    workload = {
        "shared_prefix_tokens": 256,
        "input_tokens": "10-50",
        "output_tokens": "2-6",
        **LOAD,
        "concurrency": [1, 2],
    }
    variants = {"salted": {}, "warm": {"extra_env": {"STANDIN_IGNORE_SALT": 1}}}
    simulated_host.run(workloads={"w": workload}, variants=variants, restart="repeat", attempts=1)
    found = [(each["evidence"]["prefix_cache_hits"], each["status"] == "invalid") for each in simulated_host.records()]
    assert found == [(768, False), (768, False), (768, False), (1024, True)]
    assert "the first 256 of them shared" in report_of(simulated_host)[1]


def test_pooling_models_are_judged_priced_and_checked(simulated_host):
    models = {
        "emb": {"id": str(write_encoder(simulated_host.folder / "emb"))},
        "rr": {"id": str(write_encoder(simulated_host.folder / "rr", is_reranker=True))},
    }
    texts = {"input_tokens": 32, "batch_size": 3, **LOAD}
    workloads = {
        "index": {"kind": "embed", "servers": "emb", **texts},
        "rank": {"kind": "rerank", "servers": "rr", **texts},
    }
    faults = {"good": {}, "broken": {"STANDIN_DAMAGE": 1}, "cuts": {"STANDIN_CUT_AT": 24}}
    variants = {name: {"extra_env": env} for name, env in faults.items()}
    simulated_host.run(
        models=models, workloads=workloads, variants=variants, restart="repeat", quality=True, attempts=1
    )
    for model, workload in (("emb", "index"), ("rr", "rank")):
        records = by_server(simulated_host, workload)
        assert (
            records[f"{model}-good"]["status"] != "invalid",
            records[f"{model}-good"]["evidence"]["requests_finished"],
        ) == (True, 12)
        assert records[f"{model}-cuts"]["reasons"][0] == "Texts were cut short: the server read 288 of 384 tokens."

    slo = parse_slo("ttft:p95<1ms,e2el:p95<20s")
    report, text = report_of(simulated_host, baseline="variant=good", prices={"local": 3.6}, slo=slo)
    for group in report["groups"]:
        assert group["comparisons"][0]["quality"]["verdict"] in ("fail", "the baseline fails")
        capacity = group["capacity"][0]
        assert capacity["cost_per_million_input_tokens"] == pytest.approx(1000 / capacity["input_throughput"])
        assert capacity["cost_per_million_output_tokens"] is None
    assert "per million input tokens" in text
    assert "output tokens" not in text


def test_an_embedding_server_that_hangs_is_noticed(simulated_host):
    simulated_host.run(
        models={"emb": {"id": str(write_encoder(simulated_host.folder / "emb"))}},
        workloads={"index": {"kind": "embed", "input_tokens": 32, **LOAD}},
        extra_env={"STANDIN_HANG_AFTER": 3},
        attempts=1,
    )
    (record,) = simulated_host.records()
    assert "The server hung" in record["reasons"][0]
