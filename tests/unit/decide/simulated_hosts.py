"""`decide`'s own search on hosts whose truth is known, and a full grid on the same hosts to hold it against."""

import math
import random
from dataclasses import dataclass, replace
from itertools import product

from vllm_fleet.cli.commands.decide import DEFAULT_MINUTES
from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.standings import MOST_STARTS, Standings
from vllm_fleet.kinds import QUALITY
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_results
from vllm_fleet.results.load import Results
from vllm_fleet.results.measurement import OUR_TOOL, Load, MeasuredHost, Run
from vllm_fleet.results.native.decision import Candidate, Decision
from vllm_fleet.results.quality.generation import Scores
from vllm_fleet.search.decide.loop import Decider
from vllm_fleet.search.decide.workload import WAVES, loads_for
from vllm_fleet.search.rounds import Round, SearchStopped

from tests.fixtures.results import check_result
from tests.unit.counting.worlds import PATTERNS, Host, World, arrival_times, requests_at, seeded_host_type

START_SECONDS = 90
FIRST_START_SECONDS = 300  # It also downloads, compiles and checks the quality.
STARTS_IN_A_TUNING = 8
CORES = 16
GRID_REPEATS = (1, 2, 3, 4, 6, 8, MOST_STARTS)


class SimulatedHosts:
    """Each start of a server is slower or faster by `noise`. Tuning takes its time, and gains what `gains` says."""

    def __init__(self, world, noise=0.0, seed=0):
        self.world, self.noise, self.seed = world, noise, seed
        self.candidates, self.servers, self.gains, self.failures = [], {}, {}, {}
        self.steps, self.said, self.dead = [], [], set()
        self.answers = {}  # By server: the arguments of its quality check's result.

    def add(self, host, model, hardware, price=None, precision="bf16", cpu=None):
        name = model if precision == "bf16" else f"{model}-{precision}"
        names = {"server": name, "model": name, "model_id": f"acme/{model}", "family": model}
        quantize = precision if precision == "w8a8" else None
        candidate = Candidate(host=host, **names, quantize=quantize, build="default", variant="default", price=price)
        self.candidates.append(candidate)
        self._serve(candidate, hardware, cpu or f"the CPU of {host}")
        return candidate

    def decide(self, minutes=DEFAULT_MINUTES, decision=None, save=lambda decision: None, **options):
        decision = decision or Decision(candidates=[each.model_copy() for each in self.candidates])
        prices = {each.host: each.price for each in self.candidates if each.price}
        self.options = Options(slo=self.world.slo, prices=prices, target_rate=self.world.target_rate, **options)
        return Decider(decision, self.runs, self.options, self, self.said.append).run(minutes, save)

    def report(self, standings, **changes):
        """Writes the report in the world's folder, and returns its first screen."""
        results = Results(self.runs, decisions=[standings.decision])
        write_results(results, self.world.folder, replace(self.options, **changes))
        return (self.world.folder / "report.md").read_text().replace("\\", "").partition("## Terms")[0]

    @property
    def runs(self):
        return [run for server in self.servers.values() for run in (*server.runs, *server.replays)]

    def measure(self, candidate, starts):
        self.steps.append(("measure", candidate.name, starts))
        if candidate.host in self.dead:
            raise SearchStopped("It does not answer.")
        server = self.servers[candidate.name]
        seconds = 0
        for repeat in range(max((run.repeat for run in server.runs), default=0) + 1, starts + 1):
            loads = [Load("concurrency", value, WAVES * value) for value in loads_for(CORES, 256)]
            runs = [self._named(candidate, run) for run in server.one_start(loads, repeat)]
            seconds += FIRST_START_SECONDS if repeat == 1 else START_SECONDS
            seconds += sum(run.metrics["duration"] for run in runs)
        if candidate.server in self.answers and not any(run.own_scores for run in server.runs):
            scores = Scores(**check_result(**self.answers[candidate.server]))
            check = Run(self.world.folder, OUR_TOOL, {}, QUALITY, scores=scores, key="check", repeat=1, study="trial")
            server.runs.append(self._named(candidate, check))
        for run in server.runs:
            run.scores = next((each.scores for each in server.runs if each.own_scores), None)
        return Round([run for run in server.runs if run.repeat <= starts], [], seconds)

    def replay(self, candidate, file):
        self.steps.append(("replay", candidate.name, file.replay["hosts"]))
        run = self._named(candidate, self.servers[candidate.name].replay_file(file))
        return Round([run], [], START_SECONDS + run.metrics["duration"])

    def tune(self, candidate, in_flight, minutes):
        self.steps.append(("tune", candidate.name, in_flight))
        seconds = min(STARTS_IN_A_TUNING * candidate.seconds_a_start, 60 * minutes)
        if candidate.name not in self.gains:
            return None, seconds
        tuned = candidate.tuned_to({"max_num_seqs": 64})
        server = self.servers[candidate.name]
        self._serve(tuned, server.hardware.slowed(1 / self.gains[candidate.name]), server.cpu)
        return tuned, seconds

    def replay_folder(self, candidate):
        return self.world.folder / ".replays"

    def release(self, host):
        self.steps.append(("release", host, None))

    def side_by_side(self, jobs):
        for host, job in jobs.items():
            try:
                job()
            except SearchStopped as error:
                self.failures[host] = str(error)
        return {host: cause for host, cause in self.failures.items() if host in jobs}

    def _serve(self, candidate, hardware, cpu):
        self.servers[candidate.name] = Host(self.world, hardware, self.noise, self.seed, candidate.name)
        self.servers[candidate.name].cpu = cpu

    def _named(self, candidate, run):
        run.host = MeasuredHost(candidate.host, self.servers[candidate.name].cpu, physical_cores=CORES, memory_gib=64)
        run.model, run.model_name, run.family = candidate.model_id, candidate.model, candidate.family
        run.precision, run.variant = candidate.model.partition(f"{candidate.family}-")[2] or "bf16", candidate.variant
        run.key, run.fingerprint = f"{candidate.server}/{run.key}", candidate.server
        if not run.replay and run.requests:
            run.logged = {"prompt": sum(run.requests.input_lens), "reply": sum(run.requests.output_lens)}
        run.facts = {"vLLM": "0.31.0", "dtype": "bfloat16", "max_model_len": "8192", "kv_cache_gib": "12"}
        return run


