"""A host whose speed is noisy, on which the product's own order of runs is carried out in simulated time."""

import math
from dataclasses import dataclass
from pathlib import Path

from vllm_fleet.contract.starts import step_of, team_of
from vllm_fleet.plan.run_order import Block, run_order
from vllm_fleet.plan.slices import SECONDS_BETWEEN_TURNS, slice_of, slices_for
from vllm_fleet.results.measurement import OUR_TOOL, Load, MeasuredHost, MeasuredWorkload, Run

from tests.unit.compare.studies import METRICS

WORKLOAD = MeasuredWorkload((("dataset", "random"),), False, "chat")


@dataclass(frozen=True)
class Noise:
    """The standard deviation of a run's log, be it whole or a slice, and the shares of its variance."""

    size: float
    of_start: float = 0.05
    of_drift: float = 0.5  # The rest is fast: new in each run, and for each metric.
    drift_seconds: float = 60  # In which the drift's correlation falls to 1/e.


@dataclass(frozen=True)
class Design:
    """A study's loads and repeats, and what they cost."""

    loads: tuple
    prompts: int
    repeats: int
    start_seconds: float
    wave_seconds: float  # For as many requests as are in flight.
    restart: str = "run"


class NoisyHost:
    def __init__(self, chance, noise, name="a", factor=1.0):
        self.chance, self.noise, self.factor = chance, noise, factor
        self.host = MeasuredHost(name, cpu=f"the CPU of {name}", physical_cores=64)
        self.seconds = 0.0
        self._drift = chance.gauss(0, 1)
        self._runs = {}
        self._launches = 0

    def measure(self, design, servers, *, sliced=False, fit=True, study="trial"):
        """Returns the study's runs, and makes those that it has not made before.

        `servers` are by name: each has its speed as a function of the load, and the labels of its runs.
        """
        self._launches += 1
        together = [list(servers)] if fit and len(servers) > 1 and (sliced or design.restart == "repeat") else []
        points = self._points(design, servers, sliced, bool(together))
        runs = []
        up = {}
        for index, repeat in run_order(points, design.repeats, design.restart, [Block(list(servers))], together):
            point = points[index]
            name = point["server"]
            start = (name, repeat, step_of(point) if design.restart == "run" else None)
            key = (name, repeat, step_of(point), point.get("slice", {}).get("number"))
            if key not in self._runs:
                up = {rival: up[rival] for rival in team_of(together, name) if rival in up}
                if name not in up or up[name][0] != start:
                    self._wait(design.start_seconds)
                    up[name] = (start, self.chance.gauss(0, 1))
                self._wait(_seconds(design, point["load"]) + SECONDS_BETWEEN_TURNS)
                self._runs[key] = self._run(point, repeat, *up[name], *servers[name], study)
            runs.append(self._runs[key])
        return runs

    def _points(self, design, servers, sliced, together):
        loads = [{"shape": "concurrency", "value": value, "prompts": design.prompts} for value in design.loads]
        parts = [{}]
        if sliced:
            loads = [slice_of(load) for load in loads]
            count = slices_for([design.start_seconds], [_seconds(design, load) for load in loads])
            parts = [
                {"slice": {"number": n + 1, "drawn_from": design.prompts, "together": together}} for n in range(count)
            ]
        common = {"workload": {"name": "chat"}}
        return [common | {"server": name, "load": load} | part for load in loads for name in servers for part in parts]

    def _wait(self, seconds):
        self.seconds += seconds
        kept = math.exp(-seconds / self.noise.drift_seconds)
        self._drift = kept * self._drift + math.sqrt(1 - kept**2) * self.chance.gauss(0, 1)

    def _run(self, point, repeat, start, of_start, speed_at, labels, study):
        noise = self.noise
        slow = math.sqrt(noise.of_start) * of_start + math.sqrt(noise.of_drift) * self._drift
        fast = math.sqrt(1 - noise.of_start - noise.of_drift)
        true = self.factor * speed_at(point["load"]["value"])
        speeds = [true * math.exp(noise.size * (slow + fast * self.chance.gauss(0, 1))) for _ in METRICS]
        metrics = dict(zip(METRICS, (speeds[0], 50_000 / speeds[1], 4000 / speeds[2]), strict=True))
        return Run(
            Path(self.host.name, "runs", str(len(self._runs)), "result.json"),
            OUR_TOOL,
            metrics | {"request_throughput": speeds[0] / 64},
            host=self.host,
            workload=WORKLOAD,
            load=Load(**point["load"]),
            sample=f"{self.host.name}/{start}",
            study=study,
            launch=str(self._launches),
            key=str(len(self._runs)),
            repeat=repeat,
            slice=point.get("slice"),
            **{"model_name": "tiny", "family": "tiny", "build": "default", "variant": "default"} | labels,
        )


def _seconds(design, load):
    return design.wave_seconds * load["prompts"] / load["value"]
