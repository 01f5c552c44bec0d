import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.study.generate_variable_docs import MARKER, reference
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers, require_something_to_run
from vllm_fleet.study.variables import load_study

from tests.released.releases import CHECKOUT

ARM = {"fleet_preset": "arm-moe"}


def test_arm_preset_holds_the_recipe():
    study = load_study(ARM)
    workload = study.workloads["sharegpt"]
    assert (study.kv_cache_gib, study.restart, study.builds["default"].source) == (64, "run", "official")
    assert (workload.token_range, workload.subset_size, workload.prompts) == ((460, 580), 256, 128)
    assert (workload.concurrency, workload.output_tokens, workload.natural_stop) == ([4, 8, 16, 32], [512], True)
    assert [model.family for model in study.models.values()] == ["gemma4", "gpt-oss", "qwen3", "qwen3"]


@pytest.mark.parametrize(("preset", "limits"), [("xeon-online", (2048, 128)), ("xeon-offline", (4096, 256))])
def test_xeon_presets_hold_the_recipe(preset, limits):
    study = load_study({"fleet_preset": preset})
    assert (study.max_num_batched_tokens, study.max_num_seqs) == limits
    assert (study.dtype, study.reserved_cpus) == ("bfloat16", 1)


def test_the_example_inventory_is_valid():
    groups = yaml.safe_load((CHECKOUT / "inventory/hosts.yml").read_text())
    assert {name: load_study(group["vars"]).study for name, group in groups.items()} == {
        "arm_hosts": "arm-moe",
        "xeon_hosts": "xeon-online",
    }


def test_one_value_changes_and_models_come_and_go_without_restating_the_preset():
    changes = {
        "fleet_models": {"mine": {"id": "org/mine"}, "gemma4-bf16": None},
        "fleet_workloads": {"sharegpt": {"concurrency": 2}},
    }
    study = load_study(ARM | changes)
    assert list(study.models) == ["gpt-oss-bf16", "qwen3-bf16", "qwen3-w8a8", "mine"]
    assert (study.workloads["sharegpt"].concurrency, study.workloads["sharegpt"].prompts) == ([2], 128)


def test_text_from_the_command_line_is_read_as_its_type():
    study = load_study({"fleet_kv_cache_gib": "32", "fleet_enforce_eager": "yes", "fleet_only_models": "a, b"})
    assert (study.kv_cache_gib, study.enforce_eager, study.only_models) == (32, True, ["a", "b"])


def test_a_variant_wins_over_a_model_and_a_model_over_the_variable():
    study = load_study(
        {
            "fleet_dtype": "float16",
            "fleet_extra_env": {"A": 1},
            "fleet_max_num_seqs": 9,
            "fleet_models": {"m": {"id": "a/b", "settings": {"dtype": "float32", "extra_env": {"B": True}}}},
            "fleet_variants": {"default": {}, "half": {"dtype": "bfloat16"}},
        }
    )
    assert [(each.name, each.settings.dtype, each.settings.max_num_seqs) for each in expand_servers(study)] == [
        ("m", "float32", 9),
        ("m-half", "bfloat16", 9),
    ]
    assert expand_servers(study)[1].settings.extra_env == {"A": "1", "B": "1"}


