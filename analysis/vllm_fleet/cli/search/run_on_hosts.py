"""Runs a search on each host, side by side, with each round as an ordinary study."""

import copy
import json
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import typer

from vllm_fleet.cli.ansible.display import Display
from vllm_fleet.cli.ansible.interruption import despite_interruption, wait_for_threads
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.playbook import PlaybookResult, run_playbook
from vllm_fleet.cli.ansible.private_folder import private_folder
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.run_folders import search_study_name
from vllm_fleet.contract.action_results import CHECK_VARIABLES, COLLECT, PREFLIGHT, READ_VARIABLES, SURVEY, Preflight
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.control.events import Event
from vllm_fleet.control.preflight.quality_gate import QualityGate
from vllm_fleet.control.remote import OVERRIDES, SEARCH, host_folder
from vllm_fleet.search.rounds import RoundPlan, Rounds, Say, SearchStopped, Variables
from vllm_fleet.search.server_under_test import Subject
from vllm_fleet.search.upgrade_builds import UpgradeBuilds
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers

Found = TypeVar("Found")
_UNDECIDED = 3  # The exit code, as for an inconclusive verdict.
_HOSTS_AT_ONCE = 32  # Each holds an ansible-playbook.


@dataclass
class SearchedHost:
    study: Study
    facts: HostFacts
    folder: Path  # Of the search's study, on the controller.


