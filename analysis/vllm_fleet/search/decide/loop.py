"""Takes one stage of steps after another, with the hosts side by side, until it can recommend or the time is up."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

from vllm_fleet.common.group_by import group_by
from vllm_fleet.counting.measured_candidate import MeasuredCandidate
from vllm_fleet.counting.replay_files import write_replays
from vllm_fleet.counting.standings import Standings
from vllm_fleet.report.options import Options
from vllm_fleet.report.text.decision import news_between
from vllm_fleet.report.text.formatting import plural
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.native.decision import Candidate, Decision
from vllm_fleet.search.capacity_answer import CapacityGoal
from vllm_fleet.search.decide.next_steps import Step, stages_wanted
from vllm_fleet.search.replay_round import MOST_ROUNDS, outcome_words, replay_seconds, replay_words
from vllm_fleet.search.rounds import NothingMeasured, Round, Say
from vllm_fleet.study.workloads import ReplayFile

_STARTS_IN_A_TUNING = 6  # With time for fewer, it could try little and confirm nothing.
_SHARE_FOR_A_TUNING = 0.4  # Of the time that is left.
_AMPLE_ROOM = 1.5  # If the hosts would do even so much slower, one replay shows that they are enough.


class Hosts(Protocol):
    """What the search needs of real hosts. Tests give it simulated ones."""

    def measure(self, candidate: Candidate, starts: int) -> Round:
        """Has the candidate run all its loads in each of so many starts, of which earlier rounds made the first."""

    def replay(self, candidate: Candidate, file: ReplayFile) -> Round: ...

    def tune(self, candidate: Candidate, in_flight: float, minutes: float) -> tuple[Candidate | None, float]:
        """Returns a new candidate if other settings are better, and the seconds that it took."""

    def replay_folder(self, candidate: Candidate) -> Path: ...

    def release(self, host: str) -> None: ...

    def side_by_side(self, jobs: Mapping[str, Callable[[], None]]) -> Mapping[str, str]:
        """Runs each host's job, and returns those that failed, with the cause."""


