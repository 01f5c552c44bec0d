"""Shows what each host is doing, on standard error: live on a terminal, and as plain lines elsewhere."""

import threading
import time
from collections.abc import Mapping
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from vllm_fleet.cli.ansible.messages import warnings_in
from vllm_fleet.common.collection_files import COLLECTION_NAME
from vllm_fleet.control.events import Event

# Most tasks are over at once, or do not apply to the host, and are not worth a line.
_SLOW_TASK_SECONDS = 2


def step_of(event: Mapping[str, Any]) -> str | None:
    """The name of our plugin that one of ansible-runner's events is from."""
    collection, _, name = event.get("event_data", {}).get("task_action", "").rpartition(".")
    return name if collection == COLLECTION_NAME else None


class Display:
    def __init__(self, verbosity: int = 0, shows_changes: bool = True, holds_findings: bool = False) -> None:
        """With any verbosity, Ansible's own output is shown in place of ours, which it includes.

        `holds_findings` is for a command that prints the hosts' problems and warnings itself.
        """
        self.held_warnings: list[Event] = []
        self._holds_findings = holds_findings
        self._is_verbose = verbosity > 0
        self._shows_changes = shows_changes
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._live = Progress(
            *columns, console=self._console, transient=True, refresh_per_second=1, disable=not self._console.is_terminal
        )
        self._rows: dict[str, TaskID] = {}
        self._pending: dict[str, threading.Timer] = {}
        self._warned: set[str] = set()
        self._unread: list[str] = []
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._show_ansibles_warnings()
        for timer in self._pending.values():
            timer.cancel()
        if self._console.is_terminal:
            self._live.stop()

    def show(self, event: Event) -> None:
        if self._is_verbose:
            return
        if self._holds_findings and event.kind in ("warning", "problem"):
            if event.kind == "warning":
                self.held_warnings.append(event)
        elif event.kind == "progress" and event.host:
            if timer := self._pending.pop(event.host, None):
                timer.cancel()
            self._update(event.host, event.text)
        elif event.kind in ("warning", "note"):
            self._print_once(str(event))
        elif event.kind == "problem" or (event.kind == "change" and self._shows_changes):
            self._console.print("\n".join(event.lines))

    def say(self, text: str) -> None:
        """Shows a command's own words, which Ansible's output does not have."""
        self._console.print(text)

    def show_runner_event(self, event: dict[str, Any]) -> None:
        data = event.get("event_data", {})
        line = event.get("stdout", "").strip()
        if self._is_verbose:
            if line:
                self._console.print(line.replace("\r\n", "\n"))
            return
        self._unread.append(event.get("stdout", ""))
        # Until the playbook starts, each line is an event, and a warning's file is named on its second line.
        if event["event"] != "verbose":
            self._show_ansibles_warnings()
        if event["event"].startswith("runner_on_") and (timer := self._pending.pop(data.get("host"), None)):
            timer.cancel()
        if event["event"] == "runner_on_start":
            timer = self._pending[data["host"]] = threading.Timer(
                _SLOW_TASK_SECONDS, self._update, (data["host"], data["task"])
            )
            timer.start()

    def _show_ansibles_warnings(self) -> None:
        output, self._unread = self._unread, []
        for warning in warnings_in("\n".join(output)):
            self._print_once(warning)

    def _print_once(self, line: str) -> None:
        if line not in self._warned:
            self._warned.add(line)
            self._console.print(line)

    def _update(self, host: str, text: str) -> None:
        if not self._console.is_terminal:
            minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
            self._console.print(f"[{minutes:02d}:{seconds:02d}] {host}: {text}")
        elif host in self._rows:
            self._live.update(self._rows[host], description=f"{host}: {text}")
        else:
            self._rows[host] = self._live.add_task(f"{host}: {text}")
