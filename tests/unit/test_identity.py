"""What counts as the same measurement, for a run, a study, a search and a set of served servers."""

import json
import os
import shutil

import pytest
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import write_json
from vllm_fleet.common.local_model_revision import sampled_revision
from vllm_fleet.contract.serving_hashes import content_mark, serving_fingerprint
from vllm_fleet.control.provision.secrets import secrets_for_host
from vllm_fleet.host.inspect import weight_hashes as weights
from vllm_fleet.host.serve import rollout as swap
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.plan.for_serving import complete_serving
from vllm_fleet.plan.for_study import assess_study
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.search.rounds import RoundPlan, Rounds
from vllm_fleet.search.server_under_test import subjects_on

from tests.fixtures.results import record, save_run
from tests.released import plans
from tests.released.releases import RELEASES
from tests.unit.local_host import NOTHING_INSTALLED

CASES = plans.cases_of(RELEASES[0])
KEY = "a-made-up-key-0123456789"


def keys_with(**variables):
    return plans.identities_of(plans.study_of(CASES, variables))


@pytest.mark.parametrize(
    ("variable", "choices"), [("fleet_only_models", ["full", "small"]), ("fleet_only_precisions", ["bf16", "w8a8"])]
)
def test_a_filter_changes_no_key(variable, choices):
    one, other = (keys_with(**{variable: choice}) for choice in choices)
    assert one.isdisjoint(other)
    assert one | other == keys_with()


def test_of_a_model_that_only_picks_the_prompts_only_the_tokenizer_is_downloaded():
    study = plans.study_of(CASES, {"fleet_only_models": "small"})
    first = assess_study("host", study, plans.FACTS, NOTHING_INSTALLED, plans.PATHS)
    assert [(model["name"], model["whole"], model["files"]) for model in first["missing"]["models"]] == [
        ("small", True, ["model.safetensors", "tokenizer.json"]),
        ("full", False, ["tokenizer.json"]),
    ]
    built = NOTHING_INSTALLED | {"present": [f"{subset['path']}.info" for subset in first["plan"]["subsets"]]}
    again = assess_study("host", study, plans.FACTS, built, plans.PATHS)
    assert [model["name"] for model in again["missing"]["models"]] == ["small"]


def test_a_finished_study_repeats_nothing_on_another_port_or_in_other_words(simulated_host):
    host = simulated_host
    assert host.run(extra_args=["--block_size", "64"])["state"] == "done"
    (first,) = host.records()
    assert host.run(extra_args=["--block-size=64"], port=host.variables["fleet_port"] + 1)["state"] == "done"
    assert host.records() == [first]
    host.run(extra_args=["--block-size=32"])
    assert len({each["key"] for each in host.records()}) == 2


def test_an_edit_of_a_file_that_a_flag_names_makes_new_runs_and_its_undoing_makes_none(simulated_host, tmp_path):
    template = tmp_path / "chat.jinja"
    fingerprints = []
    for text in ("one", "one", "other", "one"):
        template.write_text(text)
        simulated_host.run(extra_args=[f"--chat-template={template}"])
        fingerprints.append([record["server"]["fingerprint"] for record in simulated_host.records()])
    first, second = fingerprints[-1]
    assert fingerprints == [[first], [first], [first, second], [first, second]]
    assert first != second


def test_an_edited_chat_template_makes_another_subset_search_and_served_server(local_host, tmp_path):
    template = tmp_path / "chat.jinja"
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("w1\nw2\n")
    flags = {"extra_args": ["--chat-template", str(template)]}
    own = {"w": {"dataset": "prompts", "source": str(prompts), "prompts": 2, "concurrency": 1}}

    def names_with(text):
        template.write_text(text)
        (subset,) = local_host.plan(workloads=own, **flags)["subsets"]
        serving = local_host.assess_serving(**flags)["plan"]
        mark = content_mark(complete_serving(serving, expected_proofs(serving["builds"])), "tiny")
        return {subset["path"], subject_of(local_host, **flags).fingerprint, mark}

    assert names_with("one") == names_with("one")
    assert names_with("one").isdisjoint(names_with("other"))


