"""The quality check, from the plan through the agent to the report."""

import csv
import json

import pytest
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_report

from tests.standin.files import write_encoder, write_model

SHORT = {"prompts": 4, "concurrency": 2, "warmups": 0}


def report_of(host, **options):
    out = host.folder / "report"
    write_report([host.paths.studies / "default/runs"], out, Options(**options))
    return json.loads((out / "report.json").read_text())


def qualities(report):
    return {series["variant"]: series["quality"] for series in report["groups"][0]["series"]}


def knobs(**values):
    return {"extra_env": {f"STANDIN_{name.upper()}": value for name, value in values.items()}}


def own_rows(host, rows, **keys):
    (host.folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"w": {"dataset": "prompts", "source": str(host.folder / "log.jsonl"), **SHORT, **keys}}


def test_damage_fails_on_whichever_path_it_lies(simulated_host):
    variants = {
        "default": {},
        "wide": {"dtype": "float32"},
        "everywhere": knobs(damage=1),
        "decoding": knobs(break_decoding=1),
        "beyond-128": knobs(break_beyond=128),
        "beyond-1500": knobs(break_beyond=1500),
    }
    workloads = {"w": {"input_tokens": 2000, "output_tokens": 4, **SHORT}}
    assert simulated_host.run(variants=variants, workloads=workloads, restart="repeat")["state"] == "done"
    report = report_of(simulated_host)
    found = qualities(report)
    assert sorted(found.pop(name)["state"] for name in ("default", "wide")) == ["passed", "reference"]
    assert {each["state"] for each in found.values()} == {"failed"}
    assert "decoding" in found["decoding"]["why"] and "perplexity" not in found["decoding"]["why"]
    assert found["beyond-1500"]["why"].startswith("the KL divergence at the full context")
    assert found["beyond-1500"]["gap"]["context_tokens"] == 2004
    assert sorted(report["groups"][0]["fastest"]["not_ranked"]) == sorted(found)


def test_the_side_that_cannot_look_back_is_the_broken_one_even_if_it_is_the_default(simulated_host):
    workloads = {"w": {"input_tokens": 2000, "output_tokens": 4, **SHORT}}
    simulated_host.run(variants={"default": knobs(break_beyond=1500), "mended": {}}, workloads=workloads, quality=True)
    states = {name: each["state"] for name, each in qualities(report_of(simulated_host)).items()}
    assert states == {"default": "failed", "mended": "reference"}


def test_a_study_that_is_run_again_with_other_labels_has_their_score(simulated_host):
    for expected, score in (("word300", 0), ("word3", 1)):
        rows = [{"prompt": f"w{n}", "expected": expected} for n in range(8)]
        simulated_host.run(workloads=own_rows(simulated_host, rows))
        assert qualities(report_of(simulated_host))["default"]["score"]["value"] == score
    assert len(simulated_host.records()) == 3


def test_a_lone_server_fails_if_it_decodes_otherwise_than_it_reads(simulated_host):
    simulated_host.run(quality=True, **knobs(break_decoding=1))
    report = report_of(simulated_host)
    assert qualities(report)["default"]["state"] == "failed"
    assert report["summary"].startswith("No recommendation: no server can win")


@pytest.mark.parametrize(
    ("variants", "others", "is_checked"),
    [
        ({"a": {}, "b": {"max_num_seqs": 8}}, {}, False),
        ({"a": {}, "b": {"dtype": "float32"}}, {}, True),
        ({"a": {}, "b": {"extra_args": ["--kv_cache_dtype=fp8"]}}, {}, True),
        ({"a": {}, "b": {"extra_args": ["--kv-cache-dtype", "auto"]}}, {}, False),
        ({"a": {}, "b": {"dtype": "float32"}}, {"quality": False}, False),
        ({"a": {}}, {"quality": True}, True),
    ],
)
def test_it_is_on_where_answers_may_differ(local_host, variants, others, is_checked):
    kinds = {point["workload"]["kind"] for point in local_host.plan(variants=variants, **others)["points"]}
    assert ("quality" in kinds) == is_checked


def test_it_is_on_for_two_builds_and_for_a_filtered_family_but_not_for_two_families(local_host):
    def checked(**changes):
        return [point["server"] for point in local_host.plan(**changes)["points"] if "text" in point]

    build = local_host.variables["fleet_builds"]["default"]
    assert checked(builds={"old": build, "new": build}) == ["tiny-old", "tiny-new"]
    model = local_host.variables["fleet_models"]["tiny"]
    assert checked(models={"a": model, "b": model}) == []
    assert checked(models={"a": model, "b": model | {"family": "a"}}) == []
    assert checked(models={"a": model, "b": model | {"family": "a", "precision": "w8a8"}}, only_models="b") == ["b"]


