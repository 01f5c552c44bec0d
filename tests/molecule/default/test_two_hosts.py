"""After check mode and two runs of site.yml on a group of two hosts."""

import json

import pytest

from tests.molecule.stored import (
    ROOT,
    assert_each_planned_run_is_sound_once,
    assert_report_shows_vllms_figures,
    runs_in,
    runs_on,
)

HOSTS = ["fast", "slow"]


@pytest.fixture
def study(lab):
    return lab.results / "pair"


@pytest.mark.parametrize("name", HOSTS)
def test_each_run_was_made_once_on_a_fresh_server_and_collected_unchanged(lab, study, name):
    assert_each_planned_run_is_sound_once(study / name, count=8)
    runs = runs_in(study / name)
    assert runs == runs_on(lab[name], "pair")
    assert len({run.record["launch"] for run in runs}) == 1
    assert len({run.record["server"]["start_id"] for run in runs}) == len(runs) == 8
    assert [run.record["evidence"]["prefix_cache_hits"] for run in runs] == [0] * 8


def test_both_hosts_measured_the_same_prompts(study):
    chats = [run for name in HOSTS for run in runs_in(study / name) if run.record["workload"]["name"] == "chat"]
    assert len({run.record["workload"]["subset_sha256"] for run in chats}) == 1
    template = 3
    for repeat in (1, 2):  # Each has its own stretch of the sample.
        (lengths,) = {tuple(run.result["input_lens"]) for run in chats if run.record["repeat"] == repeat}
        assert all(200 <= length - template <= 400 for length in lengths)


def test_the_report_shows_vllms_figures(study):
    assert_report_shows_vllms_figures(study, points=8)


def test_the_report_compares_the_hosts_and_names_the_faster(study):
    report = json.loads((study / "report.json").read_text())
    assert report["missing"] == report["problems"] == []
    (chat,) = (group for group in report["groups"] if "chat" in group["title"])
    assert chat["fastest"]["server"] == "fast"
    (lead,) = chat["fastest"]["ahead_of"]
    assert lead["server"] == "slow"
    assert lead["ratio"] > 1.5
    assert "Host against host" in (study / "report.md").read_text()


def test_the_bare_host_got_its_packages(lab):
    assert "/usr/bin/g++" in lab.changes_since_boot("fast")


@pytest.mark.parametrize("name", HOSTS)
def test_nothing_is_left_running(lab, name):
    assert [argv for _, argv in lab[name].processes().values() if ROOT in argv] == []
    assert lab[name].run("systemctl", "--failed", "--no-legend") == ""


def test_the_host_outside_the_limit_is_untouched(lab, study):
    def logins(name):
        return lab[name].journal("--unit=ssh").count("Accepted publickey")

    assert logins("fast") > 0
    assert logins("bystander") == 0
    assert lab.changes_since_boot("bystander") == []
    assert [folder.name for folder in lab.results.iterdir()] == ["pair"]
    assert not (study / "bystander").exists()
