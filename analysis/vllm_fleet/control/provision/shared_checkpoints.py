"""Sees to it that all hosts make the same checkpoint. The first calibration and the first hash to arrive stand.

They are kept beside the studies, so that a host which is rented later serves the very bytes that were measured.
"""

from pathlib import Path

from vllm_fleet.common.files import read_json, write_json
from vllm_fleet.contract.checkpoints import Calibration, CheckpointOrder
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.host_commands import CALIBRATION
from vllm_fleet.control.remote import Remote, study_folder
from vllm_fleet.study.controller_cache import locked
from vllm_fleet.study.schema import Study


def is_calibrated(study: Study, checkpoint: str) -> bool:
    return _file(study, checkpoint, "calibration").exists()


def shared_calibrations(remote: Remote, orders: list[CheckpointOrder]) -> dict[str, Calibration]:
    """Returns the calibration that stands for each order, if this host or another has made one."""
    calibrations = {}
    for order in orders:
        if calibration := _shared_calibration(remote, order["path"]):
            calibrations[order["path"]] = calibration
    return calibrations


def require_same_bytes(remote: Remote, facts: HostFacts, may_write: bool) -> None:
    """Gives a problem to each of the host's checkpoints that is not the one which other hosts have."""
    for found in facts["models"].values():
        checkpoint = found.get("checkpoint") if found["error"] is None else None
        if not (checkpoint and checkpoint["made"]):
            continue
        own = checkpoint["made"]["sha256"]
        file = _file(remote.study, checkpoint["path"], "sha256")
        if may_write and not file.exists():
            _shared_calibration(remote, checkpoint["path"])
            _keep_first(file, own)
        if (standing := read_json(file, own)) != own:
            checkpoint["problem"] = (
                f"This host's checkpoint has the hash {own[:12]}, and that of the other hosts {standing[:12]}, "
                f"as {file} says. To make it afresh on all of them, give the model another name in fleet_models."
            )


def _shared_calibration(remote: Remote, checkpoint: str) -> Calibration | None:
    file = _file(remote.study, checkpoint, "calibration")
    if not file.exists() and (own := remote.call(CALIBRATION(checkpoint))):
        _keep_first(file, own)
    calibration: Calibration | None = read_json(file)
    return calibration


def _keep_first(file: Path, value: object) -> None:
    with locked(file.parent, "fleet_results_dir"):
        if not file.exists():
            write_json(file, value)


def _file(study: Study, checkpoint: str, what: str) -> Path:
    return study_folder(study).parent / ".checkpoints" / f"{Path(checkpoint).name}.{what}.json"