def seeded_hosts(folder, seed, noise, types="abcd", models=("small", "large"), precisions=("bf16", "w8a8")):
    """Prices follow the hosts' sizes, so the best few candidates are often within a fifth of each other."""
    chance = random.Random(seed)
    pattern = PATTERNS[seed % len(PATTERNS)]
    rate, prompt, reply = chance.uniform(4, 12), chance.choice([80, 200, 400]), chance.choice([25, 50])
    times = arrival_times(chance, pattern, rate)
    middle = len(times) // 2  # A part of the log, so that a case takes seconds.
    requests = requests_at(chance, times[max(middle - 1200, 0) : middle + 1200], prompt, reply)
    slo = f"ttft:p95<{chance.choice([3, 5])}s,tpot:p95<{chance.choice([200, 300])}ms"
    hosts = SimulatedHosts(World(folder, requests, slo), noise, seed)
    slowness = dict(zip(models, (1, chance.uniform(1, 2)), strict=False))
    for name in types:
        hardware, price = seeded_host_type(chance)
        price = round(price, 2)
        gain = {"bf16": 1, "w8a8": chance.uniform(0.95, 1.6)}  # Not every CPU gains by 8 bits.
        for model, precision in product(models, precisions):
            hosts.add(name, model, hardware.slowed(slowness[model] / gain[precision]), price, precision)
    return hosts


@dataclass(frozen=True)
class Outcome:
    decided: bool
    misses: bool
    # Three senses of "over 10% dearer than the best". A safe order holds in 95% of its hosts' starts.
    is_dear: bool  # The chosen candidate's cheapest safe order, beside the cheapest of all.
    is_dear_at_mean_speeds: bool  # The same with no allowance for noise, so that the best may miss in half its starts.
    order_is_dear: bool  # The hosts that were recommended, beside the cheapest safe order.
    host_hours: float
    minutes: float
    finishing_hours: float  # For the winner's tuning and replays.


def holds_safely(hosts, name, count, routing, noise):
    hardware = hosts.servers[name].hardware.slowed(math.exp(1.645 * noise / count**0.5))
    return hosts.world.holds(hardware, count, routing)


def has_a_cheaper_order(hosts, cost, routing, noise):
    for each in hosts.candidates:
        count = math.ceil(round(cost / 1.1 / each.price, 9)) - 1
        if count and holds_safely(hosts, each.name, count, routing, noise):
            return True
    return False


def outcome_of(hosts):
    standings = hosts.decide()
    decision, leader, world = standings.decision, standings.leader, hosts.world
    server = hosts.servers[leader.candidate.name]
    routing, price = leader.estimate.routing, leader.candidate.price
    true_hosts = min(world.true_hosts(server.hardware, leader.count.needed, routing), 3 * leader.hosts_to_order)
    safe = true_hosts
    while safe < 3 * leader.hosts_to_order and not holds_safely(
        hosts, leader.candidate.name, safe, routing, hosts.noise
    ):
        safe += 1
    finishing = sum(START_SECONDS + run.metrics["duration"] for run in server.replays)
    finishing += leader.candidate.was_tuned * STARTS_IN_A_TUNING * leader.candidate.seconds_a_start
    return Outcome(
        decided=standings.is_decided,
        misses=true_hosts > leader.hosts_to_order,
        is_dear=has_a_cheaper_order(hosts, safe * price, routing, hosts.noise),
        is_dear_at_mean_speeds=has_a_cheaper_order(hosts, true_hosts * price, routing, noise=0),
        order_is_dear=has_a_cheaper_order(hosts, leader.hosts_to_order * price, routing, hosts.noise),
        host_hours=sum(decision.host_seconds.values()) / 3600,
        minutes=decision.seconds / 60,
        finishing_hours=finishing / 3600,
    )


def grid_of(hosts):
    """For each number of repeats, the hours of a grid of all candidates, and whether it leaves none of them open."""
    found = {}
    seconds = 0
    measured = {}
    settled = False
    for repeats in GRID_REPEATS:
        rounds = {each.name: hosts.measure(each, repeats) for each in hosts.candidates}
        seconds += sum(done.seconds for done in rounds.values())
        if not settled:  # More repeats are taken to settle it too, which flatters the grid.
            for each in hosts.candidates:
                runs = rounds[each.name].runs
                counted = each.model_copy(update={"starts": repeats, "keys": [run.key for run in runs]})
                measured[each.name] = MeasuredCandidate(counted, runs, hosts.world.slo, None)
            settled = not Standings(Decision(), list(measured.values()), None).open
        found[repeats] = (seconds / 3600, settled)
    return found
