"""How often a rule decides, and how often wrongly.

These are the cases of docs/internals/method.md, with fewer trials.
"""

import random
from dataclasses import replace

import pytest

from tests.unit.answers import cases
from tests.unit.answers.cases import ARM_MOE, INIT, NOISY, QUIET
from tests.unit.answers.noisy_host import NoisyHost


@pytest.mark.parametrize("noise", [QUIET, NOISY])
@pytest.mark.parametrize("hosts", [2, 6])
def test_one_repeat_of_arms_recipe_finds_a_host_that_is_twice_as_fast(hosts, noise):
    assert cases.decided(ARM_MOE, noise, hosts, lead=2, trials=150) >= 0.9


def test_the_first_study_finds_a_lead_of_30_percent_among_six_noisy_hosts():
    assert cases.decided(INIT, NOISY, hosts=6, lead=1.3, trials=400) >= 0.6


@pytest.mark.parametrize("design", [ARM_MOE, INIT], ids=["arm-moe", "init"])
@pytest.mark.parametrize("noises", [[QUIET] * 2, [NOISY] * 2, [NOISY, QUIET], [NOISY, QUIET, QUIET, QUIET]])
def test_instances_of_equal_types_seldom_have_a_leader(design, noises):
    assert cases.false_leaders(design, noises, trials=500) <= 0.05


@pytest.mark.parametrize("design", [ARM_MOE, INIT], ids=["arm-moe", "init"])
def test_a_lead_at_low_loads_alone_seldom_wins(design):
    chance = random.Random(0)
    steep = {"tiny": (lambda load: 25 * load, {})}
    early = {"tiny": (lambda load: 25 * load * (0.9 if load == design.loads[-1] else 1.6), {})}
    wins = 0
    for _ in range(trials := 200):
        runs = NoisyHost(chance, NOISY, "early").measure(design, early)
        ranking = cases.ranking_of(runs + NoisyHost(chance, NOISY, "steep").measure(design, steep))
        wins += ranking.decided and ranking.leader.series.name == "early"
    assert wins / trials <= 0.025


@pytest.mark.parametrize(("gain", "least", "most"), [(1.5, 0.85, 1), (1, 0, 0.05)])
def test_one_start_in_three_slices_as_in_the_demo_shows_a_gain_of_half(gain, least, most):
    chance = random.Random(gain)
    design = replace(INIT, loads=(1, 4), prompts=8, repeats=1, restart="repeat", start_seconds=10, wave_seconds=0.5)
    servers = {name: (cases.curve(speed), {"variant": name}) for name, speed in (("a", gain), ("b", 1))}
    studies = [NoisyHost(chance, NOISY).measure(design, servers, sliced=True) for _ in range(200)]
    assert max(run.slice["number"] for run in studies[0]) == 3
    assert least <= sum(cases.ranking_of(runs).decided for runs in studies) / len(studies) <= most


def test_equal_builds_pass_on_a_noisy_host_and_do_not_regress():
    found, _ = cases.verdicts(INIT, NOISY, loss=0, trials=150)
    assert (found["pass in time"] >= 0.8, found["regressed"] <= 0.025) == (True, True)


@pytest.mark.parametrize("fit", [True, False])
def test_a_7_percent_loss_seldom_passes(fit):
    assert cases.verdicts(INIT, NOISY, loss=0.07, trials=60, fit=fit)[0]["pass"] <= 0.025


def test_a_15_percent_loss_is_caught():
    assert cases.verdicts(INIT, NOISY, loss=0.15, trials=40)[0]["regressed"] >= 0.95


def test_tune_keeps_a_small_gain_on_a_quiet_host(local_host):
    subject = cases.tuned_subject(local_host)
    assert cases.tunings(subject, replace(QUIET, size=0.005), gain=1.08, trials=2)["kept"] == 1


def test_tune_keeps_a_gain_of_30_percent_on_a_noisy_host(local_host):
    assert cases.tunings(cases.tuned_subject(local_host), NOISY, gain=1.3, trials=15)["kept"] >= 0.8
