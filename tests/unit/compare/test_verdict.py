import json
import shutil

import pytest
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.sides import compare_sides, read_side

from tests.fixtures.results import record, save, save_repeats, save_run, save_series, save_study, serve_result


def compare(baseline, candidate, tolerance=5):
    return compare_sides(read_side(str(baseline)), read_side(str(candidate)), tolerance)


def builds(study):
    return compare(f"{study}:build=old", f"{study}:build=new")


@pytest.fixture
def old(tmp_path):
    return save_repeats(tmp_path / "old")


@pytest.mark.parametrize(
    ("candidate", "verdict", "code"),
    [
        ({}, "pass", 0),
        ({"speed": 85}, "regressed", 1),
        ({"repeats": 1}, "inconclusive", 3),
        ({"tokens_in": 256}, "not_comparable", 4),
    ],
)
def test_the_command_gives_each_verdict_its_exit_code(old, tmp_path, candidate, verdict, code):
    arguments = ["compare", str(old), str(save_repeats(tmp_path / "new", **candidate))]
    plain, as_json = (CliRunner().invoke(app, arguments + extra) for extra in ([], ["--json"]))
    assert (plain.exit_code, plain.stdout.split()[0]) == (code, verdict)
    assert (as_json.exit_code, json.loads(as_json.stdout)["verdict"]) == (code, verdict)


def test_files_are_repeats_whatever_they_are_called(old, tmp_path):
    names = ["x_bf16_sharegpt_mc4", "monday/y_fp32", "tuesday/deep/er", "z"]
    for index, name in enumerate(names):
        for load in (1, 4):
            result = serve_result((100 + index / 5) * load, concurrency=load, label=name, note=name)
            save(tmp_path / "new" / f"in{load}" / f"{name}.json", result)
    outcome = compare(old, tmp_path / "new")
    assert (outcome.verdict, {check.ratio.repeats for check in outcome.checks}) == ("pass", {4})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model_id": "other/tiny"}, "model: acme/tiny → other/tiny"),
        ({"tokens_in": 140}, "input_tokens: 128 → 140"),
        ({"tokens_out": 32}, "output_tokens: 64 → 32"),
        ({"tokens_out": 59.5}, "different work"),
        ({"request_rate": 2.0}, "load shape"),
        ({"prompts": 32}, "concurrency 1 with 16 prompts"),
        ({"completed": 0}, "no usable serving run"),
    ],
)
def test_unlike_sides_say_what_differs(old, tmp_path, change, reason):
    outcome = compare(old, save_repeats(tmp_path / "new", **change))
    assert outcome.verdict == "not_comparable"
    assert reason in outcome.reasons[0]


@pytest.mark.parametrize("metric", ["median_ttft_ms", "median_tpot_ms"])
def test_a_loss_in_one_metric_at_one_load_is_caught_among_gains(old, tmp_path, metric):
    new = save_repeats(tmp_path / "new", 130)
    for path in new.glob("c4-*"):
        result = json.loads(path.read_text())
        save(path, result | {metric: result[metric] * 1.6})
    outcome = compare(old, new)
    assert outcome.verdict == "regressed"
    assert [(check.metric, check.where) for check in outcome.checks if check.regressed] == [(metric, "concurrency 4")]


def test_a_small_real_slowdown_passes_as_such_and_the_tolerance_moves(old, tmp_path):
    new = save_repeats(tmp_path / "new", 97)
    assert compare(old, new).verdict == "pass"
    assert "real slowdown" in compare(old, new).reasons[1]
    assert compare(old, new, tolerance=1).verdict == "regressed"
    with pytest.raises(FleetError, match="--tolerance"):
        compare(old, new, tolerance=float("nan"))


def test_the_repeats_that_it_asks_for_do_settle_it(tmp_path):
    def measure(repeats):
        for side in ("old", "new"):
            for repeat in range(repeats):
                save(tmp_path / side / f"{repeat}.json", serve_result(100.0 + (4 if repeat % 2 else -4)))
        return compare(tmp_path / "old", tmp_path / "new")

    first = measure(4)
    assert first.verdict == "inconclusive"
    assert measure(first.repeats_needed).verdict == "pass"