def test_rows_are_scored_in_pairs_and_replies_reach_only_a_private_file(simulated_host):
    rows = [{"prompt": f"=Zebedee asks w{n}", "expected": "word3" if n % 4 else "word300"} for n in range(200)]
    variants = {"default": {}, "same": {"max_num_seqs": 8}, "worse": knobs(change_every=4)}
    simulated_host.run(workloads=own_rows(simulated_host, rows), variants=variants, restart="repeat")
    report = report_of(simulated_host)
    found = qualities(report)
    assert (found["default"]["score"]["value"], found["default"]["score"]["rows"]) == (0.75, 200)
    assert 0.68 < found["default"]["score"]["low"] < 0.69
    assert (found["same"]["state"], found["same"]["gap"]["replies_changed"]) == ("passed", 0)
    assert found["same"]["gap"]["own_tokens"] > 0
    worse = found["worse"]
    assert worse["state"] == "failed"
    assert worse["gap"]["score_change"]["value"] == pytest.approx(worse["score"]["value"] - 0.75)

    out = simulated_host.folder / "report"
    holders = [path for path in out.rglob("*.*") if b"Zebedee" in path.read_bytes() or b"word3" in path.read_bytes()]
    assert [(path.name, path.stat().st_mode & 0o077) for path in holders] == [("changed-replies.csv", 0)]
    changed = list(csv.DictReader(holders[0].read_text().splitlines()))
    assert len(changed) == worse["gap"]["replies_changed"] > 30
    assert (changed[0]["was"], changed[0]["is"], changed[0]["reply"].strip()) == ("right", "wrong", "something else")
    assert changed[0]["question"].startswith("'=Zebedee")
    assert "Right replies" in (out / "report.md").read_text()


@pytest.mark.parametrize(("keys", "score", "greedy"), [({}, 0.75, 1), ({"temperature": 0}, 1, None)])
def test_the_score_is_that_of_the_rows_as_they_stand_and_servers_are_compared_greedily(
    simulated_host, keys, score, greedy
):
    rows = [
        {"prompt": f"w{n}", "expected": "word3", "max_tokens": 8, "completion_tokens": 5, **keys} for n in range(20)
    ]
    variants = {"default": {}, "unlucky": knobs(unlucky_every=4)}
    simulated_host.run(workloads=own_rows(simulated_host, rows), variants=variants, restart="repeat")
    found = qualities(report_of(simulated_host))["unlucky"]
    assert (found["score"]["value"], found["score"]["greedy"]) == (score, greedy)
    assert found["gap"]["replies_changed"] == 0
    result = next(simulated_host.paths.studies.glob("default/runs/*quality*/result.json"))
    served = json.loads(result.read_text())["replies"][-1]["served"]
    assert (served["tokens"], served["logged_tokens"]) == (8, 5)


def test_a_schema_and_a_logged_call_say_what_is_right(simulated_host):
    write_model(simulated_host.folder / "model", with_tools=True)
    tool = {"type": "function", "function": {"name": "find", "parameters": {"properties": {"id": {"type": "string"}}}}}
    schema = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"properties": {"n": {"type": "integer"}}}}}

    def asked(number, **keys):
        return {"messages": [{"role": "user", "content": f"w{number}"}], "max_tokens": 32, **keys}

    def with_call(number, arguments):
        call = {"function": {"name": "find", "arguments": json.dumps(arguments)}}
        return {"body": asked(number, tools=[tool]), "response": {"choices": [{"message": {"tool_calls": [call]}}]}}

    rows = [with_call(1, {"id": "W1"}), with_call(2, {"id": "w2"}), asked(3, response_format=schema), asked(4)]
    simulated_host.run(workloads=own_rows(simulated_host, rows), quality=True)
    score = qualities(report_of(simulated_host))["default"]["score"]
    assert (score["value"], score["rows"]) == (pytest.approx(2 / 3), 3)


def test_an_upgrade_says_how_many_replies_changed(simulated_host):
    build = simulated_host.variables["fleet_builds"]["default"]
    builds = {"old": build, "new": build | {"environment": {"STANDIN_CHANGE_EVERY": 1}}}
    workloads = own_rows(simulated_host, [f"w{n} w1" for n in range(40)])
    simulated_host.run(builds=builds, workloads=workloads)
    report_of(simulated_host)
    assert (
        "16 of 16 replies to your requests changed" in (simulated_host.folder / "report/report.md").read_text()[:2500]
    )


@pytest.mark.parametrize(("kind", "row"), [("embed", {"input": "text"}), ("rerank", {"documents": ["one", "other"]})])
def test_embedders_and_rerankers_read_the_users_texts_too(simulated_host, kind, row):
    model = {"id": str(write_encoder(simulated_host.folder / kind, is_reranker=kind == "rerank"))}
    rows = [row | {"query" if kind == "rerank" else "input": f"subject{n} here"} for n in range(6)]
    simulated_host.run(models={"m": model}, workloads=own_rows(simulated_host, rows, kind=kind), quality=True)
    (result,) = simulated_host.paths.studies.glob("default/runs/*quality*/result.json")
    assert len(json.loads(result.read_text())["own"]) == 6
    assert "subject" not in result.read_text()


def test_a_least_score_needs_rows_that_can_be_scored(local_host):
    assert "Give rows an `expected`" in local_host.assess(min_score=0.9)["problems"][0]
    assert (
        local_host.assess(min_score=0.9, workloads=own_rows(local_host, [{"prompt": "w1", "expected": 0}] * 4))[
            "problems"
        ]
        == []
    )
