"""Plans for a user's own requests, shared prefixes, embedding models, rerankers and speculation."""

import json
import math
import re
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import subset_marker
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.prompts.sample_file import read_sample
from vllm_fleet.search.capacity import CapacityGoal, CapacitySearch
from vllm_fleet.search.rounds import SearchStopped
from vllm_fleet.search.server_under_test import subjects_on
from vllm_fleet.sizing.inputs import read_model
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.study.servers import require_something_to_run, require_something_to_serve
from vllm_fleet.study.slo import parse_slo
from vllm_fleet.study.variables import load_study
from vllm_fleet.upstream.bench_arguments import middle_and_ratio
from vllm_fleet.upstream.flags import flag_value

from tests.standin.files import write_encoder

NGRAM = {"method": "ngram", "num_speculative_tokens": 3}
LOAD = {"prompts": 2, "concurrency": 1}


@pytest.fixture
def own(local_host):
    def own(rows, **keys):
        path = local_host.folder / "log.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return {"log": {"dataset": "prompts", "source": str(path), **LOAD, **keys}}

    return own


def counted(local_host, workloads, longest):
    (subset,) = local_host.plan(workloads=workloads)["subsets"]
    rows = {"read": 2, "left_out": {}, "altered": {}}
    sizing = {"form": "rendered", "longest_request": longest, "usual_prompt": 100, "rows": rows}
    return {"subsets": {str(subset_marker(subset["path"])): sizing}}


def sized_for(plan):
    """The length of the requests for which the cache is sized."""
    return int(re.search(r"requests of (\d+) tokens", plan["servers"]["tiny"]["reasons"]["kv_cache_gib"])[1])


def test_a_server_is_sized_by_an_estimate_until_the_host_has_counted(local_host, own):
    workloads = own([{"prompt": "x", "image": "cat.png"}, "word " * 1500, "short"])
    early = local_host.assess(workloads=workloads)
    assert sized_for(early["plan"]) == 2293
    assert "1 has a part that is not text, like an image or token ids, and is left out" in early["warnings"][-1]
    installed = counted(local_host, workloads, 1700)
    for assess in (local_host.assess, local_host.assess_serving):
        options = {"supervisor": "systemd"} if assess == local_host.assess_serving else {}
        plan = assess(installed=installed, workloads=workloads, **options)["plan"]
        assert sized_for(plan) == 1700


def test_only_a_counted_length_can_refuse_a_server(local_host, own):
    workloads = own(["word " * 900, "short"])
    assert local_host.assess(workloads=workloads, max_model_len=512)["skipped"] == []
    (skipped,) = local_host.assess(None, counted(local_host, workloads, 700), workloads=workloads, max_model_len=512)[
        "skipped"
    ]
    assert "Set it to 700 or more" in skipped["reasons"][0]


def test_an_estimate_does_not_refuse_a_server_for_memory(local_host, own):
    config = local_host.folder / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 10**8}))
    workloads = own(["word " * 50_000, "short too"])
    assert local_host.assess(workloads=workloads, kv_cache_gib=1)["skipped"] == []
    workloads = own([{"prompt": "short", "output_tokens": 5 * 10**6}, "short too"])
    busy = {"memory_bytes": 16 * 2**30, "memory_available_bytes": 9 * 2**30}
    assert local_host.assess(busy, workloads=workloads)["skipped"] == []


def test_a_search_is_sized_by_counted_requests_and_keeps_their_reply_lengths(local_host, own):
    config = local_host.folder / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 64}))
    study = local_host.study(workloads=own(["a", "b"]), dtype="float32")
    (subject,) = subjects_on("local", study, local_host.facts(study) | {"memory_bytes": 16 * 2**30}, None)
    asked = []

    def measure(variables):
        asked.append(variables)
        raise SearchStopped

    goal = CapacityGoal(parse_slo("ttft:p95<1s"), highest=32)
    with pytest.raises(SearchStopped):
        CapacitySearch(subject, goal, measure, lambda variables: asked.append(variables) or 4000).run()
    counted, first = asked
    assert counted["workloads"]["log"]["subset_size"] == first["workloads"]["log"]["subset_size"] == 64
    assert "output_tokens" not in first["workloads"]["log"]
    settings = first["variants"]["default"]
    assert (settings["max_model_len"], settings["kv_cache_gib"]) == ("auto", 6)


def test_an_unknown_layout_is_refused_before_anything_is_installed(local_host, own):
    (problem,) = local_host.assess(workloads=own([{"frage": "?"}]))["problems"]
    assert "log.jsonl: has a layout that we do not know: the keys of its rows are frage." in problem


