"""The real hosts of `decide`, on which each step is a round of a search."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from vllm_fleet.cli.search.run_on_hosts import Search
from vllm_fleet.results.native.decision import Candidate
from vllm_fleet.search.decide.candidates import Setup
from vllm_fleet.search.rounds import Round, Rounds, SearchStopped, Variables
from vllm_fleet.search.server_under_test import with_load
from vllm_fleet.search.tune import Tuner, TuningGoal
from vllm_fleet.search.tuned_inventory import store_tuning
from vllm_fleet.study.workloads import ReplayFile


class RealHosts:
    def __init__(self, search: Search, setups: Mapping[str, Setup]) -> None:
        """`setups` are by their candidates' names."""
        self._search = search
        self._setups = setups
        self._rounds: list[Rounds] = []

    def setup_of(self, candidate: Candidate) -> Setup | None:
        """None if its host could not be read."""
        if not candidate.tuned_from:
            return self._setups.get(candidate.name)
        start = self._setups.get(f"{candidate.tuned_from} on {candidate.host}")
        return start.tuned_as(candidate) if start else None

    def measure(self, candidate: Candidate, starts: int) -> Round:
        setup = self._setup(candidate)
        subject = setup.subject
        variables = subject.variables({candidate.variant: subject.server.settings}, subject.workload, starts)
        try:
            return self._round(candidate, variables | {"quality": setup.is_checked, "stop_at_slo": True})
        except SearchStopped as error:
            # Such as an extra that cannot be installed. If the host is still sound, the fault is the candidate's.
            if (
                candidate.starts
                or not setup.is_ours
                or self._search.plan(candidate.host, variables)["state"] != "ready"
            ):
                raise
            return Round([], [str(error).splitlines()[0]], seconds=0)

    def replay(self, candidate: Candidate, file: ReplayFile) -> Round:
        subject = self._setup(candidate).subject
        workload = subject.workload.model_copy(update={"replays": [file]})
        return self._round(candidate, subject.variables({candidate.variant: subject.server.settings}, workload, 1))

    def tune(self, candidate: Candidate, in_flight: float, minutes: float) -> tuple[Candidate | None, float]:
        """Tunes for throughput at about the peak's load. The winner's own runs then show how it keeps the SLO."""
        subject = self._setup(candidate).subject
        loads = subject.workload.concurrency
        load = next((each for each in loads if each >= in_flight), loads[-1])
        subject = replace(subject, workload=with_load(subject.workload, "concurrency", [load]))
        search = self._search.within("tune")  # Or each trial would be a server in the decision's report.
        rounds = search.rounds(subject)
        self._rounds.append(rounds)
        count = partial(search.count_requests, candidate.host)
        tuner = Tuner(subject, TuningGoal(max_minutes=minutes), rounds, count, search.teller(subject))
        tuning = tuner.run()
        store_tuning(search.folder_of(candidate.host), tuning)
        return candidate.tuned_to(tuning.settings) if tuning.verdict == "better" else None, tuner.seconds

    def replay_folder(self, candidate: Candidate) -> Path:
        return self._search.folder_of(candidate.host) / ".replays"

    def side_by_side(self, jobs: Mapping[str, Callable[[], None]]) -> Mapping[str, str]:
        self._search.run({host: [job] for host, job in jobs.items()})
        return {host: cause for host, cause in self._search.failures.items() if host in jobs}

    def release(self, host: str) -> None:
        self._search.let_serve(host)

    def forget_failures(self) -> None:
        """So that the next command tries again what failed in this one."""
        for rounds in self._rounds:
            rounds.forget_failures()

    def _setup(self, candidate: Candidate) -> Setup:
        setup = self.setup_of(candidate)
        assert setup, "a host that could not be read gets no step"
        return setup

    def _round(self, candidate: Candidate, variables: Variables) -> Round:
        rounds = self._search.rounds_on(candidate.host, candidate.fingerprint)
        self._rounds.append(rounds)
        return rounds(variables)
