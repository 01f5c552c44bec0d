"""Rounds without a host: each run's figures come from a function of its settings and load."""

import itertools
import random
from pathlib import Path

from vllm_fleet.results.measurement import OUR_TOOL, Load, Requests, Run
from vllm_fleet.search.rounds import Round
from vllm_fleet.search.server_under_test import subjects_on
from vllm_fleet.study.workloads import Workload

GIB = 2**30


def subject_of(local_host, nodes=2, **changes):
    """The stand-in's model on a host with 16 cores a node, and no BF16 instructions."""
    study = local_host.study(**{"enforce_eager": False, **changes})
    topology = {
        "online": f"0-{16 * nodes - 1}",
        "offline": "",
        "cores": [],
        "nodes": [{"id": n, "cpus": f"{16 * n}-{16 * n + 15}", "total_bytes": 64 * GIB} for n in range(nodes)],
    }
    machine = {"topology": topology, "affinity": None, "allowed_memory_nodes": None, "cgroup_memory_bytes": None}
    machine |= {"architecture": "x86_64", "cpu_flags": ["avx2"], "memory_bytes": 64 * nodes * GIB}
    (subject,) = subjects_on("here", study, local_host.facts(study) | machine, None)
    return subject


class Simulated:
    def __init__(self, speed, ttft=lambda settings, load: 0.1, noise=0.0, seed=0):
        """`speed` gives output tokens/s, or None for a crash."""
        self.speed, self.ttft, self.noise = speed, ttft, noise
        self.rng, self.starts, self.rounds = random.Random(seed), itertools.count(), []
        self.made = {}

    def __call__(self, variables):
        """As on a host, a run that an earlier round made is found again."""
        self.rounds.append(variables)
        (workload,) = map(Workload.model_validate, variables["workloads"].values())
        before = len(self.made)
        runs = []
        for (variant, settings), repeat, load in itertools.product(
            variables["variants"].items(), range(1, variables["repeats"] + 1), workload.loads
        ):
            key = (variant, repeat, Load(**load))
            if key not in self.made:
                self.made[key] = self._run(variant, settings, Load(**load))
                self.made[key].repeat = repeat
            runs.append(self.made[key])
        return Round(runs, [], seconds=60 * (len(self.made) - before))

    def _run(self, variant, settings, load):
        run = Run(Path("result.json"), OUR_TOOL, {}, variant=variant, load=load, sample=str(next(self.starts)))
        if (speed := self.speed(settings, load)) is None:
            run.mark("invalid", "The server died.")
            return run
        count, ttft = load.prompts, self.ttft(settings, load)
        run.metrics = {"output_throughput": speed * self.rng.lognormvariate(0, self.noise), "completed": count}
        run.metrics |= {"request_throughput": speed / 4, "duration": count / load.value}
        run.requests = Requests([ttft] * count, [ttft + 0.03] * count, [4] * count)
        return run
