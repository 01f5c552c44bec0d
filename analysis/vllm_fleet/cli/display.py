"""Shows what each host is doing, on standard error: live on a terminal, and as plain lines elsewhere."""

import time
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from vllm_fleet.control.progress import PROBLEM_PREFIX, PROGRESS_PREFIX


class Display:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._live = Progress(
            *columns, console=self._console, transient=True, refresh_per_second=1, disable=not self._console.is_terminal
        )
        self._rows: dict[str, TaskID] = {}
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._live.stop()

    def show(self, event: dict[str, Any]) -> None:
        data, line = event.get("event_data", {}), event.get("stdout", "").strip()
        if event["event"] == "runner_on_start" and not data["task"].startswith("Validating arguments"):
            self._update(data["host"], data["task"])
        elif (
            event["event"] == "runner_on_ok" and data["res"].get("step") == "list_problems" and data["res"]["problems"]
        ):
            self._console.print("\n".join(["Preflight found these problems:", *data["res"]["problems"]]))
        elif line.startswith(PROBLEM_PREFIX):
            self._console.print(line.removeprefix(PROBLEM_PREFIX))
        elif line.startswith(PROGRESS_PREFIX):
            host, _, text = line.removeprefix(PROGRESS_PREFIX).partition(": ")
            self._update(host, text)

    def _update(self, host: str, text: str) -> None:
        if not self._console.is_terminal:
            minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
            self._console.print(f"[{minutes:02d}:{seconds:02d}] {host}: {text}")
        elif host in self._rows:
            self._live.update(self._rows[host], description=f"{host}: {text}")
        else:
            self._rows[host] = self._live.add_task(f"{host}: {text}")
