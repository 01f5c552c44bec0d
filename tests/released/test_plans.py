"""What today's plans mean for a systemd host that a release has measured on, or serves from."""

import json
import re

import pytest
from vllm_fleet.contract.formats import RUN_FORMAT
from vllm_fleet.control.provision.secrets import secrets_for_host
from vllm_fleet.host.study.match_stored_runs import StoredRuns
from vllm_fleet.migrations import migrate
from vllm_fleet.migrations.host_1_to_2 import complete_records
from vllm_fleet.run_identity import hash_concealed
from vllm_fleet.study.variables import merge

from tests.released.plans import cases_of, planned_runs, served_files, study_of, study_plan
from tests.released.releases import RELEASES, each_release, read_json


def each(section):
    cases = [(release, name) for release in RELEASES for name in cases_of(release)[section]]
    return pytest.mark.parametrize(("release", "name"), cases, ids=[f"{path.name}-{name}" for path, name in cases])


@pytest.fixture(autouse=True)
def no_key_from_the_environment(monkeypatch):
    monkeypatch.delenv("FLEET_API_KEY", raising=False)


def with_released_sizes(variables):
    """The changelog's step for keeping runs and units: set the context and the cache that the release chose."""
    return variables | {
        "fleet_max_model_len": 1280,
        "fleet_kv_cache_gib": 1 if "fleet_max_num_seqs" in variables else 5,
    }


def released_and_planned_keys(release, name, changes, packages=()):
    """The keys of the runs that the release began, and those that a launch would give to today's plan."""
    path = release / "begun.jsonl"
    stored = [json.loads(line) for line in path.read_text().splitlines()]
    records = [migrate(RUN_FORMAT, record, path) for record in stored if record["study"] == name]
    assert records
    for record in records:
        if record["client"]["argv"]:  # The agent adds such words once the run has begun.
            record["client"]["argv"] += ["--result-filename", "result.json"]
    cases = cases_of(release)
    study = study_of(cases, merge(with_released_sizes(cases["studies"][name]["variables"]), changes))
    plan = study_plan(study)
    plan["builds"][plan["client_build"]]["installed"]["packages"].update(packages)
    secrets = secrets_for_host(study, None)["servers"]
    completed = complete_records(records, {}, plan, secrets, hash_concealed(plan, secrets))
    known = StoredRuns(completed)
    planned = [known.key_for(run) for run in planned_runs(study, plan)]
    measured = [record for record in records if record["workload"]["kind"] != "quality"]  # That check is a new one.
    released = {(record["key"], record["server"]["fingerprint"]) for record in measured}
    return released, {(each["key"], each["fingerprint"]) for each in planned}


@each("studies")
def test_no_released_run_is_measured_again(release, name):
    released, planned = released_and_planned_keys(release, name, {})
    assert released <= planned


@each_release
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("image", {"fleet_port": 8123}),
        ("plain", {"fleet_variants": {"default": {}, "eager": {"enforce_eager": True}}}),
        ("every-setting", {"fleet_extra_args": ["--block-size", "64", "--seed=-1", "--trust_remote_code"]}),
        ("plain", {"fleet_workloads": {"own": {"source": "https://example.com/moved.txt"}}}),
    ],
    ids=["port", "server's name", "spelling", "dataset's URL"],
)
def test_a_released_run_is_found_after_a_change_that_measures_nothing_else(release, name, changes):
    released, planned = released_and_planned_keys(release, name, changes)
    assert released <= planned


@each_release
@pytest.mark.parametrize(
    ("name", "changes", "packages"),
    [
        ("plain", {"fleet_restart": "repeat"}, {}),
        ("every-setting", {"fleet_restart": "run"}, {}),
        ("by-url", {}, {"aiohttp": "9"}),
    ],
)
def test_a_released_run_does_not_stand_for_one_with_another_restart_or_client(release, name, changes, packages):
    """Its record names neither."""
    released, planned = released_and_planned_keys(release, name, changes, packages)
    assert released.isdisjoint(planned)


@each_release
def test_a_released_run_with_secrets_does_not_stand_for_another_variant_with_its_settings(release):
    renamed = {"fleet_variants": {"other": {}}}
    released, planned = released_and_planned_keys(release, "secrets", renamed)
    assert released.isdisjoint(planned)


@each_release
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("plain", {"fleet_max_model_len": "auto", "fleet_kv_cache_gib": "auto"}),
        ("secrets", {"fleet_extra_env": {"S3_ACCESS_KEY": "another"}}),
        ("secrets", {"fleet_extra_args": ["--model-loader-extra-config", '{"s3_secret_access_key": "another"}']}),
    ],
    ids=["the whole context", "a concealed variable", "a concealed argument"],
)
def test_a_released_run_does_not_stand_for_one_with_other_settings(release, name, changes):
    released, planned = released_and_planned_keys(release, name, changes)
    assert {part for pair in released for part in pair}.isdisjoint(part for pair in planned for part in pair)


@each("served")
def test_an_upgrade_of_vllm_fleet_changes_a_served_unit_only_as_the_changelog_says(release, name):
    cases = cases_of(release)
    today = json.dumps(served_files(study_of(cases, with_released_sizes(cases["served"][name]))))
    # A server outside a container gets a /dev/shm of its own.
    today = re.sub(r"#[^#]*\\nTemporaryFileSystem=/dev/shm:mode=1777\\n", "", today)
    if release.name == "6f42509":
        # Podman's limit on tasks is lifted, and a server without a key gets the gate that shows a drain.
        today = today.replace(" --pids-limit=-1", "")
        if "ShowDrain" in today:
            today = re.sub(r' --middleware vllm_fleet.gate.ShowDrain|PYTHONPATH=\\"[^"]*agent.pyz\\"\\n', "", today)
    assert json.loads(today) == read_json(release / "plans.json")["served"][name]
