"""The entry points of the host program: a command's, and those of the processes that start from the installed zip."""

import json
import os
import sys
from importlib import import_module

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.host_commands import COMMANDS, Reply
from vllm_fleet.host.system.os_interface import Machine


def run_command(machine: Machine, name: str, request: object) -> Reply:
    module, _, function = COMMANDS[name].handler.partition(":")
    handler = getattr(import_module(f"vllm_fleet.host.{module}"), function)
    try:
        return {"answer": handler(machine, request)}
    except FleetError as error:
        return {"error": str(error)}
    except OSError as error:
        return {"error": f"{error}. Check the host's disk, then run the same command again."}


def reply_to(root: str, name: str, request: str) -> str:
    """Runs a command in a process of its own. The request and the reply are JSON."""
    os.umask(0o022)  # The service account reads what root writes, whatever sudo's mask.
    return json.dumps(run_command(Machine(HostPaths(root)), name, json.loads(request)))


def main() -> None:
    """`agent.pyz ROOT WORD`. Each process imports only its own code."""
    root, word, *rest = sys.argv[1:]
    os.umask(0o022)
    if word == "run":
        from vllm_fleet.host.study import runner

        runner.run_active_study(Machine(HostPaths(root)))
    elif word == "watchdog":
        from vllm_fleet.host.serve import watchdog

        watchdog.guard_served(Machine(HostPaths(root)))
    elif word == "launcher":
        from vllm_fleet.host.in_build import client_launcher

        client_launcher.serve_jobs(*rest)
    elif word == "rates":
        from vllm_fleet.host.in_build import bandwidth_and_flops

        bandwidth_and_flops.probe_from_standard_input()
    elif word == "schema":
        from vllm_fleet.host.in_build import check_schema

        check_schema.check_from_standard_input()
    elif word == "prepare":
        from vllm_fleet.host.in_build import prepare_model_or_subset

        prepare_model_or_subset.prepare_from_standard_input(*rest)
    elif word == "quantize":
        from vllm_fleet.quantizer.main import quantize_from_standard_input

        quantize_from_standard_input()
    elif word == "job":
        from vllm_fleet.host.provision import run_steps

        run_steps.run_job_from_standard_input(Machine(HostPaths(root)))
    else:
        print(reply_to(root, word, sys.stdin.read() or "{}"))
