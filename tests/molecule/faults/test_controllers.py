"""Controllers that race, die, look on and cancel. A frozen worker holds the study still while they act."""

import json

from tests.molecule.faults.watch import Watch
from tests.molecule.scenario import files_on
from tests.molecule.stored import ROOT, assert_each_planned_run_is_sound_once, runs_in


def test_a_study_outlives_its_controllers_and_keeps_others_out(lab):
    host, study, folder = lab["alpha"], {"study": "night", "repeats": 5}, lab.results / "night/alpha"

    rivals = [lab.site("alpha", **study) for _ in range(2)]
    first = Watch(host, "night", rivals).freeze_mid_run()
    for rival in rivals:
        assert rival.running or "The host is busy" in rival.output
        rival.kill()

    watch = Watch(host, "night")
    watch.thaw()
    unattended = watch.freeze_mid_run(len(first) + 1)
    assert len(runs_in(folder)) < len(unattended)

    files = files_on(host)
    intruder = lab.fleet("run", "alpha", study="other", kv_cache_gib=2).finish(1)
    assert "it is running the study night" in intruder.output
    (status,) = json.loads(lab.fleet("status", "alpha", "--json", **study).finish().stdout)
    assert (status["state"], status["sound"], status["total"]) == ("running", len(unattended), 5)
    assert status["seconds_left"] > 0
    lab.fleet("collect", "alpha", **study).finish()
    assert runs_in(folder) == unattended
    assert files_on(host) == files

    followers = [lab.site("alpha", **study), lab.fleet("run", "alpha", **study)]
    Watch(host, "night", followers).until(
        lambda: all("runs finished" in follower.output for follower in followers), "both to reattach"
    )
    watch.thaw()
    for follower in followers:
        follower.finish()
    assert_each_planned_run_is_sound_once(folder, count=5)
    runs = runs_in(folder)
    assert runs == watch.runs
    assert runs[: len(unattended)] == unattended
    assert len(runs) == 5
    assert len({run.record["launch"] for run in runs}) == 1


def test_cancel_leaves_no_process_and_the_same_command_does_the_rest(lab):
    host, study, folder = lab["alpha"], {"study": "halted", "repeats": 3}, lab.results / "halted/alpha"

    def ours():
        return [argv for _, argv in host.processes().values() if ROOT in argv]

    controller = lab.fleet("run", "alpha", **study)
    watch = Watch(host, "halted", [controller])
    before = watch.freeze_mid_run()
    assert ours()
    assert "alpha: cancelled" in lab.fleet("cancel", "alpha", **study).finish().output
    assert "was cancelled" in controller.finish(1).output
    assert ours() == []
    assert "vllm-fleet" not in host.run("ps", "-e", "-o", "user:32=")
    assert watch.runs == before

    lab.site("alpha", **study).finish()
    assert_each_planned_run_is_sound_once(folder, count=3)
    finished = runs_in(folder)
    assert finished[: len(before)] == before
    assert len(finished) == 3

    lab.site("alpha", **study | {"repeats": 1, "kv_cache_gib": 2}).finish()
    *old, new = runs_in(folder)
    assert old == finished
    assert new.record["server"]["env"]["VLLM_CPU_KVCACHE_SPACE"] == "2"
    assert new.record["key"] not in {run.record["key"] for run in old}
