"""One study of servers that each misbehave in their own way, beside one that works."""

import json

import pytest

from tests.molecule.stored import runs_in
from tests.released.keys import assert_has_released_keys

FAULTS = {
    "works": {},
    "crashes": {"STANDIN_CRASH": "ValueError: No available memory for the cache blocks."},
    "never-ready": {"STANDIN_START_SECONDS": 3600},
    "fails": {"STANDIN_FAIL_EVERY": 3},
    "truncates": {"STANDIN_TRUNCATE_EVERY": 3},
    "unsalted": {"STANDIN_IGNORE_SALT": 1},
    "preempts": {"STANDIN_PREEMPT_EVERY": 3},
}


@pytest.fixture(scope="module")
def study(lab):
    lab.fleet(
        "run",
        "alpha",
        study="flawed",
        restart="repeat",
        attempts=1,
        start_timeout=10,
        extra_env={},
        variants={name: {"extra_env": knobs} for name, knobs in FAULTS.items()},
        workloads={
            "long": {"input_tokens": 300, "output_tokens": 8, "prompts": 4, "concurrency": [1, 2], "warmups": 0}
        },
    ).finish(1)
    return lab.results / "flawed"


def runs_of(study, variant):
    return [run for run in runs_in(study / "alpha") if run.record["server"]["variant"] == variant]


@pytest.mark.parametrize(
    ("variant", "statuses", "reason"),
    [
        ("crashes", ["invalid"], "KV"),
        ("never-ready", ["invalid"], "not ready after 10 s"),
        ("fails", ["invalid", "invalid"], "of 4 requests completed"),
        ("truncates", ["invalid", "invalid"], "cut short"),
        ("preempts", ["suspect", "suspect"], "preempted"),
    ],
)
def test_a_fault_is_caught_and_named(study, variant, statuses, reason):
    runs = runs_of(study, variant)
    assert [run.record["status"] for run in runs] == statuses
    assert all(reason in run.reasons for run in runs), [run.reasons for run in runs]


def test_a_warm_cache_is_caught_only_where_the_salt_is_ignored(study):
    assert [run.sound for run in runs_of(study, "works")] == [True, True]
    cold, warm = runs_of(study, "unsalted")
    assert (cold.sound, warm.sound) == (True, False)
    assert "prefix cache was warm" in warm.reasons


def test_no_invalid_run_reaches_a_comparison(study):
    report = json.loads((study / "report.json").read_text())
    points = [point for group in report["groups"] for series in group["series"] for point in series["points"]]
    sound = [f"alpha/runs/{run.id}/result.json" for run in runs_in(study / "alpha") if run.sound]
    assert sorted(link for point in points for link in point["runs"]) == sound
    assert len(report["missing"]) == 2


def test_status_tells_of_failed_runs_under_the_released_keys(lab, study):
    status = json.loads(lab.fleet("status", "alpha", "--json", study="flawed").finish().stdout)
    assert any(run["log_lines"] for run in status[0]["failed"])
    assert_has_released_keys("status", status)
