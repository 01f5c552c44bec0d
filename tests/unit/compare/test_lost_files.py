"""No file of an upgrade check can be lost or damaged so that `compare` or `report` passes what the check did not."""

import hashlib
import json
import random
import shutil
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.cli.search.measure_upgrade import UpgradeCheck
from vllm_fleet.compare.verdict.judge import compare_sides
from vllm_fleet.compare.verdict.sides import select_side
from vllm_fleet.report.saved_tolerance import save_tolerance, saved_thresholds
from vllm_fleet.results.load import load_results
from vllm_fleet.results.selection import Term

from tests.fixtures.results import save, save_run

STUDY = "nightly-to-0.32.0"
DIED = {"failure": {"cause": "The server died.", "server_down": True}, "status": "invalid"}
EVEN = (100, 100.2, 99.8, 100.1)


def save_check(root, current=EVEN, candidate=EVEN, *, tolerance=5, version="0.32.0", crash=False, other_host=None):
    """A check that ended, with the files that every release has written. The speeds are those of its repeats."""
    folder = root / STUDY
    planned = []
    for build, speeds in (("current", current), ("candidate", candidate)):
        facts = {"version": version if build == "candidate" else "0.31.0"}
        for repeat, speed in enumerate(speeds, 1):
            labels = {"study": STUDY, "launch": "abc", "build": build, "build_facts": facts, "repeat": repeat}
            attempt = 1
            if crash and (build, repeat) == ("candidate", 2):
                (save_run(folder, **labels, **DIED) / "result.json").unlink()
                attempt = 2
            record = json.loads((save_run(folder, speed, attempt=attempt, **labels) / "record.json").read_text())
            planned.append({"key": record["key"], "server": build, "workload": "chat", "load": record["load"]})
    for run in folder.glob("a/runs/*"):
        checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in run.iterdir()}
        save(run / "checksums.json", checksums)
    summary = {"format": "vllm-fleet-study", "format_version": 1, "study": STUDY}
    save(folder / "a/study.json", summary | {"host": {"name": "a"}, "planned": planned})
    if other_host:
        save(folder / "b/study.json", summary | {"host": {"name": "b"}, "problems": [other_host]})
    gate = {"tolerance": tolerance, "alpha": 0.004}
    save(folder / "report.json", {"format": "vllm-fleet-report", "baseline": "build=current", "gate": gate})
    return folder


def scaled(factor, speeds=EVEN):
    return [speed * factor for speed in speeds]


NOISY = (100, 101.5, 98.5, 100)
CHECKS = {
    "would pass at a single look": {"candidate": NOISY, "tolerance": 3.5},
    "one slow repeat": {"candidate": (100, 100.2, 99.8, 80)},
    "one fast repeat of the baseline": {"current": (100, 100.2, 99.8, 125)},
    "a crash": {"crash": True},
    "a host that failed": {"other_host": "It was unreachable."},
    "a strict tolerance": {"candidate": scaled(0.97), "tolerance": 1},
}


def verdict_on(folder):
    results = load_results([folder])
    old, new = (select_side(results, [Term("build", build)]) for build in ("current", "candidate"))
    return compare_sides(old, new, saved_thresholds(results.runs)).verdict


def fleet(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    return done.exit_code, json.loads(done.stdout)


def reported(folder):
    _, report = fleet("report", folder, "--out", folder)
    (upgrade,) = report["upgrades"]
    return upgrade


def damaged_versions(content, chance):
    """None stands for no file at all."""
    place = chance.randrange(len(content))
    flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
    return [None, content[: chance.randrange(len(content))], b"{}", flipped]


@pytest.mark.parametrize("name", CHECKS)
def test_no_file_that_is_lost_or_damaged_makes_a_check_pass(tmp_path, name):
    folder = save_check(tmp_path, **CHECKS[name])
    assert verdict_on(folder) != "pass"
    chance = random.Random(name)
    for path in sorted(folder.rglob("*.json")):
        whole = path.read_bytes()
        for content in damaged_versions(whole, chance):
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content)
            assert verdict_on(folder) != "pass", (path, content)
        path.write_bytes(whole)
    for run in sorted(folder.glob("a/runs/*")):
        run.rename(tmp_path / "aside")
        assert verdict_on(folder) != "pass", run
        (tmp_path / "aside").rename(run)


