"""Reads what is already in our root, and which ports our servers have."""

from __future__ import annotations

import json
from contextlib import suppress

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.files import read_note
from vllm_fleet.common.hostpaths import BUILD_PROOF, HostPaths, calibration_file, model_marker, subset_marker
from vllm_fleet.contract.build_questions import BuildAnswer
from vllm_fleet.contract.checkpoints import Calibration, StoredCheckpoint
from vllm_fleet.contract.facts import Installed
from vllm_fleet.contract.prompt_subsets import SubsetSizing
from vllm_fleet.host.builds.stored import stored_answers
from vllm_fleet.host.inspect.live_units import address_in, served_unit_texts, split_environment, text_of
from vllm_fleet.host.serve.staged_and_last_good import proven_servers
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.upstream.flags import PORT


def serving_ports(paths: HostPaths) -> list[int]:
    units = served_unit_texts(paths).values()
    return sorted(int(port) for unit in units if (port := address_in(unit, PORT)))


def once_served_ports(paths: HostPaths) -> list[int]:
    ports = set(serving_ports(paths))
    with suppress(ValueError):
        ports.update(json.loads(text_of(paths.served_ports)))
    return sorted(ports)


def private_variables(paths: HostPaths) -> list[str]:
    """The names of served servers' secret variables, also of the last set that worked: a change may be half done."""
    files = paths.serving.glob("*.env")
    names = {name for file in files for name in split_environment(text_of(file))[1]}
    with suppress(DamagedFile, OSError):
        for server in proven_servers(paths):
            names.update(split_environment(server.env_text)[1])
    return sorted(names)


def counted_subsets(paths: HostPaths) -> dict[str, SubsetSizing]:
    counted = {}
    for path in paths.subsets.glob(subset_marker("*").name):
        with suppress(ValueError, KeyError):  # One that is damaged is built again.
            counted[str(path)] = json.loads(path.read_bytes())["sizing"]
    return counted


def made_checkpoints(paths: HostPaths) -> dict[str, StoredCheckpoint]:
    """Those that are whole, and have lost no weights since."""
    made = {}
    for folder in paths.models.glob("*"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored: StoredCheckpoint = json.loads(model_marker(folder).read_bytes())
            if stored["weights_bytes"] == sum(file.stat().st_size for file in folder.glob("*.safetensors")):
                made[str(folder)] = stored
    return made


def read_calibration(machine: Machine, checkpoint: str) -> Calibration | None:
    calibration: Calibration | None = read_note(calibration_file(checkpoint), None)
    return calibration


def answers(paths: HostPaths) -> dict[str, BuildAnswer]:
    folders = paths.builds.glob("*")
    return {key: answer for folder in folders for key, answer in stored_answers(folder).items()}


def present(paths: HostPaths) -> list[str]:
    """What need not be made again, because it is there."""
    patterns = [paths.builds / "*" / BUILD_PROOF, paths.files / "*" / "*", subset_marker(paths.subsets / "*")]
    return [str(path) for pattern in patterns for path in paths.root.glob(str(pattern.relative_to(paths.root)))]


def read_installed(paths: HostPaths) -> Installed:
    return {
        "present": present(paths),
        "serving_ports": serving_ports(paths),
        "once_served_ports": once_served_ports(paths),
        "private_variables": private_variables(paths),
        "answers": answers(paths),
        "subsets": counted_subsets(paths),
        "checkpoints": made_checkpoints(paths),
    }
