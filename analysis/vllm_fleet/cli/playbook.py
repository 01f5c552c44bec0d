"""Runs one of our playbooks through ansible-runner, and keeps what its steps answered."""

import json
import os
import shlex
import signal
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ansible_runner
import typer
from ansible.config.manager import ConfigManager, find_ini_config_file

from vllm_fleet.cli.display import Display
from vllm_fleet.cli.encodings import readable_file, readable_inventory
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.resources import resource
from vllm_fleet.contract.steps import CHECK_VARIABLES, LIST_PROBLEMS, REPORT, Answer, Step, WrittenReport

_SEARCH_PATHS = {
    "ANSIBLE_ROLES_PATH": "roles",
    "ANSIBLE_LIBRARY": "playbooks/library",
    "ANSIBLE_MODULE_UTILS": "playbooks/module_utils",
    "ANSIBLE_ACTION_PLUGINS": "playbooks/action_plugins",
    "ANSIBLE_FILTER_PLUGINS": "playbooks/filter_plugins",
}
_DEFAULT_INVENTORY = Path("inventory/hosts.yml")
_interrupted = threading.Event()


@dataclass(frozen=True)
class Target:
    """Which hosts, and with which variables."""

    inventory: list[str] | None = None
    limit: str | None = None
    extra_vars: list[str] | None = None

    def setting(self, **variables: object) -> "Target":
        """With these fleet_ variables too, but for those that are empty."""
        chosen = {f"fleet_{name}": value for name, value in variables.items() if value}
        return Target(self.inventory, self.limit, [*(self.extra_vars or []), *([json.dumps(chosen)] if chosen else [])])


@dataclass
class PlaybookResult:
    failures: dict[str, str] = field(default_factory=dict)  # By host.
    _answers: dict[str, dict[str, Any]] = field(default_factory=dict)  # By the `fleet` action's step, then by host.
    _complaints: dict[str, list[str]] = field(default_factory=dict)  # The hosts of each complaint about the input.

    def of(self, step: Step[Answer]) -> dict[str, Answer]:
        """The answer of each host on which the step succeeded."""
        return dict(sorted(self._answers.get(step.name, {}).items()))

    @property
    def reports(self) -> list[WrittenReport]:
        return [report for answer in self.of(REPORT).values() for report in answer["reports"]]

    def note(self, event: Mapping[str, Any]) -> None:
        """Take in one of ansible-runner's events."""
        data = event.get("event_data", {})
        result = data.get("res") or {}
        if event["event"] == "runner_on_ok" and "step" in result:
            self._answers.setdefault(result["step"], {})[data["host"]] = result
        elif event["event"] in ("runner_on_failed", "runner_on_unreachable"):
            message = str(result.get("msg", f"{data['task']} failed."))
            if result.get("refused"):  # It lists the problems of all hosts, whichever host's task made it.
                self.failures["preflight"] = message
            elif result.get("step") in (CHECK_VARIABLES.name, LIST_PROBLEMS.name):
                self._complaints.setdefault(message, []).append(data["host"])
            else:
                self.failures[data["host"]] = message

    def require_good_input(self, chatter: str, code: int) -> None:
        if self._complaints:
            lines = (f"{text} (hosts: {', '.join(sorted(hosts))})" for text, hosts in self._complaints.items())
            raise FleetError("\n".join(lines))
        if not self.of(CHECK_VARIABLES) and not self.failures:
            raise FleetError(
                f"No host was selected. Add yours to the inventory, and check -i, -l and -e.\n{chatter}".strip()
            )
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
    shown = display or Display()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: _interrupted.set())

    def on_event(event: dict[str, Any]) -> bool:
        outcome.note(event)
        shown.show(event)
        if event["event"] in ("verbose", "error", "warning"):
            chatter.append(event.get("stdout", ""))
        return False  # Keeps the event off the disk.

    # ansible-runner saves the environment, token included, so its folder is private and then deleted.
    with tempfile.TemporaryDirectory(prefix="vllm-fleet-") as private, ExitStack() as stack:
        if display is None:
            stack.enter_context(shown)
        runner = ansible_runner.run(
            private_data_dir=private,
            project_dir=str(Path.cwd()),
            playbook=str(resource(name)),
            cmdline=shlex.join(_arguments(target, Path(private))),
            envvars=_environment(),
            event_handler=on_event,
            cancel_callback=_interrupted.is_set,
            quiet=True,
            suppress_env_files=True,
            settings={"pexpect_timeout": 0.2},
        )
    if runner.status == "canceled":
        print("Stopped. A study that was launched goes on: see `vllm-fleet status` and `cancel`.", file=sys.stderr)
        raise typer.Exit(130)
    outcome.require_good_input("\n".join(line for line in chatter if line.strip()), runner.rc)
    return outcome


def _arguments(target: Target, scratch: Path) -> list[str]:
    inventories = target.inventory or []
    configured = ConfigManager(find_ini_config_file()).get_config_value_and_origin("DEFAULT_HOST_LIST")[1] != "default"
    if not inventories and not configured and _DEFAULT_INVENTORY.exists():
        inventories = [str(_DEFAULT_INVENTORY)]
    arguments = [word for inventory in inventories for word in ("-i", readable_inventory(inventory, scratch))]
    for variables in target.extra_vars or []:
        arguments += ["-e", f"@{readable_file(variables[1:], scratch)}" if variables.startswith("@") else variables]
    return arguments + (["-l", target.limit] if target.limit else [])


def _environment() -> dict[str, str]:
    config = find_ini_config_file() or str(resource("ansible.cfg"))
    return {
        "ANSIBLE_CONFIG": config,
        # ansible-runner would otherwise turn the check off.
        "ANSIBLE_HOST_KEY_CHECKING": str(ConfigManager(config).get_config_value("HOST_KEY_CHECKING")),
        "ANSIBLE_NOCOLOR": "1",
        # Its libraries' deprecation notices would end up in our error messages.
        "PYTHONWARNINGS": "ignore",
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        **{name: str(resource(folder)) for name, folder in _SEARCH_PATHS.items()},
    }