@pytest.mark.parametrize("change", [{"loads": (1,)}, {"median_ttft_ms": None}])
def test_what_was_not_measured_cannot_pass(old, tmp_path, change):
    assert compare(old, save_repeats(tmp_path / "new", **change)).verdict == "inconclusive"


def test_a_candidate_that_loses_requests_cannot_pass_on_its_good_runs(old, tmp_path):
    save(save_repeats(tmp_path / "new") / "bad.json", serve_result(completed=10, failed=6, total_input_tokens=1280))
    outcome = compare(old, tmp_path / "new")
    assert (outcome.verdict, "lost requests" in outcome.reasons[0]) == ("inconclusive", True)


def test_copies_are_not_repeats_and_a_side_does_not_pass_against_itself(old, tmp_path):
    for path in list(save_repeats(tmp_path / "new", repeats=1).iterdir()):
        for copy in "abc":
            shutil.copy(path, path.with_name(copy + path.name))
    assert compare(old, tmp_path / "new").verdict == "inconclusive"
    assert "on both sides" in compare(old, old).reasons[0]


def test_two_builds_of_one_study_are_judged_host_by_host(tmp_path):
    for host, before, after in (("a", 100, 130), ("b", 300, 270)):
        save_series(tmp_path, before, host=host, build="old")
        save_series(tmp_path, after, host=host, build="new", build_facts={"packages": {"torch": "2.14.0"}})
    outcome = builds(tmp_path)
    assert outcome.verdict == "regressed"
    assert {check.pair.candidate.labels.host for check in outcome.checks if check.regressed} == {"b"}
    assert "torch: 2.13.0 → 2.14.0" in outcome.notes[0]
    assert compare(f"{tmp_path}:build=old,host=a", f"{tmp_path}:new,a").verdict == "pass"
    assert compare(f"{tmp_path}:build=old", f"{tmp_path}:build=new,host=a").verdict == "inconclusive"
    with pytest.raises(FleetError, match="Choose from: new, old"):
        read_side(f"{tmp_path}:build=nwe")


def test_runs_of_one_server_start_are_one_repeat(tmp_path):
    for build in ("old", "new"):
        save_series(tmp_path, build=build, server={"start_id": build})
    assert "only one independent run" in builds(tmp_path).reasons[0]


def test_a_verdict_must_hold_without_the_suspect_runs(tmp_path):
    save_series(tmp_path, build="old")
    save_series(tmp_path, build="new", status="suspect", reasons=["noisy neighbour"])
    assert builds(tmp_path).verdict == "inconclusive"
    save_series(tmp_path, build="new", repeats=2)
    assert builds(tmp_path).verdict == "pass"


def test_runs_with_earlier_settings_are_left_out_unless_selected(tmp_path):
    earlier = {"build": "new", "settings": {"kv_cache_gib": 1}}
    save_series(tmp_path, build="old")
    save_series(tmp_path, build="new")
    save_series(tmp_path, 50, started="2026-02-02T00:00:00Z", **earlier)
    save_study(tmp_path, planned=[record(build="new")["key"]])
    assert builds(tmp_path).verdict == "pass"
    fingerprint = record(**earlier)["server"]["fingerprint"][:8]
    assert compare(f"{tmp_path}:old", f"{tmp_path}:fingerprint={fingerprint}").verdict == "regressed"


def test_an_invalid_run_changes_no_ratio(tmp_path):
    for build in ("old", "new"):
        save_series(tmp_path, build=build)
    before = [check.ratio for check in builds(tmp_path).checks]
    save_run(tmp_path, 9000, build="new", repeat=9, status="invalid", reasons=["warm cache"])
    assert [check.ratio for check in builds(tmp_path).checks] == before


def test_what_the_study_no_longer_asks_for_does_not_block_a_pass(tmp_path):
    save_series(tmp_path, build="old", loads=(1, 4, 64))
    save_series(tmp_path, build="old", workload={"seed": 1})
    save_series(tmp_path, build="new")
    assert builds(tmp_path).verdict == "inconclusive"
    save_study(tmp_path, planned=[record(build="old", load=load)["key"] for load in (1, 4)] + ["not-yet-run"])
    outcome = builds(tmp_path)
    assert (outcome.verdict, "a lacks 1 planned" in outcome.notes[-1]) == ("pass", True)
