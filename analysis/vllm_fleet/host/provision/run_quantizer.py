"""Runs the quantizer in its venv, as the service account, and passes on its progress."""

from __future__ import annotations

import json
import subprocess
import tempfile
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import read_json
from vllm_fleet.common.hostpaths import SYSTEM_PATH
from vllm_fleet.common.pick_from_requests import in_turn
from vllm_fleet.common.progress import reporting_progress
from vllm_fleet.contract.checkpoints import STAGE_PREFIX, Calibration, CheckpointOrder, QuantizerJob
from vllm_fleet.contract.quality_check import Conversation
from vllm_fleet.host.builds.stored import current_proof
from vllm_fleet.host.provision.step_context import Setup
from vllm_fleet.host.system.account import as_account

# The host may be serving. So the quantizer yields its cores, and is the first to go if memory runs out.
_YIELDING = ["sh", "-c", 'echo 1000 2>/dev/null >/proc/self/oom_score_adj; exec nice -n 19 "$@"', "sh"]


def can_quantize(setup: Setup, order: CheckpointOrder) -> bool:
    """Whether the earlier steps have installed the quantizer and downloaded the source."""
    files = [Path(order["source"], name) for name in (*order["weight_files"], *order["other_files"])]
    return bool(setup.quantizer and current_proof(setup.quantizer)) and all(file.exists() for file in files)


def run_quantizer(setup: Setup, order: CheckpointOrder, calibration: Calibration | None) -> None:
    """Without a calibration it makes one, and with one the checkpoint. Raises FleetError."""
    assert setup.quantizer
    conversations = [] if calibration else _conversations(order)
    job: QuantizerJob = {"order": order, "conversations": conversations, "calibration": calibration}
    work = f"{'quantizing' if calibration else 'calibrating'} {order['name']}"
    stages = ["starting"]

    def report(seconds: float, written: int | None) -> None:
        setup.emit({"kind": "progress", "doing": f"{work} ({stages[-1]})", "seconds": seconds, "bytes": written})

    paths = setup.paths
    argv = [*_YIELDING, f"{setup.quantizer['venv']}/bin/python", "-I", str(paths.agent_archive), str(paths.root)]
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+", errors="replace") as errors:
        json.dump(job, given)
        given.seek(0)
        process = subprocess.Popen(
            [*argv, "quantize"],
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=errors,
            env={"PATH": SYSTEM_PATH, "HOME": str(paths.home), "HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"},
            cwd="/",
            errors="replace",
            **as_account(setup.plan["user"]),
        )
        with process, reporting_progress(report, []):
            for line in process.stdout or []:
                if line.startswith(STAGE_PREFIX):
                    stages.append(line.removeprefix(STAGE_PREFIX).strip())
        errors.seek(0)
        last_line = errors.read().strip().rpartition("\n")[2]
    if process.returncode < 0:
        raise FleetError(f"{work} was killed, perhaps for lack of memory. Run the same command again to resume it.")
    if process.returncode:
        raise FleetError(f"{work} failed: {last_line}")


def _conversations(order: CheckpointOrder) -> list[Conversation]:
    return in_turn(read_json(Path(path))["for_calibration"] for path in order["text_files"])