class Decider:
    def __init__(self, decision: Decision, runs: list[Run], options: Options, hosts: Hosts, say: Say) -> None:
        """It goes on from what `decision` and the stored `runs` hold, and keeps `decision` up to date."""
        assert options.slo
        self._decision = decision
        self._measured_with = partial(MeasuredCandidate, slo=options.slo, target_rate=options.target_rate)
        self._options = options
        self._hosts = hosts
        self._say = say
        self._measured = {each.name: self._measured_with(each, runs) for each in decision.candidates}
        self._replay_rounds: Counter[str] = Counter()
        self._spent: dict[str, float] = {}  # Each host's seconds in the present stage.

    def run(self, max_minutes: float, save: Callable[[Decision], None]) -> Standings:
        """Searches until nothing is left to measure or the time is up. A killed search repeats its unsaved stage."""
        decision = self._decision
        earlier = None
        while True:
            standings = Standings(decision, list(self._measured.values()), self._options.min_score)
            stages = [possible for steps in stages_wanted(standings) if (possible := self._possible(steps))]
            for words in news_between(earlier, standings, self._options.currency):
                self._say(words)
            self._release_hosts(standings, stages)
            save(decision)
            earlier = standings
            if not self._take_a_stage(stages, 60 * max_minutes - decision.seconds):
                decision.out_of_time = bool(stages)
                decision.has_ended = True
                save(decision)
                return standings

    def _possible(self, steps: list[Step]) -> list[Step]:
        gone = {*self._decision.released, *self._decision.failed_hosts}
        possible = []
        for step in steps:
            candidate = step.of.candidate
            has_tried_enough = step.kind == "replay" and self._replay_rounds[candidate.name] >= MOST_ROUNDS
            if candidate.host not in gone and not has_tried_enough:
                possible.append(step)
        return possible

    def _release_hosts(self, standings: Standings, stages: list[list[Step]]) -> None:
        """A host that is only a little behind is kept to the end, as a replay may yet add to the leader's hosts."""
        decision = self._decision
        by_host = group_by(standings.measured, lambda each: each.candidate.host)
        gone = {*decision.released, *decision.failed_hosts}
        if len(by_host) == 1 or (standings.leader and standings.leader.candidate.host in gone):
            return
        busy = {step.of.candidate.host for steps in stages for step in steps}
        is_over = standings.is_decided and not stages
        for host, own in by_host.items():
            if standings.leader in own or host in busy or host in gone:
                continue
            if is_over or all(map(standings.is_clearly_behind, own)):
                decision.released.append(host)
                self._hosts.release(host)
                self._say(f"The host {host} is no longer needed, and its runs are collected. You can end its rental.")

    def _take_a_stage(self, stages: list[list[Step]], seconds_left: float) -> bool:
        """Takes the first stage for which there is time, and returns whether there was one."""
        # A number that no replay has confirmed is worth little, so that time is kept back.
        kept_back = sum(self._expected_seconds(step) for steps in stages for step in steps if step.kind == "replay")
        for steps in stages:
            allowed = seconds_left if steps[0].kind == "replay" else seconds_left - kept_back
            if any(self._expected_seconds(step) < allowed for step in steps):
                self._take(steps, allowed)
                return True
        return False

    def _take(self, steps: list[Step], allowed: float) -> None:
        decision = self._decision
        by_host = group_by(steps, lambda step: step.of.candidate.host)
        self._spent = dict.fromkeys(by_host, 0)
        jobs = {host: partial(self._take_on_host, host, own, allowed) for host, own in by_host.items()}
        failed = self._hosts.side_by_side(jobs)
        seconds = max(self._spent.values())
        decision.seconds += seconds
        for host in {each.host for each in decision.candidates} - {*decision.released, *decision.failed_hosts}:
            decision.host_seconds[host] = decision.host_seconds.get(host, 0) + seconds
        decision.failed_hosts |= failed
        for host, cause in failed.items():
            self._say(f"The host {host} has failed, and gets no more work. {cause}")

    def _take_on_host(self, host: str, steps: list[Step], allowed: float) -> None:
        for step in steps:
            left = allowed - self._spent[host]
            if self._expected_seconds(step) >= left:
                continue
            if step.kind == "measure":
                self._measure(step.of.candidate, step.starts)
            elif step.kind == "tune":
                self._tune(step.of, max(left * _SHARE_FOR_A_TUNING, self._expected_seconds(step)))
            else:
                self._replay(step.of)

    def _expected_seconds(self, step: Step) -> float:
        candidate = step.of.candidate
        if step.kind == "tune":
            return _STARTS_IN_A_TUNING * candidate.seconds_a_start
        if step.kind == "replay":
            files = self._replay_files(step.of)
            return len(files) * candidate.seconds_a_start + replay_seconds(files)
        if candidate.starts:
            return (step.starts - candidate.starts) * candidate.seconds_a_start
        on_its_host = [each.seconds_a_start for each in self._decision.candidates if each.host == candidate.host]
        return min(filter(None, on_its_host), default=0)

    def _measure(self, candidate: Candidate, starts: int) -> None:
        done = self._hosts.measure(candidate, starts)
        self._spent[candidate.host] += done.seconds
        if done.skipped and not candidate.keys:
            candidate.refusal = " ".join(done.skipped)
            return
        told = [run for run in done.runs if run.is_sound or run.failed]
        has_the_start = any(run.repeat == starts and run.is_comparable for run in told)
        lacks_its_check = {run.key for run in done.runs if not run.is_comparable} - {run.key for run in told}
        if not has_the_start or lacks_its_check:
            raise NothingMeasured(f"{done.why_no_series(candidate.variant)} Run again to go on from here.")
        candidate.seconds_a_start = done.seconds / max(starts - candidate.starts, 1)
        candidate.starts = starts
        self._add(candidate, done)

    def _tune(self, measured: MeasuredCandidate, seconds: float) -> None:
        candidate = measured.candidate
        assert measured.estimate
        self._say(f"tuning {candidate.name} for up to {seconds / 60:.0f} minutes, as more speed would lower the cost")
        tuned, taken = self._hosts.tune(candidate, measured.estimate.in_flight_at_the_peak, seconds / 60)
        self._spent[candidate.host] += taken
        candidate.was_tuned = True
        if tuned:
            self._decision.candidates.append(tuned)
            self._measured[tuned.name] = self._measured_with(tuned, [])

    def _replay(self, measured: MeasuredCandidate) -> None:
        candidate = measured.candidate
        files = self._replay_files(measured)
        hosts = plural(files[0].replay["hosts"], "host")
        self._say(f"confirming {hosts} of {candidate.name}, {replay_words(files)}")
        self._replay_rounds[candidate.name] += 1
        runs, skipped = [], []
        for file in files:  # Each in a round of its own, and so on a fresh server.
            done = self._hosts.replay(candidate, file)
            self._spent[candidate.host] += done.seconds
            self._add(candidate, done)
            runs += done.runs
            skipped += done.skipped
        if estimate := self._measured[candidate.name].estimate:
            self._say(outcome_words(Round(runs, skipped, seconds=0), estimate, candidate.variant))

    def _replay_files(self, measured: MeasuredCandidate) -> list[ReplayFile]:
        estimate = measured.estimate
        assert measured.group and estimate and estimate.next_to_replay
        hosts = estimate.next_to_replay
        has_ample_room = estimate.would_do(hosts, 1 / (_AMPLE_ROOM * estimate.caution))
        return write_replays(
            estimate,
            hosts,
            measured.group.kind.task,
            self._hosts.replay_folder(measured.candidate),
            shares=1 if has_ample_room else CapacityGoal.repeats,
            least_seconds=CapacityGoal.seconds,
        )

    def _add(self, candidate: Candidate, done: Round) -> None:
        keys = {run.key for run in done.runs if run.key}
        kept = [run for run in self._measured[candidate.name].runs if run.key not in keys]
        candidate.keys = sorted({*candidate.keys, *keys})
        measured = self._measured[candidate.name] = self._measured_with(candidate, [*kept, *done.runs])
        candidate.refusal = candidate.refusal or measured.why_its_runs_failed
