"""Seeded traffic and hosts on the ground truth, and the product's whole way from their runs to a confirmed order."""

import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from vllm_fleet.contract import metrics
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.request_log import traffic_file
from vllm_fleet.counting.estimate import estimate_hosts
from vllm_fleet.counting.replay_files import write_replays
from vllm_fleet.request_log.reader import read_log
from vllm_fleet.request_log.summary import Wanted
from vllm_fleet.results.measurement import OUR_TOOL, Load, MeasuredHost, MeasuredWorkload, Requests, Run, ServerLimits
from vllm_fleet.search.replay_round import MOST_ROUNDS
from vllm_fleet.study.slo import parse_slo

from tests.unit.counting.ground_truth import BLOCK, Hardware, Request, carry, keeps_the_slo

PATTERNS = ("poisson", "bursty", "daily")
WORKLOAD = MeasuredWorkload((("dataset", "prompts"),), False, "log")
SMALL = Hardware(reading=0.08, row=0.0012, tile=8, attention=0.004, most_batch=32, cache_tokens=60_000)


def arrival_times(chance, pattern, rate):
    """About `rate` a second at the peak. A day lasts an hour here, which is still hundreds of replies."""
    seconds = 3600 if pattern == "daily" else 1500
    times, now, burst_end, next_burst = [], 0.0, 0.0, chance.uniform(0, 150)
    while (now := now + chance.expovariate(2.5 * rate)) < seconds:
        if now > next_burst:
            burst_end = now + chance.uniform(10, 30)
            next_burst = burst_end + chance.expovariate(1 / 100)
        share = {
            "poisson": 1,
            "bursty": 2.5 if now < burst_end else 0.5,
            "daily": 0.1 + 0.9 * math.sin(math.pi * now / seconds) ** 4,
        }
        if chance.random() < share[pattern] / 2.5:
            times.append(now)
    return times


