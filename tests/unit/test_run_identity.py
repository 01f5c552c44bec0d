"""A run's identity changes with all that changes what is measured, and with nothing else."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.host.study.match_stored_runs import StoredRuns
from vllm_fleet.migrations.host_1_to_2 import complete_records, whole_revisions
from vllm_fleet.run_identity import run_identity
from vllm_fleet.study.schema import Study
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.variables import load_study, merge

from tests.released import plans

BASE = {
    "fleet_models": {"full": {"id": "acme/tiny"}},
    "fleet_workloads": {"w": {"prompts": 8, "concurrency": 2}},
    "fleet_vllm_sha256": "a" * 64,
}
BUILDS = [{}, {"fleet_vllm_image": "official"}]
FLAGS = {"long-prefill-token-threshold": "4", "block-size": "64", "seed": "7", "s3-secret-key": "made-up"}


def workload(**keys):
    return {"fleet_workloads": {"w": keys}}


# Each makes other runs than the base, and than any other of them.
CHANGES = [
    {"fleet_dtype": "float16"},
    {"fleet_kv_cache_gib": 3},
    {"fleet_max_model_len": 512},
    {"fleet_max_num_seqs": 4},
    {"fleet_max_num_batched_tokens": 4096},
    {"fleet_tensor_parallel_size": 1, "fleet_data_parallel_size": 1},
    {"fleet_reserved_cpus": 6},
    {"fleet_omp_threads_bind": "nobind"},
    {"fleet_preload": ["tcmalloc"]},
    {"fleet_enforce_eager": True},
    {"fleet_prefix_caching": False},
    {"fleet_speculative_config": {"method": "ngram", "num_speculative_tokens": 3}},
    {"fleet_extra_args": ["--enable-prefix-caching"]},
    {"fleet_extra_args": ["--middleware", "a", "--middleware", "b"]},
    {"fleet_extra_args": ["--middleware", "b", "--middleware", "a"]},
    {"fleet_extra_args": ["--middleware", "b"]},
    {"fleet_extra_args": ["--compilation-config", '{"mode": 0}']},
    {"fleet_extra_args": ["--compilation-config", '{"mode": 1}']},
    {"fleet_extra_args": ["-O1", "-O2"]},
    {"fleet_extra_args": ["-O2", "-O1"]},
    {"fleet_extra_args": ["--s3-secret-key", "one"]},
    {"fleet_extra_args": ["--s3-secret-key", "other"]},
    {"fleet_extra_env": {"A_KEY": "one"}},
    {"fleet_extra_env": {"A_KEY": "other"}},
    {"fleet_extra_env": {"OMP_WAIT_POLICY": "active"}},
    {"fleet_extra_env": {"TORCHINDUCTOR_CACHE_DIR": "/mnt/slow"}},
    {"fleet_builds": {"default": {"environment": {"KMP_BLOCKTIME": "1"}}}},
    {"fleet_builds": {"default": {"environment": {"B_KEY": "one"}}}},
    {"fleet_builds": {"default": {"environment": {"B_KEY": "other"}}}},
    {"fleet_vllm_version": "0.30.0"},
    {"fleet_python": "3.11"},
    {"fleet_restart": "repeat"},
    {"fleet_variants": {"other": {}}},
    workload(input_tokens=64),
    workload(input_tokens="64-192"),
    workload(output_tokens=64),
    workload(shared_prefix_tokens=8),
    workload(prompts=16),
    workload(concurrency=4),
    workload(concurrency=[], rate=2),
    workload(temperature=None),
    workload(top_k=5),
    workload(seed=1),
    workload(warmups=0),
    workload(dataset="sharegpt"),
    workload(dataset="sharegpt", natural_stop=True),
]


def study_with(*changes):
    variables = BASE
    for each in changes:
        variables = merge(variables, each)
    return plans.with_downloaded_logs(load_study(variables))


def run_with(*changes):
    study = study_with(*changes)
    (run,) = plans.planned_runs(study, plans.study_plan(study, paths=HostPaths(study.host_root)))
    return run


@st.composite
def spelt_flags(draw):
    words = []
    for name in draw(st.permutations(list(FLAGS))):
        flag = "--" + name.replace("-", draw(st.sampled_from("-_")))
        words += draw(st.sampled_from([[flag, FLAGS[name]], [f"{flag}={FLAGS[name]}"]]))
    return words


@settings(max_examples=10)
@given(
    build=st.sampled_from(BUILDS),
    port=st.integers(1024, 65535),
    root=st.from_regex(r"(/[a-z]{1,8}){2,3}", fullmatch=True),
    words=spelt_flags(),
    timeout=st.integers(1, 9999),
)
def test_no_port_root_timeout_or_spelling_is_part_of_it(build, port, root, words, timeout):
    plain = {"fleet_extra_args": [f"--{name}={value}" for name, value in FLAGS.items()]}
    moved = {"fleet_extra_args": words, "fleet_port": port, "fleet_root": root, "fleet_start_timeout": timeout}
    copies = {"fleet_data_parallel_size": 2}
    assert run_identity(run_with(build, copies, moved)) == run_identity(run_with(build, copies, plain))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"fleet_prefix_caching": False}, {"fleet_extra_args": ["--no-enable_prefix_caching"]}),
        ({"fleet_extra_args": ["-q", "fp8"]}, {"fleet_extra_args": ["--quantization=fp8"]}),
        (
            {"fleet_extra_args": ["--compilation-config", '{"mode":0,"backend":"eager"}']},
            {"fleet_extra_args": ['--compilation-config={"backend": "eager", "mode": 0}']},
        ),
        ({}, {"fleet_models": {"full": {"served_name": "assistant"}}}),
        (
            workload(dataset="prompts", source="https://example.com/a.txt"),
            workload(dataset="prompts", source="https://example.com/b.txt"),
        ),
    ],
    ids=json.dumps,
)
def test_two_ways_to_ask_for_one_run_give_one_identity(one, other):
    sized = {"fleet_kv_cache_gib": 4, "fleet_max_model_len": 2048}
    assert run_identity(run_with(sized, one)) == run_identity(run_with(sized, other))


def test_a_second_variant_leaves_the_runs_of_the_first():
    both = study_with({"fleet_variants": {"default": {}, "eager": {"enforce_eager": True}}})
    assert plans.identities_of(study_with()) < plans.identities_of(both)


@pytest.mark.parametrize("build", BUILDS, ids=["venv", "image"])
def test_every_change_to_what_is_measured_gives_another_identity(build):
    seen = {}
    for change in [{}, *CHANGES]:
        (identity,) = plans.identities_of(study_with(build, change))
        assert identity not in seen, f"{change} passes for {seen[identity]}"
        seen[identity] = change


@pytest.mark.parametrize(
    "change",
    [
        {"host": {"cpu": "another"}},
        {"host": {"physical_cores": 7}},
        {"host": {"features": []}},
        {"build": {"sha256": "b" * 64}},
        {"build": {"packages": {"torch": "9"}}},
        {"model": {"revision": "c" * 40}},
        {"client": {"contents_hash": "another"}},
        {"client": {"cpus": "3"}},
        {"workload": {"subset_sha256": "6" * 64}},
        {"repeat": 2},
    ],
    ids=json.dumps,
)
def test_what_only_the_host_knows_counts_too(change):
    run = run_with()
    assert run_identity(merge(run, change)) != run_identity(run)


def test_two_venvs_of_the_users_are_two_builds_whatever_they_list():
    run = merge(run_with(), {"build": {"sha256": None}})
    elsewhere = json.loads(json.dumps(run).replace(run["server"]["argv"][0].removesuffix("/bin/vllm"), "/opt/patched"))
    assert run_identity(elsewhere) != run_identity(run)


def test_a_concealed_value_is_not_in_the_record():
    run = run_with({"fleet_extra_env": {"A_KEY": "made-up"}, "fleet_extra_args": ["--s3-secret-key", "made-up"]})
    assert run["server"]["concealed_hash"]
    assert "made-up" not in json.dumps(run)


@pytest.mark.parametrize(
    "secret",
    [
        {"fleet_extra_env": {"A_KEY": "made-up"}},
        {"fleet_extra_args": ["--s3-secret-key", "made-up"]},
        {"fleet_extra_args": ["--s3-secret-key=made-up"]},
        {"fleet_variants": {"v": {"extra_args": ["--model-loader-extra-config", '{"password": "made-up"}']}}},
        {"fleet_builds": {"default": {"environment": {"B_KEY": "made-up"}}}},
    ],
    ids=json.dumps,
)
def test_a_studys_fingerprint_is_a_slow_hash_if_it_covers_a_secret(secret, monkeypatch):
    other = json.loads(json.dumps(secret).replace("made-up", "another"))
    assert study_with(secret).fingerprint != study_with(other).fingerprint
    monkeypatch.setattr("vllm_fleet.study.schema.slow_digest", lambda text, salt: "slow")
    assert study_with(secret).fingerprint == "slow"
    assert study_with().fingerprint != "slow"


def test_a_new_setting_with_a_default_changes_neither_a_record_nor_a_studys_fingerprint():
    assert create_model("Later", __base__=Settings, new=(int, 3))().as_recorded() == Settings().as_recorded()
    study = study_with()
    later = create_model("Later", __base__=Study, new=(int, 3))
    assert later.model_validate(study.model_dump(exclude_unset=True)).fingerprint == study.fingerprint


def stored(run, key, fingerprint="f"):
    return merge(run, {"key": key, "server": {"fingerprint": fingerprint}})


def test_a_planned_run_takes_the_key_of_its_record_and_its_repeats_take_the_fingerprint():
    run = run_with()
    known = StoredRuns([stored(run, "first")])
    same, next_repeat, other = map(known.key_for, [run, run | {"repeat": 2}, run_with({"fleet_max_num_seqs": 4})])
    assert (same["key"], same["fingerprint"], next_repeat["fingerprint"]) == ("first", "f", "f")
    assert "first" not in (next_repeat["key"], other["key"])
    assert other["fingerprint"] != "f"
    assert known.key_for(run_with({"fleet_restart": "repeat"}))["fingerprint"] != "f"


@pytest.mark.parametrize("restart", ["run", "repeat"])
def test_a_run_that_does_not_say_how_its_server_was_restarted_has_no_new_repeats(restart):
    """Or the runs of both ways would take its fingerprint, and be pooled."""
    unsaid = stored(run_with(), "old")
    del unsaid["server"]["restart"]
    assert StoredRuns([unsaid]).key_for(run_with({"fleet_restart": restart}))["fingerprint"] != "f"


def test_a_new_key_is_never_that_of_another_stored_run():
    run = run_with()
    key = StoredRuns([]).key_for(run)["key"]
    assert StoredRuns([stored(run | {"repeat": 2}, key)]).key_for(run)["key"] != key


def test_the_weights_of_a_run_of_format_1_are_fixed_at_the_first_launch():
    study = study_with()
    plan = plans.study_plan(study)
    plan["models"]["full"]["revision"] = f"local-{'1' * 12}-{'e' * 16}"
    (run,) = plans.planned_runs(study, plan)
    record = merge(stored(run, "old"), {"model": {"revision": f"local-{'e' * 16}"}})
    first = {"whole_revisions": whole_revisions(plan, None)}

    def is_done(plan):
        known = StoredRuns(complete_records([record], whole_revisions(plan, first), plan, {}, {}))
        return known.key_for(plans.planned_runs(study, plan)[0])["key"] == "old"

    assert is_done(plan)
    plan["models"]["full"]["revision"] = f"local-{'2' * 12}-{'e' * 16}"
    assert not is_done(plan)


def test_a_base_and_its_fine_tune_keep_their_own_runs_of_format_1():
    """That format gave both the same revision."""
    study = study_with({"fleet_models": {"small": {"id": "acme/tiny-tuned"}}})
    plan = plans.study_plan(study)
    for digit, model in zip("12", plan["models"].values(), strict=True):
        model["revision"] = f"local-{digit * 12}-{'e' * 16}"
    runs = plans.planned_runs(study, plan)
    records = [merge(stored(run, run["model"]["name"]), {"model": {"revision": f"local-{'e' * 16}"}}) for run in runs]
    known = StoredRuns(complete_records(records, whole_revisions(plan, None), plan, {}, {}))
    assert [known.key_for(run)["key"] for run in runs] == ["full", "small"]