def test_runs_are_kept_when_the_model_that_picked_their_prompts_is_gone(simulated_host):
    """The subset then has another name, and the same content."""
    shutil.copytree(simulated_host.folder / "model", simulated_host.folder / "first")
    models = {name: {"id": str(simulated_host.folder / name), "family": "f"} for name in ("first", "model")}
    chat = {
        "dataset": "sharegpt",
        "source": str(simulated_host.folder / "sharegpt.json"),
        "burst": 2,
        "output_tokens": 2,
    }
    simulated_host.variables |= {
        "fleet_models": models,
        "fleet_workloads": {"w": chat},
        "fleet_only_models": "model",
        "fleet_quality": False,
    }
    assert simulated_host.run()["state"] == "done"
    shutil.rmtree(simulated_host.folder / "first")
    assert simulated_host.run()["state"] == "done"
    assert len(list(simulated_host.paths.subsets.glob("*.info"))) == 2
    (only,) = simulated_host.records()
    summary = simulated_host.agent("export", study="default", have=[], stamp=None, seconds=0)["summary"]
    assert [planned["key"] for planned in summary["planned"]] == [only["key"]]


def subject_of(local_host, **changes):
    study = local_host.study(**changes)
    return subjects_on("here", study, local_host.facts(study), None)[0]


@pytest.mark.parametrize("variable", ["workloads", "packages"])
def test_an_edited_file_makes_another_study_and_another_search(local_host, variable):
    path = local_host.folder / "input.txt"
    values = {"workloads": {"w": {"dataset": "prompts", "source": str(path), "burst": 1}}, "packages": str(path)}
    seen = []
    for content in ("a==1", "a==2", "a==1"):
        path.write_text(content)
        subject = subject_of(local_host, **{variable: values[variable]})
        seen.append((subject.fingerprint, subject.study.fingerprint))
    assert seen[0] == seen[2]
    assert set(seen[0]).isdisjoint(seen[1])


def test_to_give_own_requests_the_default_length_of_reply_makes_another_study():
    own = {"dataset": "prompts", "source": "https://example.com/p.jsonl", "burst": 1}
    studies = [plans.study_of(CASES, {"fleet_workloads": {"w": own | more}}) for more in ({}, {"output_tokens": 128})]
    assert studies[0].fingerprint != studies[1].fingerprint


def test_a_filter_makes_no_other_search(local_host):
    assert subject_of(local_host).fingerprint == subject_of(local_host, only_models="tiny").fingerprint


def test_a_round_is_replayed_only_while_the_users_venv_holds_the_same_packages(local_host):
    launches = []

    def launch(variables):
        labels = {"build_facts": {"packages": {"vllm": "0.31.0+cpu"}}}
        save_run(local_host.folder / "search", **labels)
        launches.append(variables)
        return RoundPlan([record(**labels)["key"]], [])

    def launches_after_a_round():
        subject = subject_of(local_host)
        Rounds(local_host.folder / "search/a", subject.fingerprint, launch)({"repeats": 1})
        return len(launches)

    assert [launches_after_a_round(), launches_after_a_round()] == [1, 1]
    (local_host.site_packages / "torch-9.0.dist-info").mkdir()
    assert launches_after_a_round() == 2


@pytest.mark.parametrize(
    "other",
    [
        {"fleet_listen": "0.0.0.0"},
        {"fleet_serve": {"small": None}},
        {"fleet_serve": {"full": {"port": 8001}}},
        {"fleet_api_key": f"{KEY}-new"},
        {"fleet_extra_env": {"A_KEY": "another"}},
    ],
    ids=json.dumps,
)
def test_a_controller_never_starts_what_another_one_staged(local_host, other):
    def staged(changes):
        ours = {"fleet_serve": {"full": None}, "fleet_api_key": KEY, "fleet_extra_env": {"A_KEY": "ours"}}
        study = plans.study_of(CASES, ours | changes)
        return plans.serving_plan(study), secrets_for_host(study, study.key)

    paths = local_host.paths
    paths.state.mkdir(parents=True)
    for path, content in zip((paths.serving_plan, paths.secrets), staged(other), strict=True):
        write_json(path, content)
    with pytest.raises(FleetError, match="Another controller has provisioned the host since"):
        swap.serve(Machine(paths), {"fingerprint": serving_fingerprint(*staged({}))})


def test_a_change_in_the_middle_of_local_weights_is_a_new_revision_and_no_file_is_read_twice(local_host, monkeypatch):
    file = local_host.folder / "model/model.safetensors"
    ends = bytes(2**20)

    def revision():
        return local_host.plan()["models"]["tiny"]["revision"]

    file.write_bytes(ends + b"base" + ends)
    base = revision()
    write_json(local_host.paths.plan, local_host.plan())
    with monkeypatch.context() as patch:
        patch.setattr(weights, "file_sha256", lambda path: pytest.fail(f"{path} was read again"))
        assert revision() == base

    before = file.stat()
    file.write_bytes(ends + b"tune" + ends)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert revision() != base
    assert sampled_revision(revision()) == sampled_revision(base)
    file.write_bytes(ends + b"base" + ends)
    assert revision() == base
