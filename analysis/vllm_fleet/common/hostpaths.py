"""Where things live on a host, and what our units are called. The service account can write only below `data`.

Roles and templates cannot import this, so they are given `PathNames`.
"""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

UNITS = Path("/etc/systemd/system")
UNIT_PREFIX = "vllm-fleet-"
AGENT_UNIT = f"{UNIT_PREFIX}agent.service"
WATCHDOG_UNIT = f"{UNIT_PREFIX}watchdog.service"
OUR_HEADER = "# Written by vllm-fleet"  # Begins each file that we put outside the root.
# SELinux lets systemd append to a file that is already here, and to none below our root. It exists while a unit runs.
UNIT_LOG = Path(f"/var/log/{UNIT_PREFIX}server.log")
NEEDRESTART_RULE = Path("/etc/needrestart/conf.d/vllm-fleet.conf")
MODEL_MARKER = ".fleet-model.json"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# In each build's folder.
BUILD_PROOF = "build.json"
BUILD_DESCRIPTION = "collect-env.txt"
BUILD_ANSWERS = "answers.json"


def measured_unit(name: str) -> str:
    return f"{UNIT_PREFIX}server-{name}.service"


def served_unit(name: str) -> str:
    return f"{UNIT_PREFIX}serving-{name}.service"


def server_of_unit(served: str) -> str:
    before, _, after = served_unit("*").partition("*")
    return served.removeprefix(before).removesuffix(after)


def model_marker(folder: str | Path) -> Path:
    """The file that says that a model's download, or a checkpoint that was made here, is whole."""
    return Path(folder, MODEL_MARKER)


def calibration_file(checkpoint: str | Path) -> Path:
    """The calibration from which a host makes the checkpoint in this folder."""
    return Path(checkpoint, ".fleet-calibration.json")


def subset_marker(subset: str | Path) -> Path:
    """The file that says that a subset is whole, and describes it."""
    return Path(f"{subset}.info")


class PathNames(TypedDict):
    root: str
    home: str
    agent: str
    server_secrets: str
    active: str
    paused: str
    server_log: str  # Of a measured unit.


class HostPaths:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.units = UNITS
        self.marker = self.root / ".vllm-fleet"
        self.manifest = self.root / ".vllm-fleet.json"
        self.tools = self.root / "tools"
        self.package_cache = self.tools / "cache"
        self.config = self.root / "config"
        self.agent = self.config / "agent"
        self.agent_archive = self.config / "agent.pyz"
        self.secrets = self.config / "secrets.json"
        self.plan = self.config / "plan.json"
        self.staged = self.config / "serving"
        self.serving_plan = self.staged / "plan.json"
        self.builds = self.root / "builds"
        self.builds_lock = self.builds / ".lock"  # Earlier releases made it, and teardown removes it.
        self.files = self.root / "files"
        self.subsets = self.root / "subsets"
        self.studies = self.root / "studies"
        self.state = self.root / "state"
        self.claim = self.state / "claim"
        self.job_journal = self.state / "job.jsonl"
        self.step_problems = self.state / "step-problems.json"
        self.active = self.state / "active.json"
        self.lock = self.state / "agent.lock"
        self.agent_log = self.state / "agent.log"
        self.reserve = self.state / "reserve"
        self.server_log = self.state / "server.log"
        self.server_secrets = self.state / "server-secrets.env"
        self.serving = self.state / "serving"
        self.serving_lock = self.serving / "lock"
        self.proven = self.serving / "proven.json"
        self.previous = self.serving / "previous.json"
        self.served_ports = self.serving / "ports.json"
        self.changing = self.serving / "changing.json"
        self.paused = self.state / "serving-paused"
        self.pause_hold = self.state / "pause-hold.json"
        self.cancelled_hold = self.state / "cancelled-hold.json"
        self.data = self.root / "data"
        self.models = self.data / "models"
        self.home = self.data / "home"
        self.compiled = self.home / "vllm"  # A folder for each build.
        self.engine_result = self.home / "throughput.json"
        self.scratch = self.data / "scratch"
        self.client_log = self.scratch / "client.log"
        self.client_result = self.scratch / "result.json"
        self.warmup_result = self.scratch / "warmup.json"

    def names(self) -> PathNames:
        return {
            "root": str(self.root),
            "home": str(self.home),
            "agent": str(self.agent),
            "server_secrets": str(self.server_secrets),
            "active": str(self.active),
            "paused": str(self.paused),
            "server_log": str(UNIT_LOG),
        }


class StudyPaths:
    """One study's folder on a host."""

    def __init__(self, paths: HostPaths, study: str) -> None:
        self.folder = paths.studies / study
        self.runs = self.folder / "runs"
        self.builds = self.folder / "builds"
        self.plan = self.folder / "plan.json"
        self.progress = self.folder / "progress.json"
        self.followed = self.folder / "followed"
        self.in_flight = self.folder / "in-flight.json"
        self.damaged = self.folder / "damaged"
        self.setup = self.folder / "setup.json"
