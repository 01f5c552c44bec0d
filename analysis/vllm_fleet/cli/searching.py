"""Runs a search on each host, side by side, with each round as an ordinary study."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from vllm_fleet.cli.display import Display
from vllm_fleet.cli.playbook import PlaybookResult, Target, run_playbook
from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.remote import OVERRIDES, host_folder
from vllm_fleet.search.rounds import Ending, Rounds, SearchStopped
from vllm_fleet.search.subject import Subject
from vllm_fleet.study.schema import Study

Answer = TypeVar("Answer")
_HOSTS_AT_ONCE = 32  # Each holds an ansible-playbook.


@dataclass
class Surveyed:
    study: Study
    facts: dict[str, Any]
    folder: Path


class Search(Generic[Answer]):
    def __init__(self, target: Target, suffix: str, slo: str | None) -> None:
        self.target = target.setting(slo=slo)
        survey = run_playbook("playbooks/steps/survey.yml", self.target)
        self.failures = survey.failures
        self.hosts: dict[str, Surveyed] = {}
        for host, answer in survey.of("survey").items():
            if "study" in answer:
                study, folder = (
                    Study.model_validate(answer["study"]),
                    Path(survey.of("check_variables")[host]["folder"]),
                )
                self.hosts[host] = Surveyed(study, answer["facts"], folder.with_name(f"{study.study[:54]}-{suffix}"))
        self._display = Display()

    def folder_of(self, host: str) -> Path:
        return host_folder(self.hosts[host].folder, host)

    def rounds(self, subject: Subject) -> Rounds:
        return Rounds(self.folder_of(subject.host_name), subject.identity, partial(self._launch, subject.host_name))

    def run(self, searches: Mapping[str, Sequence[Callable[[], Answer]]]) -> list[Answer]:
        """A host's searches take turns. One that stops does not stop the others."""

        def on_host(host: str) -> list[Answer]:
            answers = []
            for search in searches[host]:
                try:
                    answers.append(search())
                except (SearchStopped, FleetError) as error:
                    self.failures[host] = "\n".join(filter(None, [self.failures.get(host), str(error)]))
            return answers

        with self._display, ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
            return [answer for answers in pool.map(on_host, searches) for answer in answers]

    def report(self, **variables: Any) -> list[str]:
        """The paths of the reports."""
        paths = []
        for folder in dict.fromkeys(each.folder for each in self.hosts.values() if each.folder.is_dir()):
            hosts = [host for host, each in self.hosts.items() if each.folder == folder]
            with self._aimed_at(hosts, {"study": folder.name, "baseline": None, **variables}) as target:
                outcome = run_playbook("playbooks/report.yml", target)
            self.failures = outcome.failures | self.failures
            paths += [each["path"] for answer in outcome.of("report").values() for each in answer.get("reports", [])]
        return paths

    def exit(self, lines: list[str], as_json: bool, failed: bool) -> None:
        for line in lines:
            print(line, file=sys.stderr if as_json else sys.stdout)
        PlaybookResult(failures=self.failures).exit(failed)

    def _launch(self, host: str, variables: dict[str, Any]) -> Ending:
        with self._aimed_at([host], variables | {"study": self.hosts[host].folder.name}) as target:
            outcome = run_playbook("playbooks/bench.yml", target, display=self._display)
        preflight = outcome.of("preflight").get(host, {})
        skipped = [reason for each in preflight.get("plan", {}).get("skipped", []) for reason in each["reasons"]]
        keys = outcome.of("collect").get(host, {}).get("keys", [])
        if (keys and all(keys)) or preflight.get("state") == "idle":
            return Ending(keys, skipped)
        raise SearchStopped("\n".join([*outcome.failures.values(), "Run the same command again to go on from here."]))

    @contextmanager
    def _aimed_at(self, hosts: list[str], variables: dict[str, Any]) -> Iterator[Target]:
        with tempfile.TemporaryDirectory(prefix="vllm-fleet-") as folder:
            overrides, limit = Path(folder, "round.json"), Path(folder, "hosts")
            overrides.write_text(json.dumps(variables))
            limit.write_text("\n".join(hosts))
            extra_vars = [*(self.target.extra_vars or []), json.dumps({OVERRIDES: str(overrides)})]
            yield replace(self.target, limit=f"@{limit}", extra_vars=extra_vars)
