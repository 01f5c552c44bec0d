"""Confirms a number of hosts: simulate, replay one host's share, and step up if it misses.

See docs/internals/method.md.
"""

import math
from dataclasses import replace

from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.counting.estimate import Estimate, estimate_hosts
from vllm_fleet.counting.not_counted import NotCounted
from vllm_fleet.counting.replay_files import write_replays
from vllm_fleet.plan.request_logs import stored_log
from vllm_fleet.report.text.formatting import plural
from vllm_fleet.report.text.host_counts import assumptions, cautions
from vllm_fleet.results.measurement import Run
from vllm_fleet.search.budget import Budget
from vllm_fleet.search.capacity_answer import CapacityAnswer, CapacityGoal, empty_answer
from vllm_fleet.search.replay_round import MOST_ROUNDS, outcome_words, replay_seconds, replay_words
from vllm_fleet.search.rounds import NothingMeasured, Round, Rounds, Say, SearchStopped
from vllm_fleet.search.server_under_test import CountRequests, Subject
from vllm_fleet.study.workloads import ReplayFile

_LEAST_FIRST_RUNS = 3


def has_demand(subject: Subject) -> bool:
    """Whether there is traffic to count hosts for: a target rate, or a log with times."""
    if subject.study.target_rate:
        return True
    if subject.workload.dataset != "prompts":
        return False
    study = subject.study.model_copy(update={"workloads": {subject.workload_name: subject.workload}})
    return stored_log(study, subject.workload_name).summary.profile["arrivals"] is not None


class HostsSearch:
    """Confirms how many hosts of one server the log or the target rate takes."""

    def __init__(
        self,
        subject: Subject,
        goal: CapacityGoal,
        rounds: Rounds,
        count: CountRequests | None = None,
        say: Say = lambda _: None,
    ) -> None:
        self.subject = subject
        self.goal = replace(goal, slo=subject.applicable_slo(goal.slo))
        self._rounds = rounds
        self._count = count
        self._say = say
        self._budget = Budget(goal.max_minutes)
        self._settings = subject.server.settings

    def run(self) -> CapacityAnswer:
        subject = self.subject
        if subject.problems:
            raise SearchStopped(" ".join(subject.problems))
        if not subject.study.url:  # The server that `serve` would start, whose cache no replay's size may change.
            subject = subject.counted(subject.workload, self._count)
            sized = subject.as_sized()
            self._settings = sized.model_copy(
                update={"kv_cache_gib": subject.layout(sized).kv_cache_gib or sized.kv_cache_gib}
            )
        first = self._measure([], math.ceil(_LEAST_FIRST_RUNS / len(subject.workload.loads)))
        runs = first.runs
        if not any(run.is_sound for run in runs):
            raise NothingMeasured(f"{first.why_no_series(subject.server.variant)} Run again to go on from here.")
        estimate = self._estimate(runs)
        for _ in range(MOST_ROUNDS):
            hosts = estimate.next_to_replay
            if not hosts:
                break
            files = write_replays(
                estimate,
                hosts,
                subject.workload.rules.task,
                self._rounds.folder / ".replays",
                shares=self.goal.repeats,
                least_seconds=self.goal.seconds,
            )
            if not self._budget.allows(whole_runs=len(files), more_seconds=replay_seconds(files)):
                return self._answer(estimate, out_of_time=True)
            self._say(f"trying {plural(hosts, 'host')}, {replay_words(files)}")
            done = self._measure(files, repeats=1)
            estimate = self._estimate(runs)
            self._say(outcome_words(done, estimate, subject.server.variant))
        return self._answer(estimate, out_of_time=False)

    def _measure(self, replays: list[ReplayFile], repeats: int) -> Round:
        workload = self.subject.workload.model_copy(update={"replays": replays})
        variables = self.subject.variables({self.subject.server.variant: self._settings}, workload, repeats)
        done = self._rounds(variables | {"restart": "run"})  # Each start is a sample of the server's speed.
        self._budget.spend(done)
        return done

    def _estimate(self, runs: list[Run]) -> Estimate:
        """From all replays that the server has, as in the report, so that a new SLO repeats none."""
        replays = [run for run in self._rounds.stored_runs() if run.replay and run.fingerprint == runs[0].fingerprint]
        try:
            return estimate_hosts(runs, replays, self.goal.slo, self.subject.study.target_rate)
        except NotCounted as error:
            raise SearchStopped(f"Hosts cannot be counted: {error}.") from None

    def _answer(self, estimate: Estimate, out_of_time: bool) -> CapacityAnswer:
        answer = empty_answer(self.subject, self.goal.slo, "rate", self._settings)
        peak_rate = estimate.demand.peak_rate
        answer["out_of_time"] = out_of_time and not estimate.enough
        answer["peak_rate"] = peak_rate
        answer["routing"] = estimate.routing
        answer["hosts_needed"] = estimate.needed
        answer["hosts_enough"] = estimate.enough
        answer["notes"] = [assumptions(estimate), *cautions(estimate)] if estimate.needed else [estimate.why_none]
        answer["runs"] = self._budget.runs
        answer["loads"] = [
            {"value": peak_rate / each.hosts, "meets": each.meets, "hosts": each.hosts} for each in estimate.fleets
        ]
        if estimate.enough:
            rate = peak_rate / estimate.enough
            answer["capacity"] = answer["request_throughput"] = rate
            answer["at_least"] = estimate.enough == 1
            traffic = estimate.demand.traffic
            price = self.subject.study.price_per_hour
            if self.subject.workload.rules.task is ModelTask.GENERATE:
                tokens = answer["output_throughput"] = rate * float(traffic.replies.mean())
                answer["cost_per_million_output_tokens"] = price and price / (tokens * 3600) * 1e6
            else:
                tokens = answer["input_throughput"] = rate * float(traffic.prompts.mean())
                answer["cost_per_million_input_tokens"] = price and price / (tokens * 3600) * 1e6
        return answer
