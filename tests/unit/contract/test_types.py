"""Where JSON comes back from a file, a module or pydantic, mypy takes its type on trust. These hold it to the truth."""

import json
import subprocess
import sys
from typing import get_type_hints

import pytest
from typeguard import CollectionCheckStrategy, check_type
from vllm_fleet.common.files import write_json
from vllm_fleet.contract import facts, formats, plan, progress, prompt_subsets
from vllm_fleet.contract import run_record as record
from vllm_fleet.contract.host_secrets import HostSecrets
from vllm_fleet.control.provision.secrets import secrets_for_host
from vllm_fleet.host.inspect import installed as installed_info
from vllm_fleet.host.serve.staged_and_last_good import proven_servers, store_proven
from vllm_fleet.migrations import migrate
from vllm_fleet.results.measurement import Load, MeasuredHost
from vllm_fleet.results.native import study_file as stored_models
from vllm_fleet.study.settings import Settings
from vllm_fleet.upstream.flags import SWITCH_SETTINGS, VALUED_SETTINGS

from tests.released import plans
from tests.released.releases import CHECKOUT, FIXTURES, RELEASES, each_release, read_json

CASES = plans.cases_of(RELEASES[-1])


def assert_is(value, declared):
    check_type(json.loads(json.dumps(value)), declared, collection_check_strategy=CollectionCheckStrategy.ALL_ITEMS)


def test_the_modules_answer_as_declared(local_host):
    local_host.variables["fleet_models"]["gone"] = {"id": "/no/such/model"}
    assert_is(local_host.facts(local_host.study()), facts.HostFacts)
    assert_is(installed_info.read_installed(local_host.paths), facts.Installed)


@pytest.mark.parametrize("name", CASES["studies"])
def test_a_studys_plan_and_secrets_are_as_declared(name):
    study = plans.study_of(CASES, CASES["studies"][name]["variables"])
    assert_is(plans.study_plan(study), plan.StudyPlan)
    assert_is(secrets_for_host(study, None), HostSecrets)


@pytest.mark.parametrize("name", CASES["served"])
def test_a_serving_plan_is_as_declared(name):
    assert_is(plans.serving_plan(plans.study_of(CASES, CASES["served"][name])), plan.ServingPlan)


@pytest.mark.parametrize(
    ("pattern", "declared"),
    [
        ("record.json", record.Record),
        ("in-flight.json", record.OpenRecord),
        ("study.json", progress.StudySummary),
        ("progress.json", progress.ProgressNote),
        ("*.info", prompt_subsets.SubsetInfo),
        ("build.json", facts.Proof),
    ],
)
def test_released_files_are_as_declared(pattern, declared):
    paths = list(FIXTURES.rglob(pattern))
    assert paths
    for path in paths:
        document = read_json(path)
        assert_is(migrate(document["format"], document, path) if "format" in document else document, declared)


@each_release
@pytest.mark.parametrize(
    ("name", "kind", "declared"),
    [
        ("state/active.json", formats.ACTIVE_STUDY_FORMAT, progress.ActiveStudy),
        ("studies/default/plan.json", formats.LAUNCHED_PLAN_FORMAT, plan.LaunchedPlan),
    ],
)
def test_a_released_hosts_state_is_as_declared_once_migrated(release, name, kind, declared):
    path = release / "host/root" / name
    assert_is(migrate(kind, read_json(path), path), declared)


def test_a_served_server_of_the_first_release_opens_and_is_stored_again_whole(local_host):
    paths = local_host.paths
    files = {"unit": "vllm-fleet-serving-a.service", "unit_text": "u", "env_file": "/a.env", "env_text": "e"}
    server = {"key": "k", "container": None, "url": "http://127.0.0.1:8000", "model": "a", "needs_chat": True}
    write_json(paths.proven, [{**files, **server, "on_network": False, "timeout": 9}])
    (opened,) = proven_servers(paths)
    assert (opened.unit_text, opened.env_text, opened.key, opened.kind) == ("u", "e", "k", "serve")
    store_proven(paths, [opened], [opened])
    assert proven_servers(paths) == [opened]


@pytest.mark.parametrize(
    ("reader", "writer"),
    [
        (stored_models.HostStudy, progress.StudySummary),
        (stored_models.Planned, progress.PlannedRun),
        (stored_models.Skipped, plan.SkippedServer),
    ],
)
def test_the_reader_asks_only_for_keys_that_are_written(reader, writer):
    """Or a misspelt one would quietly get its default."""
    assert reader.model_fields.keys() <= get_type_hints(writer).keys()


def test_hosts_and_loads_are_read_whole():
    assert get_type_hints(MeasuredHost).keys() == get_type_hints(record.HostRecord).keys()
    assert get_type_hints(Load).keys() >= get_type_hints(record.LoadPoint).keys() - {"replay"}  # A Run has that.


def test_every_server_setting_is_recorded_and_every_flag_has_its_setting():
    assert Settings.model_fields.keys() == get_type_hints(record.ServerSettings).keys()
    assert {*VALUED_SETTINGS, *SWITCH_SETTINGS} <= Settings.model_fields.keys()


def test_mypy_refuses_a_misspelt_key_also_in_a_get(tmp_path):
    lookups = ['evidence["workres"]', 'evidence.get("workres")', 'evidence.get("workers")']
    lines = [
        "from vllm_fleet.contract.run_evidence import Evidence",
        "evidence: Evidence",
        *map("print({})".format, lookups),
    ]
    (tmp_path / "slip.py").write_text("\n".join(lines))
    argv = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", tmp_path / "slip.py"]
    output = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True).stdout
    refused = [line.split(":")[1] for line in output.splitlines() if 'has no key "workres"' in line]
    assert (refused, "Found 2 errors" in output) == (["3", "4"], True), output
