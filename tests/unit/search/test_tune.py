import itertools
import json
import math
import re

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template
from vllm_fleet.common.errors import FleetError
from vllm_fleet.report.sections.tuning import tuning_line
from vllm_fleet.search.inventory_text import inventory_text
from vllm_fleet.search.server_under_test import subjects_on
from vllm_fleet.search.tune import Tuner, TuningGoal
from vllm_fleet.sizing.inputs import read_machine
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.weights import estimate_weights_bytes
from vllm_fleet.study.servers import expand_servers
from vllm_fleet.study.slo import parse_slo

from tests.unit.search.simulated import Simulated, subject_of
from tests.unit.sizing import samples


def speed(settings, load):
    effects = {
        3.6: settings["dtype"] == "float32",
        1.5: settings["reserved_cpus"] == 0,
        1.8: settings["tensor_parallel_size"] * settings["data_parallel_size"] == 2,
        0.7: settings["enforce_eager"],
    }
    return 10 * math.prod(factor for factor, applies in effects.items() if applies)


def test_it_climbs_from_vllms_defaults_and_the_winner_is_what_a_study_would_run(local_host):
    measure = Simulated(speed, noise=0.01)
    tuning = Tuner(subject_of(local_host), TuningGoal(from_vllm_defaults=True), measure).run()
    assert tuning.verdict == "better"
    assert tuning.confirmation.low < 3.6 * 1.5 * 1.8 < tuning.confirmation.high
    worth = {trial.knob: trial.gain for trial in tuning.trials if trial.outcome == "kept"}
    assert worth == pytest.approx({"dtype": 3.6, "binding": 1.5, "layout": 1.8}, rel=0.05)
    (server,) = expand_servers(local_host.study(enforce_eager=False, tuned={"tiny": tuning.settings}))
    winner = list(measure.rounds[-1]["variants"].values())[-1]
    assert server.settings.as_recorded() == winner | {"max_model_len": "auto"}


@pytest.mark.slow
def test_the_best_of_noisy_equals_is_seldom_called_better(local_host):
    subject = subject_of(local_host)
    tunings = [
        Tuner(subject, TuningGoal(), Simulated(lambda *_: 50, noise=0.08, seed=seed)).run() for seed in range(60)
    ]
    assert sum(any(trial.outcome == "kept" for trial in each.trials) for each in tunings) > 30
    assert sum(each.verdict == "better" for each in tunings) <= 3
    lucky = next(each for each in tunings if each.confirmation and each.verdict == "no better")
    assert "no better than the start" in tuning_line(lucky)[1]
    assert lucky.settings == Tuner(subject, TuningGoal(), Simulated(lambda *_: 50)).run().settings


def test_a_crash_is_a_result_and_what_cannot_work_is_not_run(local_host):
    knobs = {"--block-size": [32, 64], "layout": [{"tensor_parallel_size": 3, "data_parallel_size": 1}]}
    measure = Simulated(lambda settings, _: {"=32": None, "=64": 20}.get("".join(settings["extra_args"])[-3:], 10))
    tuning = Tuner(subject_of(local_host, knobs=knobs), TuningGoal(only_knobs=tuple(knobs)), measure).run()
    outcomes = [(trial.outcome, trial.note) for trial in tuning.trials]
    assert outcomes[:3] == [("start", ""), ("failed", "The server died."), ("kept", "")]
    assert outcomes[3][0] == "skipped"
    assert "4 attention heads do not divide by 3" in outcomes[3][1]
    assert (tuning.runs, tuning.settings["extra_args"]) == (3 + 6, ["--block-size=64"])


def test_a_winner_that_crashes_in_one_of_its_repeats_is_not_better(local_host):
    eager_speeds = iter([50, 50, None, 50])
    measure = Simulated(lambda settings, _: next(eager_speeds) if settings["enforce_eager"] else 10, noise=0.01)
    tuning = Tuner(subject_of(local_host), TuningGoal(only_knobs=("enforce_eager",)), measure).run()
    assert (tuning.verdict, "enforce_eager" in tuning.settings) == ("no better", False)
    assert "did not hold up" in tuning_line(tuning)[1]


def test_limits_that_the_workload_never_reaches_are_not_tried(local_host):
    goal = TuningGoal(only_knobs=("max_num_seqs", "max_num_batched_tokens"))
    assert Tuner(subject_of(local_host), goal, Simulated(speed)).run().runs == 1


@pytest.mark.parametrize("budget", [{"max_runs": 9}, {"max_minutes": 21}])
def test_the_budget_includes_the_confirmation(local_host, budget):
    tuning = Tuner(subject_of(local_host), TuningGoal(from_vllm_defaults=True, **budget), Simulated(speed)).run()
    assert (tuning.runs, tuning.out_of_budget, tuning.verdict) == (8, True, "better")


def test_a_budget_that_leaves_values_untried_gives_no_verdict_and_says_how_to_go_on(local_host):
    tuning = Tuner(subject_of(local_host), TuningGoal(max_runs=9), Simulated(lambda *_: 50)).run()
    assert tuning.verdict == "undecided"
    assert "`--max-runs 18`" in tuning_line(tuning)[1]


