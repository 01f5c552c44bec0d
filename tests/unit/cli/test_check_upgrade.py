"""check-upgrade through the playbooks, against stand-ins whose speed is known."""

import json

import pytest
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.contract.invalid_run_reasons import Code

pytestmark = [pytest.mark.host, pytest.mark.usefixtures("exact_times")]


def with_candidate(local_host, **environment):
    venv = str(local_host.folder / "venv")
    local_host.variables["fleet_slices"] = 2
    local_host.variables["fleet_builds"] = {
        "default": {"venv": venv, "environment": {"STANDIN_TOKEN_MS": 10}},
        "next": {"venv": venv, "environment": {"STANDIN_TOKEN_MS": 10} | environment},
    }


def test_a_slower_candidate_is_caught_in_turns_and_the_report_agrees(fleet, local_host):
    with_candidate(local_host, STANDIN_TOKEN_MS=30)
    first = fleet("check-upgrade", "--to", "next", "--json")
    assert first.returncode == 1, first.stderr
    verdict = json.loads(first.stdout)
    assert (verdict["verdict"], verdict["not_judged"]) == ("regressed", [])
    assert verdict["repeats"] <= 6
    assert any("passes the quality check" in note for note in verdict["notes"])

    report = json.loads((local_host.folder / "results/default-to-next/report.json").read_text())
    (upgrade,) = report["upgrades"]
    assert (upgrade["verdict"], upgrade["ratios"]) == ("regressed", verdict["ratios"])
    assert report["summary"].startswith("Verdict: regressed")
    made = sorted((run["started"], run["source"], run["build"]) for run in report["runs"] if run["kind"] == "serve")
    assert [build for *_, build in made[:4]] == ["current", "candidate", "candidate", "current"]

    folder = local_host.folder / "results/default-to-next"
    (folder / "report.json").unlink()
    anew = json.loads(CliRunner().invoke(app, ["report", str(folder), "--out", str(folder), "--json"]).stdout)
    assert (anew["gate"], anew["upgrades"]) == (report["gate"], report["upgrades"])

    again = fleet("check-upgrade", "--to", "next", "--markdown")
    assert (again.returncode, "runs finished" in again.stderr) == (1, False)
    assert again.stdout.startswith("## Upgrade check: regressed\n")

    for path in local_host.folder.rglob("*candidate_w_*_r1s1_*/record.json"):
        suspect = {"status": "suspect", "reason_codes": [Code.OTHER.reason(sentence="A busy host.")]}
        path.write_text(json.dumps(json.loads(path.read_text()) | suspect))
        path.with_name("checksums.json").unlink()  # Or the edit would count as damage.
    notes = json.loads(fleet("check-upgrade", "--to", "next", "--redo", "suspect", "--json").stdout)["notes"]
    assert any(note.endswith("A busy host.; it was suspect, and was measured again") for note in notes)


@pytest.mark.slow
def test_a_candidate_that_does_not_start_ends_the_check_and_is_tried_again_once_mended(fleet, local_host):
    with_candidate(local_host, IS_NEXT=1)
    program = local_host.folder / "venv/bin/vllm"
    whole = program.read_text()
    dies = "import os, sys\nsys.exit(1) if sys.argv[1] == 'serve' and 'IS_NEXT' in os.environ else main()"
    program.write_text(whole.replace("main()", dies))
    command = ("check-upgrade", "--to", "next", "--max-repeats", "2", "--json")
    broken = fleet(*command)
    assert broken.returncode == 4, broken.stderr
    assert "the candidate has no usable serving run" in json.loads(broken.stdout)["not_judged"]

    program.write_text(whole)
    mended = json.loads(fleet(*command).stdout)
    assert mended["ratios"]
    assert mended["verdict"] != "pass"
