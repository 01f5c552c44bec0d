"""A host that a release left half way through a study, as today's commands find it."""

import contextlib
import fcntl
import json
import os
import signal
from types import SimpleNamespace

import pytest

from tests.released import stored_host
from tests.released.keys import assert_has_released_keys
from tests.released.observe import without_prose
from tests.released.releases import FIXTURES, RELEASES, differences, each_release, read_json
from tests.released.stored_host import NOTES, PLAN, fleet, records_in
from tests.unit.local_host import LocalHost
from tests.unit.ports import reserved_port

pytestmark = pytest.mark.xdist_group("released-host")
HOST_RUNS = "root/studies/default/runs"
COLLECTED = "results/default/here"
LATEST = FIXTURES / "released/7c41194"
SOUND = ("valid", "suspect")  # A busy machine makes a run suspect.


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def planned_keys(folder):
    return [item["key"] for item in read_json(folder / COLLECTED / "study.json")["planned"]]


def output_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@contextlib.contextmanager
def restored(release, folder):
    """Yields the inventory's variables, and what `plan` printed before the release's files were there."""
    host = LocalHost(folder)
    try:
        plan = output_of(fleet(folder, host.variables, "plan", "--json"))
        variables = stored_host.restore(release / "host", host, plan[0]["hardware"])
        yield variables | {"fleet_models": stored_host.with_contexts(variables["fleet_models"])}, plan
    finally:
        for pid in host.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture(
    scope="module",
    params=[pytest.param(release, marks=[] if release == LATEST else pytest.mark.slow) for release in RELEASES],
    ids=lambda release: release.name,
)
def seen(request, tmp_path_factory):
    """Takes every step once, in order, and keeps what each one showed. The tests only read, so any order will do."""
    folder = tmp_path_factory.mktemp("released")
    with restored(request.param, folder) as (variables, plan):
        seen = SimpleNamespace(folder=folder, plan=plan, keys=planned_keys(folder))
        seen.finished = files_in(folder / HOST_RUNS)

        # A live agent is known by its lock.
        with (folder / "root/state/agent.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            seen.status = fleet(folder, variables, "status", "--json")
            seen.run_while_running = fleet(folder, variables, "run")
            seen.collect = fleet(folder, variables, "collect")
        seen.collected = files_in(folder / COLLECTED / "runs")
        seen.keys_as_collected = planned_keys(folder)

        seen.run = fleet(folder, variables | {"fleet_port": reserved_port()}, "run", "--json")
        yield seen


@each_release
def test_the_frozen_formulas_give_the_names_that_the_release_stored(release):
    recorded = release / "host"
    texts = stored_host.read_texts(recorded)
    plan = read_json(recorded / PLAN)
    records = [*records_in(recorded / HOST_RUNS), read_json(recorded / "root/studies/default/in-flight.json")]

    assert stored_host.run_keys(texts) == planned_keys(recorded)
    assert stored_host.run_keys(texts)[: len(records)] == [record["key"] for record in records]
    assert stored_host.search_keys(texts) == [record["key"] for record in stored_host.search_records(texts)]
    assert set(stored_host.server_fingerprints(texts)) == {record["server"]["fingerprint"] for record in records}
    assert plan["builds"]["default"]["folder"].endswith(stored_host.build_folders(texts)[0])
    assert plan["subsets"][0]["path"].endswith(f"{stored_host.subset_files(texts)[0]}.json")
    assert f"root/studies/default/builds/default-{stored_host.build_descriptions(texts)[0]}.txt" in texts


@pytest.mark.host
def test_status_shows_a_study_that_the_release_still_runs(seen):
    status = output_of(seen.status)
    expected = {"state": "running", "doing": "other_random_concurrency2_r1", "total": 10, "sound": 4}
    assert differences([expected], status) == []
    assert_has_released_keys("status", status)


@pytest.mark.host
def test_collect_fetches_whole_runs_under_the_keys_that_were_planned(seen):
    assert seen.collect.returncode == 0, seen.collect.stderr
    assert seen.collected == seen.finished
    assert seen.keys_as_collected == seen.keys


@pytest.mark.host
def test_a_study_that_the_release_still_runs_is_to_be_waited_for_or_cancelled(seen):
    assert seen.run_while_running.returncode == 1
    assert "cancel" in seen.run_while_running.stdout + seen.run_while_running.stderr


@pytest.mark.host
def test_run_resumes_on_another_port_and_neither_repeats_nor_changes_a_finished_run(seen):
    assert output_of(seen.run)["failures"] == {}
    planned = planned_keys(seen.folder)
    # The release's quality check did not cover decoding. It is kept, and today's takes its place in the plan.
    old_check = seen.keys[3]
    for runs in (seen.folder / HOST_RUNS, seen.folder / COLLECTED / "runs"):
        assert files_in(runs).items() >= seen.finished.items()
        sound = [record["key"] for record in records_in(runs) if record["status"] in SOUND]
        assert sound == [*planned[:3], old_check, *planned[3:]]
    assert (planned[:3], planned[4]) == (seen.keys[:3], seen.keys[4])
    assert len(planned) == len(seen.keys)


@pytest.mark.host
def test_the_run_that_was_in_flight_is_kept_as_invalid_and_tried_again(seen):
    records = records_in(seen.folder / COLLECTED / "runs")
    first, second = [record for record in records if record["key"] == seen.keys[4]]
    assert (first["attempt"], first["status"]) == (1, "invalid")
    assert first["failure"].keys() >= {"cause", "remedy", "log_lines"}
    assert second["attempt"] == 2


@pytest.mark.host
def test_old_and_new_repeats_form_one_series_and_nothing_is_missing(seen):
    assert seen.run.returncode == 0, seen.run.stderr
    report = read_json(seen.folder / "results/default/report.json")
    for part in ("missing", "skipped", "problems", "unread"):
        assert report[part] == []
    series = [series for group in report["groups"] for series in group["series"]]
    assert sorted(each["model"] for each in series) == ["other", "tiny", "tiny", "tiny"]
    assert [point["repeats"] for each in series for point in each["points"]] == [2, 2, 2, 2]


@pytest.mark.host
@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"),
    [(each, name) for each in RELEASES for name in ("search", "tuning") if name in read_json(each / "host" / NOTES)],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_released_search_gives_its_answer_again_and_measures_nothing(release, name, tmp_path):
    """Only the controller still has its runs. They are whole ones, as the changelog says to ask for."""
    search = read_json(release / "host" / NOTES)[name]
    command = search["command"].split()
    with restored(release, tmp_path) as (variables, _):
        (tmp_path / "root/state/active.json").unlink()
        answers = output_of(fleet(tmp_path, variables | search["variables"] | {"fleet_slices": 1}, *command))
    assert_has_released_keys(command[0], answers)
    if command[0] == "capacity":  # Its runs were mostly their opening volley, so it makes longer ones.
        assert answers[0]["capacity"] == search["answer"][0]["capacity"]
        return
    changed = differences(without_prose(search["answer"]), answers)
    may_differ = ("[0].inventory ", "[0].format_version ", "[0].confirmation.low ", "[0].confirmation.high ")
    assert [each for each in changed if not each.startswith(may_differ)] == []
    assert records_in(tmp_path / f"root/studies/default-{command[0]}/runs") == []


@pytest.mark.host
def test_plan_and_run_print_the_released_keys(seen):
    assert_has_released_keys("plan", seen.plan)
    assert_has_released_keys("run", output_of(seen.run))


@pytest.mark.host
def test_what_is_stored_today_has_the_released_keys(seen):
    assert_has_released_keys("study.json", read_json(seen.folder / COLLECTED / "study.json"))
    records = records_in(seen.folder / COLLECTED / "runs")
    # The first five were begun by the release.
    new = [record for record in records if record["order"] > 5]
    for kind in ("serve", "throughput", "quality"):
        assert_has_released_keys(f"{kind} records", [record for record in new if record["workload"]["kind"] == kind])