def requests_at(chance, times, prompt, reply, turns=1):
    """With `turns`, each continues one of the open conversations, and all begin with one block of a system prompt."""
    requests, open_conversations = [], []
    for number, time in enumerate(times):
        added = 8 + int(min(chance.lognormvariate(math.log(prompt), 0.5), 4 * prompt))
        answer = 2 + int(min(chance.lognormvariate(math.log(reply), 0.5), 4 * reply))
        name, turn, length = number, 1, added + BLOCK * (turns > 1)
        if len(open_conversations) > 100:
            name, turn, length = open_conversations.pop(chance.randrange(len(open_conversations)))
            turn, length = turn + 1, length + added
        blocks = [f"{name}-{block}" for block in range(length // BLOCK)] + [f"end {number}"] * (length % BLOCK > 0)
        if turns > 1:
            blocks[0] = "system"
        if turn < turns:
            open_conversations.append((name, turn, length + answer))
        requests.append(Request(time, length, answer, blocks, name))
    return requests


class World:
    """One log, and a folder with its traffic as a study keeps it."""

    def __init__(self, folder: Path, requests, slo, has_times=True, target_rate=None):
        self.folder, self.requests, self.slo, self.target_rate = folder, requests, parse_slo(slo), target_rate
        rows = []
        for each in requests:
            row = {"prompt_tokens": each.prompt, "completion_tokens": each.reply, "session_id": f"c{each.conversation}"}
            if each.blocks[0] == "system":
                row["hash_ids"] = each.blocks
            rows.append(row | ({"timestamp": 1.8e9 + each.time} if has_times else {}))
        reading = read_log("log.jsonl", rows, Wanted(ModelTask.GENERATE, 8, 8, None, None, 0))
        self.profile = reading.summary.profile
        folder.mkdir(parents=True, exist_ok=True)
        (folder / traffic_file(self.profile)).write_bytes(reading.traffic.as_bytes())

    def holds(self, hardware, hosts, routing):
        done = carry(hardware, self.requests, hosts, routing == "conversations")
        return keeps_the_slo(done, *(each.limit_ms / 1000 for each in self.slo.objectives))

    def true_hosts(self, hardware, near, routing):
        """Returns infinity if three times as many do not do."""
        too_few, enough = 0, near
        while not self.holds(hardware, enough, routing):
            too_few, enough = enough, math.ceil(enough * 1.15)
            if enough > 3 * near + 3:
                return math.inf
        while enough - too_few > 1:
            hosts = (too_few + enough + 1) // 2 if too_few else min(int(enough * 0.9), enough - 1)
            too_few, enough = (too_few, hosts) if self.holds(hardware, hosts, routing) else (hosts, enough)
        return enough


class Host:
    """Each start of its server is slower or faster by `noise`, the standard deviation of its log."""

    def __init__(self, world, hardware, noise=0.0, seed=0, name="a"):
        self.world, self.hardware, self.noise, self.name = world, hardware, noise, name
        self.chance = random.Random(f"{seed} {name}")
        self.runs, self.replays = [], []

    def closed_loops(self, loads=(1, 4, 16), prompts=64, repeats=1):
        for repeat in range(1, repeats + 1):
            for value in loads:
                sent = self._sample(prompts, repeat)
                self.runs.append(self._run(sent, Load("concurrency", value, prompts), repeat, concurrency=value))
        return self.runs

    def one_start(self, loads, repeat):
        """All the loads on one server, as with `fleet_restart: repeat`."""
        hardware = self._started()
        for load in loads:
            run = self._run(self._sample(load.prompts, repeat), load, repeat, load.concurrency, hardware)
            run.sample = f"{self.name}/start {repeat}"
            self.runs.append(run)
        return self.runs[-len(loads) :]

    def rates(self, loads, prompts=64, repeats=1):
        for repeat in range(1, repeats + 1):
            for value in loads:
                times = np.cumsum(np.random.default_rng(repeat).exponential(size=prompts))
                times *= prompts / value / times[-1]
                rows = self._sample(prompts, repeat)
                sent = [Request(time, row.prompt, row.reply, row.blocks) for time, row in zip(times, rows, strict=True)]
                self.runs.append(self._run(sent, Load("rate", value, prompts), repeat))
        return self.runs

    def estimate(self):
        return estimate_hosts(self.runs, self.replays, self.world.slo, self.world.target_rate)

    def confirm(self):
        estimate = self.estimate()
        for _ in range(MOST_ROUNDS):
            hosts = estimate.next_to_replay
            if not hosts:
                break
            self.replay(estimate, hosts)
            estimate = self.estimate()
        return estimate

    def replay(self, estimate, hosts, shares=3):
        folder = self.world.folder / ".replays"
        for file in write_replays(estimate, hosts, ModelTask.GENERATE, folder, shares=shares, least_seconds=60):
            self.replay_file(file)

    def replay_file(self, file):
        rows = map(json.loads, Path(file.path).read_text().splitlines())
        sent = [Request(row["timestamp"], row["input_length"], row["output_length"], row["hash_ids"]) for row in rows]
        run = self._run(sent, Load("replayed rate", file.rate, file.prompts), repeat=1)
        run.replay, run.profile = file.replay, None
        self.replays.append(run)
        return run

    def _started(self):
        return self.hardware.slowed(math.exp(self.chance.gauss(0, self.noise)))

    def _sample(self, prompts, repeat):
        """Whole conversations, which are the same for every host."""
        by_conversation = {}
        for each in self.world.requests:
            by_conversation.setdefault(each.conversation, []).append(each)
        drawn = random.Random(repeat).sample(list(by_conversation.values()), prompts)
        return [each for conversation in drawn for each in conversation][:prompts]

    def _run(self, sent, load, repeat, concurrency=None, hardware=None):
        number = len(self.runs) + len(self.replays)
        hardware = hardware or self._started()
        done = carry(hardware, sent, concurrency=concurrency, seed=self.chance.random())
        seconds = max(each.end for each in done) - done[0].time
        read, written = sum(each.prompt for each in done), sum(each.reply for each in done)
        figures = {
            metrics.COMPLETED: len(done),
            metrics.DURATION: seconds,
            metrics.INPUT_TOKENS: read,
            metrics.OUTPUT_TOKENS: written,
            metrics.REQUEST_THROUGHPUT: len(done) / seconds,
            metrics.OUTPUT_THROUGHPUT: written / seconds,
            metrics.CACHE_HIT_RATE: 100 * sum(each.cached for each in done) / read,
        }
        columns = [(e.first - e.time, e.end - e.time, e.reply, e.prompt, e.time - done[0].time) for e in done]
        return Run(
            self.world.folder / self.name / "runs" / str(number) / "result.json",
            OUR_TOOL,
            figures,
            requests=Requests(*zip(*columns, strict=True), are_in_order=True),
            host=MeasuredHost(self.name, cpu=f"the CPU of {self.name}", physical_cores=64),
            workload=WORKLOAD,
            load=load,
            sample=f"{self.name}/{number}",
            key=str(number),
            repeat=repeat,
            seed=str(repeat),
            profile=self.world.profile,
            limits=ServerLimits(batch=hardware.most_batch, cache_tokens=hardware.cache_tokens),
            fingerprint="server",
            **{"study": "trial", "model_name": "tiny", "family": "tiny", "build": "default", "variant": "default"},
        )


@dataclass(frozen=True)
class Ordered:
    """How the product's order of one type of host compares with the truth."""

    price: float
    needed: int | None
    enough: int | None
    true: float
    holds: bool
    replays: int


def seeded_host_type(chance):
    """Returns its hardware, and a price that follows its size."""
    size = chance.uniform(0.8, 2.2)
    hardware = Hardware(
        reading=chance.uniform(0.07, 0.11) / size**0.5,
        row=chance.uniform(0.001, 0.002) / size,
        tile=chance.choice([4, 8, 16]),
        attention=chance.uniform(0.002, 0.01) / size,
        most_batch=chance.choice([16, 32, 128]),
        cache_tokens=chance.choice([30_000, 100_000]),
    )
    return hardware, size * chance.uniform(0.85, 1.15)


def seeded_case(folder, seed, pattern, noise, types=2):
    """Returns an order for each of some types of host, whose prices leave them within a factor of two or so."""
    chance = random.Random(f"{seed} {pattern}")
    rate, prompt, reply = chance.uniform(4, 12), chance.choice([80, 200, 400]), chance.choice([25, 50])
    turns = 4 if pattern != "poisson" and seed % 3 == 0 else 1
    requests = requests_at(chance, arrival_times(chance, pattern, rate), prompt / (2 if turns > 1 else 1), reply, turns)
    slo = f"ttft:p95<{chance.choice([3, 5])}s,tpot:p95<{chance.choice([200, 300])}ms"
    world = World(folder, requests, slo, *((False, rate) if pattern == "poisson" else ()))
    orders = []
    for name in "abc"[:types]:
        hardware, price = seeded_host_type(chance)
        host = Host(world, hardware, noise, seed, name)
        host.closed_loops()
        found = host.confirm()
        true = world.true_hosts(hardware, found.needed or 30, found.routing)
        holds = bool(found.enough) and world.holds(hardware, found.enough, found.routing)
        orders.append(Ordered(price, found.needed, found.enough, true, holds, len(host.replays)))
    return orders


def rates_of(cases):
    """Returns the shares that docs/internals/benchmarks.md gives, for the orders of several cases."""
    orders = [each for case in cases for each in case if each.true < math.inf]
    confirmed = [each for case in cases for each in case if each.enough]
    dear = []
    for case in cases:
        if counted := [each for each in case if each.needed]:
            chosen = min(counted, key=lambda each: (each.enough or each.needed) * each.price)
            dear.append(chosen.true * chosen.price > 1.1 * min(each.true * each.price for each in case))
    return {
        "orders": len(orders),
        "confirmed": np.mean([each.enough is not None for each in orders]),
        "misses": np.mean([not each.holds for each in confirmed]),
        "median order": np.median([each.enough / each.true for each in confirmed]),
        "median estimate": np.median([each.needed / each.true for each in confirmed]),
        "over 10% dearer": np.mean(dear),
        "replays": np.mean([each.replays for each in orders]),
    }
