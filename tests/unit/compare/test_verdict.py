import itertools
import json
import re
import shutil

import pytest
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.verdict.judge import compare_sides
from vllm_fleet.compare.verdict.metric_checks import Thresholds
from vllm_fleet.compare.verdict.sides import read_side
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.options import Options
from vllm_fleet.report.sections.first_screen import first_screen_of
from vllm_fleet.report.write import write_report
from vllm_fleet.results.load import load_results

from tests.fixtures.results import (
    record,
    save,
    save_repeats,
    save_run,
    save_scores,
    save_series,
    save_study,
    serve_result,
)


def compare(baseline, candidate, tolerance=5):
    return compare_sides(read_side(str(baseline)), read_side(str(candidate)), Thresholds(tolerance))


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


def test_files_in_folders_of_loads_repeats_and_dates_are_repeats(old, tmp_path):
    names = ["x_sharegpt_mc4", "run2/y", "2026-01-01_12-00/results/z", "z"]
    for index, name in enumerate(names):
        for load in (1, 4):
            result = serve_result((100 + index / 5) * load, concurrency=load, label=f"run-{index}", seed=name)
            save(tmp_path / "new" / f"c{load}" / f"{name}.json", result)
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
    assert any(reason in each for each in outcome.reasons)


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
    assert (outcome.verdict, "failed in 1 of" in outcome.reasons[0]) == ("inconclusive", True)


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
    save_study(tmp_path, planned=[record(build="old", load=load)["key"] for load in (1, 4)])
    assert builds(tmp_path).verdict == "pass"


WARM = (
    "The prefix cache was warm: 900 prompt tokens came from it, "
    "and the workload's own shared prefixes explain at most 0."
)
DIED = {"cause": "The server died.", "server_down": True}


def save_crash(study, **labels):
    (save_run(study, failure=DIED, **labels) / "result.json").unlink()


@pytest.fixture
def equal_builds(tmp_path):
    for build in ("old", "new"):
        save_series(tmp_path, build=build, repeats=5)
    assert builds(tmp_path).verdict == "pass"
    return tmp_path


def test_a_version_bumped_in_place_that_dies_at_the_top_load_regresses(tmp_path):
    new = {"build": "default", "build_facts": {"version": "2.0.0"}, "settings": {"new": 1}, "started": "2026-02-01"}
    save_series(tmp_path, build="default", build_facts={"version": "1.0.0"}, loads=(4, 32), repeats=5)
    save_series(tmp_path, loads=(4,), repeats=5, **new)
    for repeat in range(1, 6):
        save_crash(tmp_path, load=32, repeat=repeat, **new)
    save_study(tmp_path, planned=[record(load=load, repeat=n, **new)["key"] for load in (4, 32) for n in range(1, 6)])
    outcome = compare(f"{tmp_path}:build=1.0.0", f"{tmp_path}:build=2.0.0")
    assert outcome.verdict == "regressed"
    assert "no usable run at concurrency 32" in outcome.not_judged[0]
    assert "at different times" in outcome.reasons[-1]
    assert write_report([tmp_path], tmp_path).headline.startswith("Verdict: regressed")


@pytest.mark.parametrize("cores", [8, 64])
def test_builds_that_ran_on_different_hosts_are_not_judged(tmp_path, cores):
    save_series(tmp_path, 100, host="a", build="old")
    save_series(tmp_path, 140, host="b", build="new", host_facts={"physical_cores": cores})
    outcome = builds(tmp_path)
    assert outcome.verdict == "not_comparable"
    assert "the baseline has a where the candidate has no usable run" in outcome.not_judged[0]
    assert compare(f"{tmp_path}:host=a", f"{tmp_path}:host=b").verdict == "pass"


def test_a_larger_machine_under_the_same_name_hides_no_upgrade(tmp_path):
    save_series(tmp_path / "old", 100, build="old")
    save_series(tmp_path / "new", 140, build="new", host_facts={"physical_cores": 64})
    outcome = compare(tmp_path / "old", tmp_path / "new")
    assert (outcome.verdict, "the machine changed with the build" in outcome.reasons[0]) == ("inconclusive", True)


