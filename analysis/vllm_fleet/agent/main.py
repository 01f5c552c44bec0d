"""The agent's commands: `agent ROOT COMMAND`, with arguments as JSON on standard input and one line of JSON out."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from vllm_fleet.agent import prepare, swap
from vllm_fleet.agent.loop import lifecycle, runner, status
from vllm_fleet.agent.measure import launcher
from vllm_fleet.common.downloads import fetch_model
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths

COMMANDS: dict[str, Callable[..., Any]] = {
    "models": prepare.prepare_models,
    "subsets": prepare.prepare_subsets,
    "busy": lambda paths: {"active": lifecycle.running_study(paths)},
    "launch": lifecycle.launch,
    "cancel": lifecycle.cancel,
    "serve": swap.serve,
    "status": status.status,
    "watch": status.watch,
    "export": status.export,
}


def main() -> None:
    root, command, *rest = sys.argv[1:]
    os.umask(0o022)  # The service account reads what root writes, whatever sudo's mask.
    if command == "run":
        runner.run_active_study(HostPaths(root))
    elif command == "launcher":
        launcher.serve_jobs(*rest)
    elif command == "download":
        try:
            fetch_model(**json.load(sys.stdin))
        except (FleetError, OSError) as error:
            sys.exit(str(error))
    else:
        try:
            answer = COMMANDS[command](HostPaths(root), **json.loads(sys.stdin.read() or "{}"))
        except FleetError as error:
            answer = {"error": str(error)}
        except OSError as error:
            answer = {"error": f"{error}. Check the host's disk, then run the same command again."}
        print(json.dumps(answer))
