"""What the faults in storm.py cost."""

import json

import pytest

from tests.molecule.faults.storm import RUNS, STUDY
from tests.molecule.stored import assert_each_planned_run_is_sound_once, runs_in, runs_on


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("alpha", "reboot", "the host rebooted"),
        ("beta", "worker killed", "died"),
        ("beta", "server killed", "killed (signal 9)"),
        ("beta", "server hung", "The server hung"),
        ("beta", "disk full", "The disk was full"),
    ],
)
def test_a_fault_costs_one_attempt_and_its_cause_is_recorded(lab, storm, name, fault, cause):
    before, runs = storm.before[fault], runs_in(lab.results / STUDY / name)
    assert runs[: len(before)] == before
    struck, retry = runs[len(before) :][:2]
    assert struck.record["status"] == "invalid"
    assert cause in struck.reasons
    assert retry.sound
    assert (retry.record["key"], retry.record["attempt"]) == (struck.record["key"], 2)


def test_a_cut_link_costs_nothing(lab, storm):
    before, runs = storm.before["link cut"], runs_in(lab.results / STUDY / "alpha")
    assert runs[: len(before)] == before
    assert {run.sound for run in runs[len(before) :]} == {True}


@pytest.mark.parametrize(("name", "faults"), [("alpha", 1), ("beta", 4)])
def test_no_finished_run_is_lost_changed_or_repeated(lab, storm, name, faults):
    folder = lab.results / STUDY / name
    assert_each_planned_run_is_sound_once(folder, RUNS)
    assert runs_in(folder) == runs_on(lab[name], STUDY)
    assert len(runs_in(folder)) == RUNS + faults


def test_only_the_dead_host_fails_and_the_report_says_so(lab, storm):
    assert storm.command.process.returncode == 2
    recap = storm.command.stdout.rpartition("PLAY RECAP")[2].splitlines()
    assert [line.split()[0] for line in recap if "failed=1" in line] == ["dead"]
    report = json.loads((lab.results / STUDY / "report.json").read_text())
    (problem,) = report["problems"]
    assert "dead" in str(problem)
    assert "could not be reached" in str(problem)
    (group,) = report["groups"]
    repeats = {series["host"]: [point["repeats"] for point in series["points"]] for series in group["series"]}
    assert repeats == {"alpha": [RUNS], "beta": [RUNS]}
