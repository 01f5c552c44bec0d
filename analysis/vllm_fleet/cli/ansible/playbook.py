"""Runs one of our playbooks through ansible-runner, and keeps what its steps answered."""

import os
import shlex
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ansible_runner
import typer

from vllm_fleet.cli.ansible.check_inventory_files import require_utf8
from vllm_fleet.cli.ansible.config import AnsibleConfig
from vllm_fleet.cli.ansible.display import Display, step_of
from vllm_fleet.cli.ansible.interruption import exit_if_interrupted, is_interrupted
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.messages import why_ansible_stopped
from vllm_fleet.cli.ansible.passwords import answers_to_prompts
from vllm_fleet.cli.ansible.private_folder import end_playbook, playbook_environment, private_folder
from vllm_fleet.common.collection_files import resource
from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import (
    CHECK_VARIABLES,
    PREFLIGHT,
    SELECT_HOSTS,
    WRITE_REPORT,
    Answer,
    Step,
    WrittenReport,
)
from vllm_fleet.control.ansible.redact_errors import OutputFilter, without_quotations
from vllm_fleet.control.events import EVENTS_FILE, read_new_events
from vllm_fleet.study.invocation import INVOCATION

_DEFAULT_INVENTORY = Path("inventory/hosts.yml")
_RUN_NAME = "playbook"


class NoHostSelected(FleetError):
    """The inventories are sound, and leave no host of ours."""


@dataclass
class PlaybookResult:
    failures: dict[str, str] = field(default_factory=dict)  # By host.
    _answers: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)  # By step, each with its host.
    _complaints: dict[str, list[str]] = field(default_factory=dict)  # The hosts of each complaint about the input.

    def of(self, step: Step[Answer]) -> dict[str, Answer]:
        """The last answer of each host on which the step succeeded."""
        answers = {}
        for host, answer in self._answers.get(step.name, []):
            if step.with_key is None or step.with_key in answer:
                answers[host] = answer
        return dict(sorted(answers.items()))

    @property
    def reports(self) -> list[WrittenReport]:
        """One for each study."""
        reports = (answer["report"] for answer in self.of(WRITE_REPORT).values())
        return list({report["path"]: report for report in reports if report}.values())

    def note(self, event: Mapping[str, Any]) -> None:
        """Take in one of ansible-runner's events."""
        data = event.get("event_data", {})
        result = data.get("res") or {}
        step = step_of(event)
        if event["event"] == "runner_on_ok" and step:
            self._answers.setdefault(step, []).append((data["host"], result))
        elif event["event"] in ("runner_on_failed", "runner_on_unreachable"):
            message = without_quotations(str(result.get("msg", f"{data['task']} failed.")))
            # A playbook refuses filters that leave every host idle, with a task that is not ours.
            if step in (SELECT_HOSTS.name, CHECK_VARIABLES.name) or self._is_all_idle():
                self._complaints.setdefault(message, []).append(data["host"])
            else:
                self.failures[data["host"]] = message

    def _is_all_idle(self) -> bool:
        answers = self.of(PREFLIGHT).values()
        return bool(answers) and all(answer["state"] == "idle" and not answer["problems"] for answer in answers)

    def require_good_input(self, chatter: str, code: int, inventories: list[str]) -> None:
        if self._complaints:
            lines = (f"{text} (hosts: {', '.join(sorted(hosts))})" for text, hosts in self._complaints.items())
            raise FleetError("\n".join(lines))
        if not self.of(CHECK_VARIABLES) and not self.failures:
            if code and (cause := why_ansible_stopped(chatter, inventories)):
                raise FleetError(cause)
            remedy = "Add yours to the inventory, or name one with a comma, as in `-i myhost,`. Check -l and -e too."
            raise NoHostSelected(f"No host was selected. {remedy}")
        if code and not self.failures:
            self.failures["ansible"] = chatter

    def exit(self, failed: bool = False, with_reports: bool = True) -> None:
        for report in self.reports if with_reports else []:
            print(f"{report['headline']}\n\nReport: {report['path']}")
        for host, message in sorted(self.failures.items()):
            print("\n".join(f"{host}: {line}" for line in message.splitlines()), file=sys.stderr)
        raise typer.Exit(1 if self.failures or failed else 0)