def test_a_lost_result_is_noticed_in_runs_without_checksums_and_is_no_crash(tmp_path):
    folder = save_check(tmp_path, **CHECKS["one fast repeat of the baseline"])
    for path in folder.rglob("checksums.json"):
        path.unlink()
    for path in sorted(folder.rglob("result.json")):
        path.rename(tmp_path / "aside")
        code, answer = fleet("compare", f"{folder}:current", f"{folder}:candidate")
        assert (code, "crashed" in str(answer["reasons"])) == (3, False)
        assert "Collect it from the host again" in answer["not_judged"][0]
        (tmp_path / "aside").rename(path)


def test_a_figure_that_was_changed_is_noticed(tmp_path):
    folder = save_check(tmp_path, **CHECKS["one slow repeat"])
    results = sorted(folder.rglob("result.json"), key=lambda path: json.loads(path.read_text())["output_throughput"])
    shutil.copy(results[1], results[0])
    code, answer = fleet("compare", f"{folder}:current", f"{folder}:candidate")
    assert (code, f"{results[0].parent} is damaged" in answer["not_judged"][0]) == (3, True)


def test_a_pass_needs_none_of_the_files_that_are_no_evidence(tmp_path):
    folder = save_check(tmp_path, tolerance=3)
    save_tolerance(folder, 3)
    for path in [folder / "report.json", *folder.rglob("*.log"), *folder.rglob("checksums.json")]:
        path.unlink()
    assert fleet("compare", f"{folder}:current", f"{folder}:candidate")[0] == 0
    upgrade = reported(folder)
    assert (upgrade["verdict"], upgrade["tolerance_percent"]) == ("pass", 3)


def test_the_runs_alone_tell_the_look_that_a_check_had_reached(tmp_path):
    folder = save_check(tmp_path, candidate=NOISY)
    (folder / "report.json").unlink()
    command = ("compare", f"{folder}:current", f"{folder}:candidate", "--tolerance", 3.5)
    code, answer = fleet(*command)
    assert (code, "judged by 99.6% intervals" in answer["reasons"][-1]) == (3, True)

    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(STUDY, "nightly"))
    for path in folder.rglob("checksums.json"):
        path.unlink()
    assert fleet(*command)[0] == 0


def test_a_lost_tolerance_stays_unknown_however_often_the_report_is_written(tmp_path):
    folder = save_check(tmp_path, **CHECKS["a strict tolerance"])
    assert verdict_on(folder / "a") == "regressed"
    (folder / "report.json").unlink()
    for _ in range(2):
        upgrade = reported(folder)
        assert upgrade["verdict"] == "inconclusive"
        assert "tolerance is unknown" in upgrade["not_judged"][0]


def test_a_slower_downgrade_does_not_change_sides_when_the_report_is_lost(tmp_path):
    folder = save_check(tmp_path, candidate=scaled(0.8), version="0.30.0")
    (folder / "report.json").unlink()
    upgrade = reported(folder)
    assert (upgrade["candidate"], upgrade["verdict"]) == ("candidate", "regressed")


def test_a_host_that_the_check_never_reached_is_stored_with_its_runs(tmp_path):
    folder = save_check(tmp_path)
    search = SimpleNamespace(failures={"b": "It was unreachable."})
    UpgradeCheck(search, [], 5, 4, None).keep_terms(folder)
    (folder / "report.json").unlink()
    code, answer = fleet("compare", f"{folder}:current", f"{folder}:candidate")
    assert (code, answer["not_judged"]) == (3, ["b: It was unreachable"])


def test_a_loss_on_one_host_does_not_hold_back_a_verdict_on_another(tmp_path):
    folder = save_check(tmp_path, **CHECKS["a host that failed"])
    (folder / "b/study.json").unlink()
    assert fleet("compare", f"{folder}:current", f"{folder}:candidate")[0] == 3
    assert fleet("compare", f"{folder}:host=a,build=current", f"{folder}:host=a,build=candidate")[0] == 0
