"""Reads what clients rely on in each served server, and what it takes of the host."""

from __future__ import annotations

import hmac
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vllm_fleet.common.errors import DamagedFile, FleetError
from vllm_fleet.common.hostpaths import HostPaths, server_of_unit
from vllm_fleet.contract.current_servers import CurrentServer
from vllm_fleet.contract.facts import FoundModel
from vllm_fleet.contract.rollout_and_status import KEY_VARIABLES
from vllm_fleet.host.inspect.live_units import InstalledServer, installed_servers
from vllm_fleet.host.inspect.server_memory import held_memory
from vllm_fleet.host.serve.staged_and_last_good import ServedServer, proven_servers
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.hub.client import ModelError
from vllm_fleet.hub.model_files import folder_model
from vllm_fleet.upstream.flags import AUTO_TOOL_CHOICE, SERVED_MODEL_NAME, VALUED_SETTINGS, find_flag, is_switched_on

SETTING_VARIABLES = {"kv_cache_gib": "VLLM_CPU_KVCACHE_SPACE", "omp_threads_bind": "VLLM_CPU_OMP_THREADS_BIND"}
SETTINGS = ("dtype", "tensor_parallel_size", "data_parallel_size", "max_num_batched_tokens", "max_num_seqs")


def known_servers(paths: HostPaths) -> Sequence[ServedServer | InstalledServer]:
    """The set that last worked, to which the host returns. If that record is lost, the units that are installed."""
    with suppress(DamagedFile):
        proven = proven_servers(paths)
        if paths.proven.exists():
            return proven
    return installed_servers(paths)


def command_of(unit_text: str) -> list[str]:
    line = re.findall(r"^ExecStart=(.*)$", unit_text, re.MULTILINE)[0]
    return [word.replace("%%", "%").replace("$$", "$") for word in shlex.split(line)]


def variables_of(env_text: str, command: list[str]) -> dict[str, str]:
    variables = {}
    for name, quoted in re.findall(r'^(\w+)="(.*)"$', env_text, re.MULTILINE):
        variables[name] = re.sub(r"\\(.)", r"\1", quoted)
    for word in command:  # A container gets most of them on its command line.
        if found := re.fullmatch(r"--env=(\w+)=(.*)", word):
            variables[found[1]] = found[2]
    return variables


def word_after(word: str, command: list[str]) -> str:
    return command[command.index(word) + 1]


def model_in(folder: str) -> FoundModel | None:
    try:
        return folder_model(Path(folder), revision="served", with_weights=True)
    except ModelError:
        return None


def current_server(machine: Machine, stored: ServedServer | InstalledServer, salt: str) -> CurrentServer:
    command = command_of(stored.unit_text)
    variables = variables_of(stored.env_text, command)
    settings = {setting: variables[name] for setting, name in SETTING_VARIABLES.items() if name in variables}
    for setting in SETTINGS:
        if VALUED_SETTINGS[setting] in command:
            settings[setting] = word_after(VALUED_SETTINGS[setting], command)
    key_hashes = {}
    for key, name in KEY_VARIABLES.items():
        if name in variables:
            key_hashes[key] = hmac.new(salt.encode(), variables[name].encode(), "sha256").hexdigest()
    description = stored.description if isinstance(stored, ServedServer) else None
    model_folder = word_after("serve", command)
    port = int(word_after("--port", command))
    return {
        "name": server_of_unit(stored.unit),
        "model_id": description["model_id"] if description else None,
        "served_name": word_after("--served-model-name", command),
        "other_names": list(names.values[1:]) if (names := find_flag(command, SERVED_MODEL_NAME)) else [],
        "takes_tools": is_switched_on(command, AUTO_TOOL_CHOICE),
        "kind": stored.kind if isinstance(stored, ServedServer) else None,
        "listen": word_after("--host", command),
        "port": port,
        "max_model_len": int(word_after(VALUED_SETTINGS["max_model_len"], command)),
        "settings": settings,
        "model": model_in(model_folder),
        "memory": held_memory(machine.proc, model_folder, port),
        "tuned": description["tuned"] if description else {},
        "key_hashes": key_hashes,
    }


def read_current_servers(machine: Machine, salt: str) -> list[CurrentServer]:
    """Keys are given as their hashes with this salt. Raises FleetError if a unit is not as we wrote it."""
    servers = []
    for stored in known_servers(machine.paths):
        try:
            servers.append(current_server(machine, stored, salt))
        except (ValueError, IndexError):
            raise FleetError(
                f"The command in {stored.unit} cannot be read, so what a change would do to its clients is unknown. "
                "Mend that unit, or take all servers away with `vllm-fleet serve --remove`."
            ) from None
    return servers