@pytest.mark.parametrize(
    "summary",
    [
        {"problems": ["The host could not be reached."]},
        {"planned": ["k1", "k2"]},
        {"skipped": [{"server": "tiny", "model": "tiny", "reasons": ["It does not fit."]}]},
        {},
    ],
)
def test_a_host_that_was_never_measured_is_named_unless_it_was_not_asked_about(equal_builds, summary):
    save_study(equal_builds, "lost", **summary)
    outcome = builds(equal_builds)
    assert (outcome.verdict, outcome.not_judged[0][:4]) == ("inconclusive", "lost")
    assert compare(f"{equal_builds}:old,a", f"{equal_builds}:new,a").verdict == "pass"


def test_the_report_gives_the_verdict_of_compare_when_a_whole_workload_fails(equal_builds):
    long = {"workload": {"name": "long", "seed": 1}}
    save_series(equal_builds, build="old", **long)
    save_run(equal_builds, build="new", failure={"cause": "It did not start."}, **long)
    write_report([equal_builds], equal_builds, Options(baseline="build=old"))
    report = json.loads((equal_builds / "report.json").read_text())
    outcome = builds(equal_builds)
    assert (outcome.verdict, outcome.reasons) == ("inconclusive", report["upgrades"][0]["reasons"])
    assert {pair["verdict"] for group in report["groups"] for pair in group["comparisons"]} == {"inconclusive"}


@pytest.mark.parametrize("other", [{"loads": (64,)}, {"workload": {"seed": 1}}])
def test_what_only_the_candidate_has_is_not_judged_either(equal_builds, other):
    save_series(equal_builds, build="new", **other)
    assert builds(equal_builds).verdict == "inconclusive"


def test_a_damaged_file_may_be_the_run_that_matters_but_another_kind_of_file_is_not(equal_builds):
    save(equal_builds / "config.json", {"layers": 2})
    assert builds(equal_builds).verdict == "pass"
    next(equal_builds.rglob("record.json")).write_text("{")
    assert "may hold a run" in builds(equal_builds).not_judged[0]


def test_other_tools_hosts_are_judged_apart(tmp_path):
    for side, arm, xeon in (("old", 100, 200), ("new", 88, 260)):
        save_repeats(tmp_path / side / "arm", arm)
        save_repeats(tmp_path / side / "xeon", xeon)
    outcome = compare(tmp_path / "old", tmp_path / "new")
    assert {check.pair.candidate.labels.host for check in outcome.checks if check.regressed} == {"arm"}
    shutil.rmtree(tmp_path / "new/arm")
    assert compare(tmp_path / "old", tmp_path / "new").verdict == "inconclusive"
    shutil.rmtree(tmp_path / "old/xeon")
    assert compare(tmp_path / "old", tmp_path / "new").verdict == "not_comparable"
    assert compare(tmp_path / "old/arm", tmp_path / "new/xeon").verdict == "pass"


@pytest.mark.parametrize("differ_by", ["precision", "metadata"])
def test_other_tools_precisions_and_settings_are_judged_apart(tmp_path, differ_by):
    for side, kind, speed in (("old", "bf16", 100), ("old", "w8a8", 200), ("new", "w8a8", 180)):
        for night in range(1, 4):
            metadata = {"tp": kind} if differ_by == "metadata" else {}
            name = f"{len(kind)}{speed}" if metadata else f"q_{kind}"
            result = serve_result(speed + night / 10, date=f"2026010{night}-013000", **metadata)
            save(tmp_path / side / f"run{night}" / f"{name}.json", result)
    outcome = compare(tmp_path / "old", tmp_path / "new")
    assert (outcome.verdict, round(outcome.checks[0].ratio.value, 2)) == ("regressed", 0.9)