def test_a_sample_of_parquet_reaches_the_host_as_a_private_file(local_host):
    source = local_host.folder / "log.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"prompt": ["one", "two"]}), source)
    workloads = {"log": {"dataset": "prompts", "source": str(source), **LOAD}}
    (upload,) = local_host.plan(workloads=workloads, cache_dir=str(local_host.folder / "cache"))["uploads"]
    sampled = {request.last_text for request in read_sample(Path(upload["src"])).requests}
    assert (sampled, upload["mode"]) == ({"one", "two"}, "0600")


@pytest.mark.parametrize(("natural_stop", "endpoint"), [(False, "/v1/completions"), (True, "/v1/chat/completions")])
def test_gpt_oss_is_not_made_to_run_past_its_end_token_on_the_chat_endpoint(local_host, natural_stop, endpoint):
    config = local_host.folder / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "gpt_oss"}))
    workloads = {"chat": {"dataset": "sharegpt", "natural_stop": natural_stop, **LOAD}}
    (point,) = local_host.plan(workloads=workloads)["points"]
    assert flag_value(point["argv"], "--endpoint") == endpoint


@given(st.integers(4, 10**6), st.integers(1, 10**6), st.integers(0, 2))
def test_vllm_draws_lengths_within_the_range_and_reaches_its_ends(least, more, special_tokens):
    middle, ratio = middle_and_ratio([least, least + more])
    real = middle - special_tokens
    low = math.floor(real * (1 - ratio)) + special_tokens
    high = math.ceil(real * (1 + ratio)) + special_tokens
    assert least <= low <= least + special_tokens
    assert least + more - 1 - special_tokens <= high <= least + more


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"batch_size": 4}, "batch_size does nothing in a workload of the kind serve"),
        ({"kind": "embed", "output_tokens": 4}, "output_tokens does nothing"),
        ({"kind": "rerank", "temperature": 0.0}, "temperature does nothing"),
        ({"kind": "rerank", "dataset": "sharegpt"}, "no queries"),
        ({"input_tokens": "400-100"}, "smaller number first"),
        ({"kind": "rerank", "input_tokens": "100-400"}, "only random prompts"),
        ({"input_tokens": "many"}, "or a range such as"),
        ({"dataset": "sharegpt", "output_tokens": "4-8"}, "only random prompts"),
        ({"kind": "throughput", "concurrency": None, "burst": 2, "input_tokens": "4-8"}, "only random prompts"),
        ({"dataset": "sharegpt", "shared_prefix_tokens": 9}, "for random prompts"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(keys, message):
    with pytest.raises(FleetError, match=message):
        load_study({"fleet_workloads": {"w": LOAD | keys}})


@pytest.fixture
def encoders(local_host):
    models = {
        "emb": {"id": str(write_encoder(local_host.folder / "emb"))},
        "rr": {"id": str(write_encoder(local_host.folder / "rr", is_reranker=True))},
    }
    local_host.variables["fleet_models"] |= models
    return models


def test_a_model_in_a_workload_of_the_wrong_kind_is_refused_with_the_right_one(local_host, encoders):
    found = local_host.assess(workloads={"w": {"kind": "rerank", **LOAD}})
    reasons = {each["model"]: each["reasons"][0] for each in found["skipped"]}
    assert "is a text generator, and the workload w needs a reranker" in reasons["tiny"]
    assert "is an embedding model" in reasons["emb"]
    assert "`kind: embed`" in reasons["emb"]
    assert list(found["plan"]["models"]) == ["rr"]
    converted = local_host.assess(
        workloads={"w": {"kind": "embed", "servers": "tiny", **LOAD}}, extra_args=["--convert=embed"]
    )
    assert converted["skipped"] == []


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, ModelTask.CLASSIFY),
        ({"architectures": ["Qwen3ForSequenceClassification"], "num_labels": 1}, ModelTask.RERANK),
        ({"architectures": ["XLMRobertaModel"], "model_type": "xlm-roberta"}, ModelTask.EMBED),
        ({"architectures": ["MistralModel"]}, ModelTask.EMBED),
        ({"architectures": ["ChatGLMModel"]}, ModelTask.GENERATE),
        ({"architectures": ["UltravoxModel"]}, None),
    ],
)
def test_a_models_task_is_read_from_its_architecture_or_left_open(config, task):
    assert ModelShape(config).task is task


