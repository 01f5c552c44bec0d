"""What a step works with: the plan, the secrets, and ways to report to the controller."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from vllm_fleet.common.downloads import fetch
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.progress import reporting_progress
from vllm_fleet.common.secrets import hide, without_concealed
from vllm_fleet.contract.plan import Download
from vllm_fleet.contract.provisioning import StepEvent, StepInput
from vllm_fleet.host.system.account import as_account
from vllm_fleet.host.system.os_interface import Machine


class Setup:
    def __init__(self, machine: Machine, given: StepInput, emit: Callable[[StepEvent], None]) -> None:
        self.machine = machine
        self.paths = machine.paths
        self.plan = given["plan"]
        self.secrets = given["secrets"]
        self.missing_models = given["models"]
        self.open_questions = given["questions"]
        self.checkpoint_orders = given["checkpoints"]
        self.quantizer = given["quantizer"]
        self.calibrations = given["calibrations"]
        self.closed_network = given["closed_network"]
        self.problems: list[str] = []
        self.emit = emit

    def without_secrets(self, text: str) -> str:
        return hide(text, self.secrets["hidden"])

    def warn(self, text: str) -> None:
        self.emit({"kind": "warning", "text": self.without_secrets(text)})

    @contextmanager
    def may_fail(self, subject: str) -> Iterator[None]:
        """Turns a failure in the block into a problem, which costs only the runs that need the subject."""
        try:
            yield
        except (FleetError, OSError) as error:
            problem = self.without_secrets(f"{subject}: {error}")
            self.problems.append(problem)
            self.emit({"kind": "problem", "text": problem})

    def doing(self, doing: str, *growing: Path) -> AbstractContextManager[None]:
        """Reports progress while the block lasts, with the bytes by which these folders have grown."""

        def report(seconds: float, written: int | None) -> None:
            self.emit({"kind": "progress", "doing": doing, "seconds": seconds, "bytes": written})

        return reporting_progress(report, growing)

    def in_client_build(self, work: str, request: object, user: str | None = None) -> None:
        """Does a piece of host/in_build/prepare_model_or_subset.py in the Python of the client's build."""
        build = self.plan["builds"][self.plan["client_build"]]
        # The service account gets nothing of root's environment.
        env = {} if user else {**os.environ, **without_concealed(build["environment"])}
        done = subprocess.run(
            [f"{build['venv']}/bin/python", "-I", self.paths.agent_archive, self.paths.root, "prepare", work],
            input=json.dumps(request),  # On standard input, where no process list shows its secrets.
            env=env | self.secrets["download_env"],
            cwd="/",
            capture_output=True,
            text=True,
            check=False,
            **as_account(user),
        )
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise FleetError(last_line or f"its process was killed ({done.returncode}).")

    def download(self, item: Download, mode: int) -> None:
        """Downloads one of the plan's files. A failure is a problem."""
        path = Path(item["path"])
        url = self.secrets.get("urls", {}).get(item["url"], item["url"])
        with self.may_fail(item["variable"]), self.doing(f"downloading {path.name}", path.parent):
            os.environ.update(self.secrets["download_env"])
            fetch(url, path, item["sha256"], mode=mode)
