"""Gets models, files and subsets ready before any timing. What fails costs only the runs that need it."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vllm_fleet.agent.failure import last_lines
from vllm_fleet.agent.loop.schedule import model_is_present, subset_marker
from vllm_fleet.agent.loop.store import Store
from vllm_fleet.agent.system.account import as_account
from vllm_fleet.common.downloads import fetch
from vllm_fleet.common.errors import FleetError, hide
from vllm_fleet.common.files import read_json, write_json
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.prompts.subset import build_subset


class Step:
    """One stage of preparation: whether it changed anything, and what it could not do."""

    def __init__(self, paths: HostPaths, name: str) -> None:
        self.paths, self.name = paths, name
        self.plan = read_json(paths.plan)
        self.secrets = read_json(paths.secrets)
        self.changed = False
        self.problems: list[str] = []

    @contextlib.contextmanager
    def doing(self, subject: str) -> Iterator[None]:
        try:
            yield
            self.changed = True
        except (FleetError, OSError) as error:
            self.problems.append(hide(f"{subject}: {error}", self.secrets["hidden"]))

    def download(self, path: str) -> None:
        item = self.plan["downloads"].get(path)
        if item and not Path(path).exists():
            os.environ.update(self.secrets["download_env"])
            with self.doing(item["variable"]):
                fetch(item["url"], Path(path), item["sha256"])

    def outcome(self) -> dict[str, Any]:
        if not self.plan["serving"]:
            notes = Store(self.paths, self.plan["study"]).folder / "setup.json"
            write_json(notes, read_json(notes, {}) | {self.name: self.problems})
        return {"changed": self.changed, "problems": self.problems}


def prepare_models(paths: HostPaths, checksums: dict[str, dict[str, str]]) -> dict[str, Any]:
    step = Step(paths, "models")
    for model in step.plan["models"].values():
        if not model_is_present(model):
            with step.doing(f"fleet_models.{model['name']}"):
                _download_as_account(step, model | {"checksums": checksums.get(model["name"], {})})
        if model["vocabulary"]:
            step.download(model["vocabulary"])
    return step.outcome()


def prepare_subsets(paths: HostPaths) -> dict[str, Any]:
    step = Step(paths, "subsets")
    missing = [subset for subset in step.plan["subsets"] if not subset_marker(subset["path"]).exists()]
    for source in dict.fromkeys(subset["recipe"]["source"] for subset in missing):
        step.download(source)
    for subset in missing:
        recipe = dict(subset["recipe"])
        source = Path(recipe.pop("source"))
        if source.exists():
            with step.doing(f"fleet_workloads.{subset['workload']} for {subset['family']}"):
                paths.subsets.mkdir(exist_ok=True)
                try:
                    made = build_subset(source, out=Path(subset["path"]), **recipe)
                except FleetError as error:
                    raise FleetError(str(error).replace(str(source), subset["origin"])) from None
                Path(subset["path"]).chmod(0o644)
                write_json(subset_marker(subset["path"]), dataclasses.asdict(made))
    return step.outcome()


def _download_as_account(step: Step, model: dict[str, Any]) -> None:
    paths = step.paths
    done = subprocess.run(
        [sys.executable, "-I", paths.agent_archive, paths.root, "download"],
        # On standard input, where no process list shows the token.
        input=json.dumps({"model": model, "folder": model["path"], "token": step.secrets["hf_token"]}),
        env=step.secrets["download_env"],
        cwd="/",
        capture_output=True,
        text=True,
        check=False,
        **as_account(step.plan["user"]),
    )
    if done.returncode:
        raise FleetError(f"{' '.join(last_lines(done.stderr, 2))} Run again to resume it.")