def test_an_encoder_has_no_kv_cache_and_its_own_files_limit(local_host, encoders):
    def assess(tokens, **changes):
        return local_host.assess(
            workloads={"w": {"kind": "embed", "servers": "emb", "input_tokens": tokens, **LOAD}}, **changes
        )

    plan = assess(64, kv_cache_gib=4000)["plan"]
    assert (
        plan["servers"]["emb"]["settings"]["kv_cache_gib"],
        plan["servers"]["emb"]["settings"]["max_model_len"],
    ) == (0, 64)
    assert {"modules.json", "1_Pooling/config.json"} <= set(plan["models"]["emb"]["files"])
    assert "the model's context holds 64" in assess("32-65")["skipped"][0]["reasons"][0]
    assert "in one step" in assess(64, max_num_batched_tokens=32)["skipped"][0]["reasons"][0]
    assert [read_model(model["id"], None)[0].context_limit for model in encoders.values()] == [64, 512]


@pytest.mark.parametrize(("chosen", "length", "rows_limit"), [("auto", 64, 64), (128, 128, None)])
def test_an_encoders_limit_gives_way_only_to_a_set_length(local_host, encoders, own, chosen, length, rows_limit):
    workloads = own(["a", "b"], kind="embed", servers="emb")
    plan = local_host.plan(workloads=workloads, max_model_len=chosen, extra_env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": 1})
    assert plan["servers"]["emb"]["settings"]["max_model_len"] == length
    assert plan["subsets"][0]["requests"]["context_limit"] == rows_limit


def test_only_pooling_servers_may_list_the_same_cpus(local_host, encoders):
    def assess(*served):
        workloads = {kind: {"kind": kind, "servers": name, "input_tokens": 32, **LOAD} for name, kind in kinds.items()}
        serve = {name: {"port": 18000 + n} for n, name in enumerate(served)}
        return local_host.assess_serving(workloads=workloads, serve=serve, omp_threads_bind="0", supervisor="systemd")

    kinds = {"tiny": "serve", "emb": "embed", "rr": "rerank"}
    found = assess("emb", "rr")
    assert [each["kind"] for each in found["plan"]["servers"].values()] == ["embed", "rerank"]
    assert "emb and rr share cores" in found["warnings"][-1]
    with pytest.raises(FleetError, match="both list the cores"):
        assess("emb", "tiny")


def test_a_suites_embedding_tests_become_workloads(tmp_path):
    client = {"backend": "openai-embeddings", "num_prompts": 64, "ignore-eos": ""}
    tests = [
        client | {"dataset_name": "sharegpt", "random_prefix_len": 9, "random_batch_size": 2},
        client | {"dataset_name": "random", "random_batch_size": 4},
    ]
    path = tmp_path / "suite.json"
    path.write_text(json.dumps([{"server_parameters": {"model": "a/b"}, "client_parameters": each} for each in tests]))
    workloads = load_study({"fleet_suite": str(path)}).workloads.values()
    assert [(each.kind, each.dataset, each.prompts, each.batch_size) for each in workloads] == [
        ("embed", "sharegpt", 64, None),
        ("embed", "random", 16, 4),
    ]


def test_the_rag_preset_can_be_measured_and_served():
    study = load_study({"fleet_preset": "rag"})
    require_something_to_serve(study)
    assert {each.kind for each in study.workloads.values()} == {"serve", "embed", "rerank"}


def test_a_variant_turns_speculation_on_or_off_and_random_prompts_get_a_warning(local_host):
    variants = {"off": {"speculative_config": None}, "on": {}, "other": {"speculative_config": {"method": "suffix"}}}
    found = local_host.assess(speculative_config=NGRAM, variants=variants)
    given = {name: flag_value(each["argv"], "--speculative-config") for name, each in found["plan"]["servers"].items()}
    assert given == {"tiny-off": "", "tiny-on": json.dumps(NGRAM), "tiny-other": '{"method": "suffix"}'}
    assert [warning.split(":")[0] for warning in found["warnings"] if "flatters" in warning] == [
        "tiny-on",
        "tiny-other",
    ]
    with pytest.raises(FleetError, match="absolute path of a folder on the host"):
        local_host.study(speculative_config={"model": "acme/draft"})


def test_a_million_runs_are_refused(local_host):
    with pytest.raises(FleetError, match="1,000,000 runs a host, and the limit is 10,000"):
        require_something_to_run(local_host.study(repeats=10**6))


def test_slices_that_are_left_to_us_never_take_a_study_past_that_limit(local_host):
    variables = {"repeats": 40, "slices": "auto", "workloads": {"w": {"concurrency": list(range(1, 41))}}}
    require_something_to_run(local_host.study(**variables))
    assert 3200 <= len(local_host.plan(**variables)["order"]) <= 10_000