def run_playbook(name: str, target: Target, display: Display | None = None) -> PlaybookResult:
    outcome = PlaybookResult()
    chatter: list[str] = []
    # In check mode, the changes are the command's answer, which it prints itself.
    shown = display or Display(target.verbosity, shows_changes=not target.check_mode)
    config = AnsibleConfig()
    inventories = inventories_of(target, config)
    require_utf8(inventories, target.extra_vars or [])
    passwords = answers_to_prompts(target.access, config)
    output = OutputFilter()

    def on_event(event: dict[str, Any]) -> bool:
        event["stdout"] = output.filter(event.get("stdout", ""))
        outcome.note(event)
        shown.show_runner_event(event)
        if event["event"] in ("verbose", "error", "warning"):
            chatter.append(event.get("stdout", ""))
        return False  # Keeps the event off the disk.

    def show_new_events() -> None:
        for event in read_new_events(events):
            shown.show(event)

    def is_cancelled() -> bool:
        """ansible-runner asks several times a second, which is also when the events are read."""
        show_new_events()
        if not is_interrupted():
            return False
        end_playbook(private)
        return True

    with private_folder() as private, (private / "events.jsonl").open("w+b") as events, ExitStack() as stack:
        _discard_what_is_written_to(private / "artifacts" / _RUN_NAME / "command")
        told = {EVENTS_FILE: events.name, INVOCATION: target.invocation.model_dump_json()}
        if display is None:
            stack.enter_context(shown)
        runner = ansible_runner.run(
            private_data_dir=str(private),
            ident=_RUN_NAME,
            project_dir=str(Path.cwd()),
            playbook=str(resource(name)),
            cmdline=shlex.join(_arguments(target, config)),
            envvars=config.environment(private) | playbook_environment(private) | told,
            passwords=passwords,
            fact_cache_type=None,  # Its own would take the place of the user's.
            event_handler=on_event,
            cancel_callback=is_cancelled,
            quiet=True,
            suppress_env_files=True,
            settings={"pexpect_timeout": 0.2, "suppress_output_file": True},
        )
        show_new_events()
    exit_if_interrupted()
    outcome.require_good_input("\n".join(line for line in chatter if line.strip()), runner.rc, inventories)
    return outcome


def _discard_what_is_written_to(path: Path) -> None:
    """Makes the path a pipe, because ansible-runner saves its arguments and environment there, with any token."""
    path.parent.mkdir(parents=True)
    os.mkfifo(path, 0o600)
    threading.Thread(target=path.read_bytes, daemon=True).start()


def inventories_of(target: Target, config: AnsibleConfig) -> list[str]:
    """The inventories that Ansible reads."""
    return named_inventories(target, config) or config.listed("DEFAULT_HOST_LIST")


def named_inventories(target: Target, config: AnsibleConfig) -> list[str]:
    """The inventories that Ansible is given with -i."""
    if not target.inventory and not config.user_names_an_inventory and _DEFAULT_INVENTORY.exists():
        return [str(_DEFAULT_INVENTORY)]
    return target.inventory or []


def _arguments(target: Target, config: AnsibleConfig) -> list[str]:
    inventories = named_inventories(target, config)
    arguments = [word for inventory in inventories for word in ("-i", inventory)]
    for variables in target.extra_vars or []:
        arguments += ["-e", variables]
    if target.limit:
        arguments += ["-l", target.limit]
    if target.check_mode:
        arguments.append("--check")
    if target.verbosity:
        arguments.append("-" + "v" * target.verbosity)
    return arguments + target.access.arguments()