def test_a_build_inherits_neither_the_checksum_nor_the_version_of_another_wheel():
    study = load_study(
        {
            "fleet_vllm_source": "w/vllm-0.30.0+cpu-cp38-abi3-linux_x86_64.whl",
            "fleet_vllm_sha256": "A" * 64,
            "fleet_builds": {"mine": {}, "release": {"source": "official"}},
        }
    )
    assert [(build.version, build.sha256) for build in study.builds.values()] == [
        ("0.30.0", "a" * 64),
        ("0.31.0", None),
    ]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"fleet_kv_cache_gb": 4}, r"fleet_kv_cache_gb: .*Did you mean fleet_kv_cache_gib\?"),
        ({"fleet_quantize": "w8a8"}, "fleet_quantize: this key belongs in an entry of fleet_models"),
        ({"fleet_variants": {"small": {"quantize": "w8a8"}}}, "small.quantize: .* an entry of fleet_models"),
        ({"fleet_min_score": "90%"}, "fleet_min_score: .*such as 0.9 for 90%"),
        ({"fleet_preset": "arm"}, "Did you mean arm-moe"),
        ({"fleet_models": {"m": {"id": "a/b", "revison": "x"}}}, r"fleet_models.m.revison: .*mean revision"),
        ({"fleet_models": {"m": {"id": "a/b", "settings": {"dtyp": 1}}}}, "settings.dtyp: .*mean dtype"),
        ({"fleet_models": {"m": {}}}, "fleet_models.m.id: is required"),
        ({"fleet_models": ["a/b"]}, "fleet_models: should be a map"),
        ({"fleet_models": {"../m": {"id": "a/b"}}}, "should be a name"),
        ({"fleet_kv_cache_gib": 0.5}, "fleet_kv_cache_gib: should be 'auto', or should be a valid integer"),
        ({"fleet_repeats": True}, "fleet_repeats: should be a number"),
        ({"fleet_python": 3.10}, "fleet_python: .*in quotes"),
        ({"fleet_omp_threads_bind": "3-1"}, "fleet_omp_threads_bind: .*rising range"),
        ({"fleet_extra_args": ["--dtype=half"]}, "use fleet_dtype"),
        ({"fleet_extra_args": ["--seed 1"]}, "as two items"),
        ({"fleet_extra_args": ["--host", "0.0.0.0"]}, "--host cannot be changed"),
        ({"fleet_extra_args": ["a\nExecStartPre=/bin/true"]}, "one line"),
        ({"fleet_root": "/opt/a b"}, "fleet_root: should be an absolute path"),
        ({"fleet_vllm_source": "https://example.com/vllm.whl"}, "needs its checksum"),
        ({"fleet_slo": "fast"}, "fleet_slo: "),
        ({"fleet_client_build": "x"}, "fleet_client_build: .*default"),
        ({"fleet_workloads": {"w": {}}}, "fleet_workloads.w: has no load"),
        ({"fleet_workloads": {"w": {"concurrency": [4, 4]}}}, "twice"),
        ({"fleet_workloads": {"w": {"concurrency": 256}}}, "raise prompts"),
        ({"fleet_workloads": {"w": {"burst": 2, "source": "my.json"}}}, "source does nothing for random"),
    ],
)
def test_bad_variables_are_named_with_a_remedy(variables, expected):
    with pytest.raises(FleetError, match=expected):
        load_study(variables)


@pytest.mark.parametrize(
    "variables",
    [
        {"fleet_extra_env": {"HF_TOKEN": "hunter2"}},
        {"fleet_extra_env": {"HTTPS_PROXY": "http://me:hunter2@proxy"}},
        {"fleet_extra_args": ["--api-key=hunter2"]},
        {"fleet_vllm_source": "https://me:hunter2@example.com/vllm.whl"},
        {"fleet_hf_tokn": "hunter2"},
    ],
)
def test_a_secret_in_the_wrong_place_is_refused_and_not_repeated(variables):
    with pytest.raises(FleetError) as error:
        load_study(variables)
    assert "hunter2" not in str(error.value)


def test_an_empty_study_says_what_to_set():
    with pytest.raises(FleetError, match=r"fleet_models: .*fleet_preset"):
        require_something_to_run(load_study({}))


def test_the_fingerprint_follows_what_is_measured_and_nothing_else():
    same = load_study(ARM | {"fleet_hf_token": "x", "fleet_slo": "ttft:p95<3s", "fleet_price_per_hour": 2})
    assert same.fingerprint == load_study(ARM).fingerprint != load_study(ARM | {"fleet_repeats": 2}).fingerprint


KEYS = st.sampled_from(["id", "source", "settings", "concurrency", "dataset", "x", 1])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@example({"suite": True})
@given(st.dictionaries(st.sampled_from([*Study.model_fields, "typo"]), VALUES, min_size=1, max_size=3))
def test_any_variables_give_a_study_or_an_error_that_names_one(values):
    try:
        assert isinstance(load_study({f"fleet_{name}": value for name, value in values.items()}), Study)
    except FleetError as error:
        assert "fleet_" in str(error)


def test_the_variable_reference_is_current():
    assert (CHECKOUT / "docs/variables.md").read_text().partition(MARKER)[2] == reference(), "run `make docs`"
