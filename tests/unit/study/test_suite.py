import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.study.package_pins import read_pins
from vllm_fleet.study.variables import load_study
from vllm_fleet.study.vllm_ci_suite import read_suite


def matrix(model):
    def test(name, server=None, **client):
        return {"test_name": f"serving_{name}", "server_parameters": server or {}, "client_parameters": client}

    short = {"dataset_name": "random", "random-input-len": 16, "random_output_len": 4}
    return {
        "defaults": {
            "qps_list": ["inf"],
            "max_concurrency_list": [1, 2],
            "server_environment_variables": {"VLLM_CPU_SGL_KERNEL": 1, "VLLM_CPU_KVCACHE_SPACE": 4000},
            "server_parameters": {"model": model, "dtype": "bfloat16", "block_size": 128.0, "disable_log_stats": ""},
            "client_parameters": {"backend": "vllm", "ignore-eos": "", "num_prompts": 4},
        },
        "tests": [
            test("short", **short),
            test("long", **short | {"random-input-len": 64}) | {"max_concurrency_list": [], "qps_list": [2]},
            test("float", {"dtype": "float32", "enforce_eager": ""}, **short),
            test("other", {"model": "/no/such/other"}, **short),
            test("audio", backend="openai-audio"),
            test("bursty", **short | {"burstiness": 0.5}),
        ],
    }


@pytest.fixture
def plan_suite(local_host):
    model = local_host.variables.pop("fleet_models")["tiny"]["id"]
    del local_host.variables["fleet_workloads"], local_host.variables["fleet_enforce_eager"]

    def plan(encoding="utf-8", **changes):
        path = local_host.folder / "serving-tests-mine.json"
        path.write_text(json.dumps(matrix(model), indent=1), encoding=encoding, newline="\r\n")
        return local_host.assess({"has_compiler": True}, suite=str(path), **changes)

    return plan


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_test_becomes_its_own_runs_and_nothing_more(plan_suite, encoding):
    plan = plan_suite(encoding, kv_cache_gib="auto", quality=False)["plan"]
    runs = {
        (plan["servers"][each["server"]]["settings"]["dtype"], each["workload"]["input_tokens"], *each["load"].values())
        for each in plan["points"]
    }
    shorts = {(dtype, 16, "concurrency", value, 4) for dtype in ("bfloat16", "float32") for value in (1, 2)}
    assert runs == {*shorts, ("bfloat16", 64, "rate", 2, 4)}
    assert len(plan["order"]) == 5
    assert [each["model"] for each in plan["skipped"]] == ["other"]


def test_what_is_left_out_is_named(plan_suite):
    found = plan_suite(kv_cache_gib="auto")
    warnings = " ".join(found["warnings"])
    commands = json.dumps(found["plan"]["servers"])
    for name in ("VLLM_CPU_SGL_KERNEL", "--disable-log-stats", "serving_audio", "burstiness"):
        assert name in warnings
        assert name not in commands
    assert '"--block-size=128"' in commands


def test_the_suites_values_are_checked_and_filters_apply(plan_suite):
    assert "fleet_kv_cache_gib 4000 does not fit" in plan_suite()["skipped"][0]["reasons"][0]
    plan = plan_suite(kv_cache_gib=1, only_precisions="float32", only_models="model")["plan"]
    assert [(each["settings"]["dtype"], each["settings"]["enforce_eager"]) for each in plan["servers"].values()] == [
        ("float32", True)
    ]


def suite_with(tmp_path, **server_parameters):
    path = tmp_path / "suite.json"
    path.write_text(json.dumps([{"server_parameters": {"model": "a/b", **server_parameters}}]))
    return path


@pytest.mark.parametrize(("size", "gib"), [(4294967296, 4), ("4G", 4), ("4096M", 4), (4294967296.0, 4), ("4.5g", 5)])
def test_a_kv_cache_in_bytes_becomes_gib_and_a_rounding_is_named(tmp_path, size, gib):
    path = suite_with(tmp_path, kv_cache_memory_bytes=size)
    assert load_study({"fleet_suite": str(path)}).kv_cache_gib == gib
    assert any("rounded up to 5 GiB" in warning for warning in read_suite(str(path)).warnings) == (gib == 5)


def test_a_kv_cache_that_is_no_size_is_refused(tmp_path):
    with pytest.raises(FleetError, match="--kv-cache-memory-bytes is not a size"):
        load_study({"fleet_suite": str(suite_with(tmp_path, kv_cache_memory_bytes="plenty"))})


_values = st.recursive(st.none() | st.booleans() | st.integers() | st.text(max_size=5), st.lists, max_leaves=3)
_keys = st.sampled_from(["model", "dtype", "x", "num_prompts", "dataset_name", "backend", "LD_PRELOAD"])
_parts = st.sampled_from(["server_parameters", "client_parameters", "server_environment_variables", "qps_list"])


@given(test=st.dictionaries(_parts, st.dictionaries(_keys, _values) | _values))
def test_any_matrix_is_read_or_refused_in_words(tmp_path_factory, test):
    path = tmp_path_factory.getbasetemp() / "suite.json"
    path.write_text(json.dumps({"defaults": {"server_parameters": {"model": "a/b"}}, "tests": [test]}))
    try:
        outcome = "fleet_" * len(load_study({"fleet_suite": str(path)}).models)
    except FleetError as error:
        outcome = str(error)
    assert outcome.startswith("fleet_")


_names = st.from_regex(r"[a-z][a-z0-9]{0,5}", fullmatch=True)


@given(st.dictionaries(_names, st.from_regex(r"[0-9]\.[0-9](\+cpu)?", fullmatch=True), min_size=1), st.booleans())
def test_a_package_list_reads_back_however_it_was_saved(tmp_path_factory, pins, from_windows):
    path = tmp_path_factory.getbasetemp() / "packages.txt"
    text = "# a list\n\n" + "".join(f"{name.upper()} == {version}  # why\n" for name, version in pins.items())
    path.write_text(text, **({"encoding": "utf-16", "newline": "\r\n"} if from_windows else {}))
    assert read_pins(path) == pins


@pytest.mark.parametrize(
    ("text", "expected"), [("a>=1", "line 1"), ("a==1\nA==2", "second version"), ("", "no package")]
)
def test_a_list_that_does_not_pin_is_refused(tmp_path, text, expected):
    (tmp_path / "list").write_text(text)
    with pytest.raises(FleetError, match=expected):
        read_pins(tmp_path / "list")