class Search:
    """A search over the target's hosts, which it reads when it is made. Its study is named STUDY-`suffix`."""

    def __init__(
        self, target: Target, suffix: str, slo: str | None, variables: Mapping[str, Variables] | None = None
    ) -> None:
        """`variables` replace those of each host's study, in all its rounds."""
        self._variables = variables or {}
        self.target = target.setting(slo=slo)
        self.hosts: dict[str, SearchedHost] = {}
        with private_folder() as private:
            survey = _survey(_with_overrides(self.target, self._variables, private), private)
            for host, answer in survey.of(SURVEY).items():
                study = _read_study(answer["study_file"])
                name = search_study_name(study.study, suffix)
                folder = Path(survey.of(CHECK_VARIABLES)[host]["folder"]).with_name(name)
                self.hosts[host] = SearchedHost(study, answer["facts"], folder)
        self.failures = survey.failures
        self._display = Display(target.verbosity)
        self._id = uuid.uuid4().hex
        self._paused: set[str] = set()  # The hosts that may be holding a pause for the next round.

    def folder_of(self, host: str) -> Path:
        return host_folder(self.hosts[host].folder, host)

    def rounds(self, subject: Subject | UpgradeBuilds) -> Rounds:
        return self.rounds_on(subject.host_name, subject.fingerprint)

    def rounds_on(self, host: str, fingerprint: str) -> Rounds:
        return Rounds(self.folder_of(host), fingerprint, partial(self._launch, host))

    def within(self, suffix: str) -> "Search":
        """Returns a part of this search that keeps its runs in a study of its own, and shares all else."""
        part = copy.copy(self)
        part.hosts = {}
        for host, each in self.hosts.items():
            part.hosts[host] = replace(each, folder=each.folder.with_name(search_study_name(each.folder.name, suffix)))
        return part

    def plan(self, host: str, variables: Variables) -> Preflight:
        """Returns what `vllm-fleet plan` would say of a round."""
        with self._aimed_at([host], variables | {"study": self.hosts[host].folder.name}) as target:
            outcome = run_playbook("playbooks/preflight.yml", target, display=self._display)
        if answer := outcome.of(PREFLIGHT).get(host):
            return answer
        raise SearchStopped("\n".join(outcome.failures.values()))

    def say(self, text: str) -> None:
        self._display.say(text)

    def let_serve(self, host: str) -> None:
        """Brings back the host's served servers, if a round has paused them."""
        if host in self._paused:
            self._resume([host])

    def not_barred(self, host: str, subjects: list[Subject]) -> list[Subject]:
        """Returns the subjects that have not failed the quality check. If that leaves none, the host fails."""
        gate = QualityGate(host, self.hosts[host].study, self.hosts[host].facts)
        rulings = [(subject, gate.rule_on(subject.server)) for subject in subjects]
        kept = [subject for subject, ruling in rulings if not ruling.refusal]
        for _, ruling in rulings:
            if ruling.refusal and not kept:
                self._fail(host, ruling.refusal)
            elif words := ruling.refusal or ruling.warning:
                self._display.show(Event("warning", words, host))
        return kept

    def warn_of_quality(self, host: str) -> None:
        """Says which of the host's servers have not passed the quality check, although the search takes them all."""
        searched = self.hosts[host]
        gate = QualityGate(host, searched.study, searched.facts)
        for server in expand_servers(searched.study):
            if words := gate.rule_on(server).warning:
                self._display.show(Event("warning", words, host))

    def teller(self, subject: Subject) -> Say:
        return lambda words: self._display.show(Event("note", f"{subject.server.name}: {words}", subject.host_name))

    def count_requests(self, host: str, variables: Variables) -> int:
        """Returns the tokens of the round's longest request. If the host has not counted them, it is provisioned."""
        with self._aimed_at([host], variables | {"study": self.hosts[host].folder.name}) as target:
            if longest := self._longest_request(host, target):
                return longest
            provisioned = run_playbook("playbooks/provision.yml", target, display=self._display)
            if longest := self._longest_request(host, target):
                return longest
        raise SearchStopped("\n".join([*provisioned.failures.values(), "The host could not count the requests."]))

    def _longest_request(self, host: str, target: Target) -> int:
        with private_folder() as private:
            answer = _survey(target, private, self._display).of(SURVEY).get(host)
        return max(answer["longest_requests"], default=0) if answer else 0

    @contextmanager
    def keeping_pause(self) -> Iterator[None]:
        """Keeps the served servers that a round pauses paused until the block ends, however it ends."""
        try:
            yield
        finally:
            with despite_interruption(), self._display:
                self._resume(sorted(self._paused))

    def run_to_end(self, searches: Mapping[str, Sequence[Callable[[], Found]]]) -> list[Found]:
        """Runs a command's last searches, and lets each host serve again once it is done."""
        with self.keeping_pause():
            return self.run(searches, is_last=True)

    def run(self, searches: Mapping[str, Sequence[Callable[[], Found]]], is_last: bool = False) -> list[Found]:
        """Runs each host's searches in turn, and returns their answers. One that stops does not stop the others."""

        def on_host(host: str) -> list[Found]:
            answers = []
            for search in searches[host]:
                try:
                    answers.append(search())
                except (SearchStopped, FleetError) as error:
                    self._fail(host, str(error))
            if is_last:
                self.let_serve(host)
            return answers

        with self._display, ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
            futures = [pool.submit(on_host, host) for host in searches]
            wait_for_threads(futures)
        return [answer for future in futures for answer in future.result()]

    def report(self) -> list[str]:
        """Writes the reports, and returns their paths."""
        paths = []
        for folder in dict.fromkeys(each.folder for each in self.hosts.values() if each.folder.is_dir()):
            hosts = [host for host, each in self.hosts.items() if each.folder == folder]
            with self._aimed_at(hosts, {"study": folder.name, "baseline": None}) as target:
                outcome = run_playbook("playbooks/report.yml", target)
            self.failures = outcome.failures | self.failures
            paths += [report["path"] for report in outcome.reports]
        return paths

    def exit(self, lines: list[str], as_json: bool, failed: bool, undecided: bool) -> None:
        for line in lines:
            print(line, file=sys.stderr if as_json else sys.stdout)
        if undecided and not (failed or self.failures):
            raise typer.Exit(_UNDECIDED)
        PlaybookResult(failures=self.failures).exit(failed)

    def _resume(self, hosts: list[str]) -> None:
        if not hosts:
            return
        with self._aimed_at(hosts, {}) as target:
            outcome = run_playbook("playbooks/steps/resume.yml", target, display=self._display)
        self._paused.difference_update(hosts)
        for host, failure in outcome.failures.items():
            self._fail(host, failure)

    def _fail(self, host: str, failure: str) -> None:
        self.failures[host] = "\n".join(filter(None, [self.failures.get(host), failure]))

    def _launch(self, host: str, variables: Variables) -> RoundPlan:
        if self.hosts[host].study.pause_serving:
            self._paused.add(host)
        with self._aimed_at([host], variables | {"study": self.hosts[host].folder.name}) as target:
            outcome = run_playbook("playbooks/bench.yml", target, display=self._display)
        preflight = outcome.of(PREFLIGHT).get(host)
        collected = outcome.of(COLLECT).get(host)
        if preflight and preflight["assessment"]:
            skipped = [reason for each in preflight["assessment"]["skipped"] for reason in each["reasons"]]
        else:
            skipped = []
        if preflight and preflight["state"] == "idle":
            return RoundPlan([], skipped)
        if collected and collected["keys"] and all(collected["keys"]):
            return RoundPlan([key for key in collected["keys"] if key], skipped)
        raise SearchStopped("\n".join([*outcome.failures.values(), "Run the same command again to go on from here."]))

    @contextmanager
    def _aimed_at(self, hosts: list[str], variables: Variables) -> Iterator[Target]:
        with private_folder() as folder:
            limit = folder / "hosts"
            limit.write_text("\n".join(hosts))
            by_host = {host: self._variables.get(host, {}) | variables for host in hosts}
            target = _with_overrides(self.target, by_host, folder)
            # A search chooses its own loads, and needs each of them.
            yield replace(target.with_variables({SEARCH: self._id, "fleet_stop_at_slo": False}), limit=f"@{limit}")


def studies_of(target: Target) -> dict[str, Study]:
    """Returns the variables of each of the target's hosts, which need not have anything to run. It makes no login."""
    with private_folder() as private:
        target = target.with_variables({"survey_folder": str(private)})
        outcome = run_playbook("playbooks/steps/read_variables.yml", target)
        if outcome.failures:
            outcome.exit()
        return {host: _read_study(answer["study_file"]) for host, answer in outcome.of(READ_VARIABLES).items()}


def _read_study(path: str) -> Study:
    return Study.model_validate(json.loads(Path(path).read_bytes()))


def _with_overrides(target: Target, by_host: Mapping[str, Variables], folder: Path) -> Target:
    path = folder / "overrides.json"
    path.write_text(json.dumps(by_host))
    return target.with_variables({OVERRIDES: str(path)})


def _survey(target: Target, folder: Path, display: Display | None = None) -> PlaybookResult:
    return run_playbook("playbooks/steps/survey.yml", target.with_variables({"survey_folder": str(folder)}), display)