@pytest.mark.parametrize(("crashes", "verdict"), [(1, "inconclusive"), (10, "regressed")])
def test_a_candidate_that_crashes_more_does_not_pass_although_its_retries_succeed(equal_builds, crashes, verdict):
    for load, repeat in list(itertools.product((1, 4), range(1, 6)))[:crashes]:
        save_crash(equal_builds, build="new", load=load, repeat=repeat, attempt=0)
    outcome = builds(equal_builds)
    assert (outcome.verdict, "crashed" in outcome.reasons[0]) == (verdict, True)


def test_a_candidate_may_crash_as_often_as_the_baseline(equal_builds):
    for build in ("old", "new"):
        save_crash(equal_builds, build=build, attempt=0)
    assert builds(equal_builds).verdict == "pass"


@pytest.mark.parametrize(
    ("tails", "verdict"),
    [([120] * 5, "regressed"), ([1, 1, 1, 1, 30], "inconclusive"), ([0.6, 1.9, 1, 1.7, 0.8], "pass")],
)
def test_only_a_far_worse_tail_counts(old, tmp_path, tails, verdict):
    new = save_repeats(tmp_path / "new")
    for path, factor in zip(sorted(new.glob("c4-*")), tails, strict=True):
        result = json.loads(path.read_text())
        save(path, result | {"p99_ttft_ms": result["p99_ttft_ms"] * factor})
    assert compare(old, new).verdict == verdict


def test_a_copy_of_the_baseline_does_not_pass(old, tmp_path):
    outcome = compare(old, shutil.copytree(old, tmp_path / "new"))
    assert (outcome.verdict, "copies" in outcome.reasons[0]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("old_score", "new_score", "verdict"),
    [(-2, -2, "pass"), (-2, -3, "regressed"), (-3, -2, "inconclusive"), (-2, None, "inconclusive")],
)
def test_quality_is_part_of_the_verdict(equal_builds, old_score, new_score, verdict):
    for build, score in (("old", old_score), ("new", new_score)):
        if score:
            save_scores(equal_builds, score, build=build)
    assert builds(equal_builds).verdict == verdict


def test_a_pass_says_what_it_leaves_open_at_one_load(tmp_path):
    for build in ("old", "new"):
        save_series(tmp_path, build=build, loads=(1, 2, 4, 8), repeats=5, noise=0.03)
    outcome = builds(tmp_path)
    assert outcome.verdict == "pass"
    (bound,) = re.findall(r"at a single load point they exclude only a loss beyond ([0-9.]+)%", str(outcome.reasons))
    worst = max(check.worst_loss for check in outcome.checks if check.load)
    assert float(bound) == pytest.approx(100 * worst, abs=0.1)


def test_noisy_equal_sides_are_told_of_their_noise_and_not_of_a_change(tmp_path):
    for side, speeds in (("old", (85, 100, 115, 92, 110)), ("new", (112, 80, 96, 88, 105))):
        for repeat, speed in enumerate(speeds):
            save(tmp_path / side / f"{repeat}.json", serve_result(float(speed)))
    outcome = compare(tmp_path / "old", tmp_path / "new")
    said = " ".join(outcome.reasons)
    assert outcome.verdict == "inconclusive"
    assert re.search(r"no loss is proven.*repeats vary by 13%.*only a loss beyond 2[0-9]%.*short turns", said)


def test_a_suspect_run_that_was_measured_again_no_longer_counts(tmp_path):
    save_series(tmp_path, build="old")
    save_series(tmp_path, 50, build="new", status="suspect", reasons=["a noisy neighbour"])
    assert "`--redo suspect`" in builds(tmp_path).reasons[0]
    save_series(tmp_path, build="new", attempt=2)
    assert builds(tmp_path).verdict == "pass"


def test_the_verdict_as_markdown_keeps_names_as_text(tmp_path):
    for side, speed in (("old", 100), ("new", 80)):
        save_repeats(tmp_path / side, speed, model_id="a|b<i>")
    done = CliRunner().invoke(app, ["compare", str(tmp_path / "old"), str(tmp_path / "new"), "--markdown"])
    assert (done.exit_code, done.stdout.splitlines()[0]) == (1, "## Upgrade check: regressed")
    assert "| a\\|b&lt;i&gt;, 128 in 64 out | all load points | 5 | 0.80x" in done.stdout


