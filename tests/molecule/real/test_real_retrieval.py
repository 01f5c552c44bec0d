"""A file of conversations, an embedding model and a reranker on real vLLM."""

import json

import pytest

from tests.molecule.stored import (
    ROOT,
    assert_each_planned_run_is_sound_once,
    assert_report_shows_vllms_figures,
    runs_in,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def runs(retrieval):
    assert_each_planned_run_is_sound_once(retrieval / "real", count=3)
    return {run.record["workload"]["name"]: run for run in runs_in(retrieval / "real")}


def test_the_report_shows_vllms_figures(retrieval, runs):
    assert_report_shows_vllms_figures(retrieval, points=3)
    groups = {group["kind"]: group for group in json.loads((retrieval / "report.json").read_text())["groups"]}
    for kind, run in (("embed", runs["index"]), ("rerank", runs["rank"])):
        cost = groups[kind]["capacity"][0]["cost_per_million_input_tokens"]
        assert cost == pytest.approx(1000 / run.result["total_token_throughput"])
    evidence = runs["log"].record["evidence"]
    hit_rate = groups["serve"]["series"][0]["points"][0]["prefix_cache_hit_rate"]
    assert hit_rate == pytest.approx(100 * evidence["prefix_cache_hits"] / evidence["prefix_cache_queries"])
    assert groups["serve"]["rows"]["left_out"] == {"have a part that is not text, like an image or token ids": 1}


def test_conversations_arrive_whole_and_get_their_own_reply_lengths(runs):
    record, result = runs["log"].record, runs["log"].result
    evidence = record["evidence"]
    assert evidence["prompt_tokens"] == evidence["chat_prompt_tokens"] == record["sent"]["input_tokens"]
    assert evidence["prompt_tokens"] == result["total_input_tokens"] > 4 * 300
    learnt = evidence["generated_tokens"] - (3 + 4 + 5)
    assert (sorted(result["output_lens"]), record["sent"]["learnt"]["replies"]) == (sorted([3, 4, 5, learnt]), 1)
    assert (record["acceptance"]["requests"], record["server"]["settings"]["tool_parser"]) == (8, "hermes")
    assert 0 < evidence["prefix_cache_hits"] <= evidence["explained_cache_hits"]


@pytest.mark.parametrize(("workload", "texts", "least", "most"), [("index", 12, 200, 256), ("rank", 20, 128, 128)])
def test_the_server_counted_every_text_whole(runs, workload, texts, least, most):
    record, result = runs[workload].record, runs[workload].result
    assert record["evidence"]["requests_finished"] == result["total_input_sequences"] == texts
    assert least * texts <= record["evidence"]["prompt_tokens"] == result["total_input_tokens"] <= most * texts
    assert (record["server"]["settings"]["kv_cache_gib"], record["evidence"]["kv_cache_tokens"]) == (0, None)


def test_plan_says_that_the_model_as_published_cannot_use_the_logs_tools(lab, log_workload):
    assert "cannot use the tools" in lab.fleet("plan", "real", workloads={"log": log_workload}).finish(1).output


def test_the_embedding_model_has_the_files_that_say_how_it_pools(runs):
    assert b"Found pooling configuration" in runs["index"].files["server.log"]


def test_the_prompts_are_in_no_report_and_no_file_that_every_account_can_read(lab, retrieval):
    assert not [path for path in retrieval.glob("*.*") if b"Zebedee" in path.read_bytes()]
    holders = lab["real"].run("grep", "-rl", "Zebedee", f"{ROOT}/files", f"{ROOT}/subsets").split()
    assert [lab["real"].path(name).stat().st_mode & 0o007 for name in holders] == [0, 0, 0]


def test_the_service_account_measures_a_ceiling_that_no_real_server_exceeds(retrieval):
    records = [json.loads(path.read_text()) for path in retrieval.glob("*/runs/*/record.json")]
    ceilings = [record["ceiling"] for record in records if record["status"] != "invalid"]
    assert [ceiling["why_unknown"] for ceiling in ceilings] == [None] * 3
    assert sum("decoding" in ceiling for ceiling in ceilings) == 1
    for ceiling in ceilings:
        shares = [ceiling["prompts"]["share"]]
        if "decoding" in ceiling:
            shares.append(ceiling["decoding"]["share"])
        # Another scenario may have had the cores while the ceiling was measured.
        most = 3 if ceiling["rates"]["disturbed"] else 1.5
        assert 0 < min(shares) <= max(shares) < most, (shares, ceiling["rates"])
