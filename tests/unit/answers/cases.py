"""How often the product answers, and how often wrongly.

Run it as a module for the table in docs/internals/method.md.
"""

import math
import random
import statistics
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml
from vllm_fleet.common.collection_files import resource
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.options import Options
from vllm_fleet.results.load import Results
from vllm_fleet.search.rounds import Round
from vllm_fleet.search.stopping_rule import look_until_decided, next_look
from vllm_fleet.search.tune import Tuner, TuningGoal
from vllm_fleet.study.variables import load_study

from tests.unit.answers.noisy_host import Design, Noise, NoisyHost
from tests.unit.compare.studies import verdict_on
from tests.unit.local_host import LocalHost
from tests.unit.search.simulated import subject_of

MAX_REPEATS = 20
NOISY = Noise(0.12)
QUIET = Noise(0.03)
NOISES = {
    "usual": NOISY,
    "slow-drift": replace(NOISY, drift_seconds=600),
    "unequal-starts": replace(NOISY, of_start=1 / 3, of_drift=1 / 3),
}


def design_of(variables, start_seconds, wave_seconds):
    study = load_study(variables)
    (workload,) = study.workloads.values()
    return Design(
        tuple(workload.concurrency), workload.prompts, study.repeats, start_seconds, wave_seconds, study.restart
    )


ARM_MOE = design_of({"fleet_preset": "arm-moe"}, start_seconds=180, wave_seconds=40)
INIT = design_of(yaml.safe_load(resource("templates/init/study.yml.example").read_text()), 60, 4)


def curve(factor=1.0):
    return lambda load: factor * 25 * load**0.6


def ranking_of(runs):
    return Findings(Results(runs), Options(), Path()).groups[0].fastest


def leaders(design, noises, factors, trials, between_instances=0.0):
    """The shares of studies that name the first host as the leader, another host, or none."""
    chance = random.Random(repr((design, noises, factors)))
    found = Counter()
    for _ in range(trials):
        runs = []
        for number, (noise, factor) in enumerate(zip(noises, factors, strict=True)):
            instance = factor * math.exp(chance.gauss(0, between_instances))
            host = NoisyHost(chance, noise, f"h{number}", instance)
            runs += host.measure(design, {"tiny": (curve(), {})})
        ranking = ranking_of(runs)
        if ranking.decided and not ranking.standing("tied"):
            found["first" if ranking.leader.series.labels.host == "h0" else "another"] += 1 / trials
    return found


def decided(design, noise, hosts, lead, trials):
    """One host leads, and all the others are equal, which is the hardest field to beat."""
    return leaders(design, [noise] * hosts, [lead] + [1] * (hosts - 1), trials)["first"]


def false_leaders(design, noises, trials):
    """Each host is an instance of an equally fast type, though their records do not show them to be alike."""
    return leaders(design, noises, [1] * len(noises), trials, between_instances=0.05).total()


def upgrade_check(chance, design, noise, loss, fit):
    host = NoisyHost(chance, noise)
    builds = {"old": (curve(), {"build": "old"}), "new": (curve(1 - loss), {"build": "new"})}

    def judge_at(repeats, alpha):
        runs = host.measure(replace(design, repeats=repeats, restart="repeat"), builds, sliced=True, fit=fit)
        return verdict_on(runs, alpha=alpha)

    look = look_until_decided(judge_at, next_look(0, MAX_REPEATS), MAX_REPEATS, lambda _: True)
    return look.outcome.verdict, host.seconds / 3600


def verdicts(design, noise, loss, trials, fit=True):
    """The shares of each verdict, that of a pass within 4 hours, and the median hours."""
    chance = random.Random(repr((design, noise, loss)))
    checks = [upgrade_check(chance, design, noise, loss, fit) for _ in range(trials)]
    found = Counter({verdict: count / trials for verdict, count in Counter(each for each, _ in checks).items()})
    found["pass in time"] = sum(verdict == "pass" and hours <= 4 for verdict, hours in checks) / trials
    return found, statistics.median(hours for _, hours in checks)