@pytest.mark.parametrize(
    ("reason", "verdict"),
    [
        ("The server's workers restarted during the run.", "inconclusive"),
        ("Replies were cut short: the server finished only 9 of 16 requests.", "inconclusive"),
        (WARM, "pass"),
    ],
)
def test_an_invalid_run_counts_against_the_candidate_unless_its_cause_lies_elsewhere(equal_builds, reason, verdict):
    save_run(equal_builds, build="new", attempt=0, status="invalid", reasons=[reason])
    assert builds(equal_builds).verdict == verdict


@pytest.mark.parametrize(
    ("cause", "verdict"),
    [
        ("The disk was full.", "pass"),
        ("The run was interrupted: the host rebooted, or the agent was stopped.", "pass"),
        ("The run took more than 7200 s.", "inconclusive"),
        ("The server was not ready after 1800 s.", "inconclusive"),
        ("The server's first completion failed (500: The disk was full).", "inconclusive"),
    ],
)
def test_a_retry_makes_good_only_what_was_not_the_servers_doing(equal_builds, cause, verdict):
    save_run(equal_builds, build="new", attempt=0, failure={"cause": cause})
    assert builds(equal_builds).verdict == verdict


def test_a_warm_cache_does_not_excuse_replies_that_an_earlier_release_did_not_call_cut_short(equal_builds):
    warm = {"status": "invalid", "reasons": [WARM]}
    save_run(equal_builds, build="new", attempt=0, evidence={"requests_finished": 9}, **warm)
    assert builds(equal_builds).verdict == "inconclusive"


def test_a_baseline_that_was_measured_again_on_a_slower_day_hides_no_loss(tmp_path):
    save_series(tmp_path / "jan", 100, build="old", study="jan")
    save_series(tmp_path / "jan", 70, build="new", study="jan")
    save_series(tmp_path / "feb", 68, build="old", study="feb", started="2026-02-01")
    assert builds(tmp_path).verdict == "regressed"


def test_an_earlier_pair_of_builds_does_not_borrow_the_latest_verdict(tmp_path):
    for study, speed, started in (("jan", 70, "2026-01-01"), ("feb", 100, "2026-02-01")):
        save_series(tmp_path / study, 100, build="old", study=study, started=started)
        save_series(tmp_path / study, speed, build="new", study=study, started=started)
    (group,) = Findings(load_results([tmp_path]), Options(), tmp_path).groups
    assert sum(pair.axis == "build" for pair in group.pairs) == 2
    assert [(pair.candidate.example.study, each.verdict) for pair, each in group.verdicts.items()] == [("feb", "pass")]


def test_a_builds_name_wins_over_another_builds_version(tmp_path):
    save_series(tmp_path, build="0.31.0")
    save_series(tmp_path, build="patched", build_facts={"version": "0.31.0"})
    assert compare(f"{tmp_path}:build=0.31.0", f"{tmp_path}:build=patched").verdict == "pass"


@pytest.mark.parametrize(
    ("servers", "loser"),
    [
        ([("a", "stable", "0.31.0", 100), ("a", "nightly", "0.31.1rc1.dev12+gabc", 70)], "nightly"),
        ([("a", "old", "0.31.0", 100), ("a", "new", "0.31.0", 70)], "new"),
        ([("a", "x", "0.30.0", 100), ("a", "y", "0.31.0", 150), ("a", "z", "0.32.0", 101)], "z"),
        ([("a", "x", "0.31.0", 99), ("a", "z", "0.33.0", 99), ("b", "w", "0.30.0", 99), ("b", "y", "0.32.0", 60)], "y"),
    ],
)
def test_a_report_opens_with_the_loss_of_a_newest_build(tmp_path, servers, loser):
    for host, build, version, speed in servers:
        save_series(tmp_path, speed, host=host, build=build, build_facts={"version": version})
    opening = first_screen_of(Findings(load_results([tmp_path]), Options(), tmp_path))
    assert opening.answer.startswith(f"regressed. Build {loser} ")
    assert f"on {servers[-1][0]}, with" in opening.question