def test_a_gain_that_one_unlucky_run_hid_is_found_with_what_is_left(local_host):
    eager_speeds = itertools.chain([45], itertools.repeat(65))
    measure = Simulated(lambda settings, _: next(eager_speeds) if settings["enforce_eager"] else 50, noise=0.01)
    said = []
    tuning = Tuner(subject_of(local_host), TuningGoal(only_knobs=("enforce_eager",)), measure, say=said.append).run()
    assert (tuning.verdict, tuning.settings["enforce_eager"]) == ("better", True)
    assert [("no gain" in line, "kept" in line) for line in said[1:3]] == [(True, False), (False, True)]


def test_within_an_slo_the_faster_settings_lose_if_they_miss_it(local_host):
    subject = subject_of(local_host, workloads={"w": {"concurrency": [1, 4]}}, dtype="bfloat16")
    measure = Simulated(
        lambda settings, load: load.value * (12 if settings["dtype"] == "float32" else 10),
        ttft=lambda settings, load: load.value * (0.5 if settings["dtype"] == "float32" else 0.1),
    )
    assert Tuner(subject, TuningGoal(only_knobs=("dtype",)), measure).run().verdict == "better"
    within = Tuner(subject, TuningGoal(parse_slo("ttft:p95<1s"), only_knobs=("dtype",)), measure).run()
    assert (within.verdict, [trial.output_throughput for trial in within.trials]) == ("no better", [40, 12])
    assert Tuner(subject, TuningGoal(parse_slo("ttft:p95<1ms")), measure).run().verdict == "failed"


@pytest.mark.parametrize(("goal", "expected"), [({"max_runs": 7}, "take 8 runs"), ({"only_knobs": ("x",)}, "no x")])
def test_a_goal_that_cannot_be_met_is_bad_input(local_host, goal, expected):
    with pytest.raises(FleetError, match=expected):
        Tuner(subject_of(local_host), TuningGoal(**goal), None)


def test_a_users_flag_stays_text_in_the_inventory():
    args = ["--chat-template={{ 1 + 1 }}", "--x={% y", "plain"]
    loader = DataLoader()
    loaded = loader.load(trust_as_template(inventory_text({"vars": args})))
    assert Templar(loader).template(loaded) == {"all": {"vars": args}}


def on_a_large_host(local_host, machine, config, in_flight=256):
    (local_host.folder / "model/config.json").write_text(json.dumps(config))
    workload = {"input_tokens": 256, "output_tokens": 128, "prompts": 512, "concurrency": in_flight}
    study = local_host.study(enforce_eager=False, workloads={"w": workload})
    found = local_host.facts(study)
    found["models"]["tiny"]["weights_bytes"] = estimate_weights_bytes(ModelShape(config))
    (subject,) = subjects_on("large", study, found | machine, None)
    return subject


def best_at(cores_a_copy, cores):
    def speed(settings, load):
        each = cores / settings["data_parallel_size"]
        return 1000 / (each / cores_a_copy + cores_a_copy / each) ** 2

    return speed


def copies_tried(tuning):
    trials = [trial for trial in tuning.trials if trial.knob == "layout" and trial.variant]
    return [int(re.search(r"data_parallel_size=(\d+)", trial.value)[1]) for trial in trials]


@pytest.mark.parametrize("nodes", [(96,), (96, 96)])
@pytest.mark.parametrize("best", [4, 8, 16, 32])
def test_a_small_model_gets_copies_of_a_few_cores(local_host, nodes, best):
    subject = on_a_large_host(local_host, samples.facts("v2", nodes, gib=185), samples.SMALL)
    tuning = Tuner(subject, TuningGoal(only_knobs=("layout",)), Simulated(best_at(best, sum(nodes)))).run()
    assert (tuning.verdict, tuning.settings["data_parallel_size"]) == ("better", sum(nodes) // best)
    assert copies_tried(tuning)[0] > 2 * len(nodes)


@pytest.mark.parametrize(("name", "cores"), [("graviton4-v2-96core", 96), ("graviton4-v2-2socket", 192)])
def test_the_same_on_saved_hosts(local_host, shared_data, name, cores):
    machine = read_machine(shared_data / f"hosts/lscpu-json/{name}.json", 2 * cores)
    subject = on_a_large_host(local_host, machine, samples.SMALL)
    tuning = Tuner(subject, TuningGoal(), Simulated(best_at(8, cores))).run()
    assert (tuning.settings["data_parallel_size"], tuning.out_of_budget) == (cores // 8, False)


def test_a_large_model_tries_few_copies_first_and_only_as_many_as_fit(local_host):
    subject = on_a_large_host(local_host, samples.facts("v2", (96,), gib=185), samples.DENSE, in_flight=32)
    tuning = Tuner(subject, TuningGoal(only_knobs=("layout",)), Simulated(lambda settings, load: 100)).run()
    tried = [copies for copies in copies_tried(tuning) if copies > 1]
    assert tried == [2, 3, 6, 12]
    assert [trial.note.partition(":")[0] for trial in tuning.trials if "size=24" in trial.value] == [
        "Too little memory"
    ]


def test_no_more_copies_are_tried_than_there_are_requests(local_host):
    subject = on_a_large_host(local_host, samples.facts("v2", (96,), gib=185), samples.SMALL, in_flight=4)
    tuning = Tuner(subject, TuningGoal(only_knobs=("layout",)), Simulated(lambda settings, load: 100)).run()
    assert max(copies_tried(tuning)) == 3