class TunedHost:
    """The rounds of `tune` on a noisy host, where only the lack of the prefix cache is worth anything."""

    def __init__(self, chance, noise, gain, fit):
        self.host, self.gain, self.fit = NoisyHost(chance, noise), gain, fit

    def __call__(self, variables):
        servers = {
            name: (curve(1 if settings["prefix_caching"] else self.gain), {"variant": name})
            for name, settings in variables["variants"].items()
        }
        design = replace(INIT, loads=INIT.loads[-1:], repeats=variables["repeats"], restart="repeat")
        before = self.host.seconds
        runs = self.host.measure(design, servers, sliced=variables["slices"] != 1, fit=self.fit)
        return Round(runs, [], self.host.seconds - before)


def tunings(subject, noise, gain, trials, fit=True):
    """The shares of each verdict, and that of tunings which keep the setting that gains."""
    chance = random.Random(repr((noise, gain)))
    found = Counter()
    for _ in range(trials):
        tuning = Tuner(subject, TuningGoal(), TunedHost(chance, noise, gain, fit)).run()
        found[tuning.verdict] += 1 / trials
        found["kept"] += (tuning.settings.get("prefix_caching") is False) / trials
    return found


def tuned_subject(local_host):
    return subject_of(local_host, knobs={"prefix_caching": [True, False]})


def _table(trials, noises):
    def row(case, share_of):
        print(f"| {case} | {' | '.join(share_of(noise) for noise in noises)} |", flush=True)

    def quiet(noise):
        return replace(noise, size=0.03)

    def worst_false_leader(noise):
        fields = [[noise] * 2, [noise] * 6, [quiet(noise)] * 2, [noise, quiet(noise)], [noise, *[quiet(noise)] * 5]]
        return f"{max(false_leaders(design, field, trials) for design in (ARM_MOE, INIT) for field in fields):.1%}"

    def worst_arm_moe(noise):
        shares = [
            decided(ARM_MOE, each, hosts, 2, trials // 2) for each in (noise, quiet(noise)) for hosts in (2, 4, 6)
        ]
        return f"{min(shares):.0%}"

    @cache
    def checked(design, noise, loss, fit):
        return verdicts(design, noise, loss, trials // 2, fit)

    def check(verdict, loss=0, design=INIT, fit=True):
        def share(noise):
            found, hours = checked(design, noise, loss, fit)
            return f"{found[verdict]:.1%} ({hours:.1f} h)"

        return share

    def tuned(outcome, gain, fit=True):
        return lambda noise: f"{tunings(subject, noise, gain, trials // 10, fit)[outcome]:.0%}"

    with tempfile.TemporaryDirectory() as folder:
        subject = tuned_subject(LocalHost(Path(folder)))
    row("arm-moe, a lead of 2x", worst_arm_moe)
    row("init, a lead of 30%", lambda noise: f"{decided(INIT, noise, 6, 1.3, trials):.0%}")
    row("the same with 3 repeats", lambda noise: f"{decided(replace(INIT, repeats=3), noise, 6, 1.3, trials):.0%}")
    row("a leader among equals", worst_false_leader)
    row("equal builds pass in time", check("pass in time"))
    row("the same, apart", check("pass in time", fit=False))
    row("equal builds pass, arm-moe", check("pass", design=ARM_MOE))
    row("equal builds regress", check("regressed"))
    row("a 7% loss passes", check("pass", 0.07))
    row("a 15% loss regresses", check("regressed", 0.15))
    row("tune keeps 1.3x", tuned("kept", 1.3))
    row("the same, apart", tuned("kept", 1.3, fit=False))
    row("tune finds a false gain", tuned("better", 1))


if __name__ == "__main__":
    _table(int(sys.argv[1]), [NOISES[name] for name in sys.argv[2:] or NOISES])
