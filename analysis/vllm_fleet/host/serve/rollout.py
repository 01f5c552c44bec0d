"""The agent's `serve`: makes the staged servers the running ones, or puts back the last that were seen to work."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from vllm_fleet.common.errors import DamagedFile, FleetError
from vllm_fleet.common.files import read_json
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.host_commands import ServeRequest, Swapped
from vllm_fleet.contract.plan import ServingPlan
from vllm_fleet.contract.request_log import unproven_calls
from vllm_fleet.host.acceptance.send_examples import Examiner
from vllm_fleet.host.install_host_program import install
from vllm_fleet.host.serve.apply_or_roll_back import Change
from vllm_fleet.host.serve.lock import serving_lock
from vllm_fleet.host.serve.pause import end_pause
from vllm_fleet.host.serve.readiness import await_proven, explain
from vllm_fleet.host.serve.staged_and_last_good import ServedServer, proven_servers, remaining_servers, staged_servers
from vllm_fleet.host.servers.running_server import RunningServer
from vllm_fleet.host.study.active import running_study
from vllm_fleet.host.study.cancel import close_dead_study
from vllm_fleet.host.system.os_interface import Machine


def serve(machine: Machine, request: ServeRequest) -> Swapped:
    paths = machine.paths
    # The command of a controller that was killed may still be at work.
    with serving_lock(paths):
        if active := running_study(machine):
            raise FleetError(f"The host is running the study {active['study']}. Wait for it, or cancel it.")
        proven, wanted = _proven_and_wanted(paths, request)
        if proven and not request["fingerprint"]:
            install(machine)  # No provisioning comes before a removal, and the watchdog must read what we store.
        close_dead_study(machine)
        end_pause(paths)
        plan: ServingPlan | None = read_json(paths.serving_plan) if request["fingerprint"] else None
        left_alone = _left_alone(paths, plan, wanted)
        change = Change(machine, proven, request["pace"], left_alone)
        try:
            accept = partial(_accept, machine, plan, change.cautions)
            return {"changed": change.apply(wanted, accept), "cautions": change.cautions}
        except RunFailed as error:
            cause = explain(error)
        except OSError as error:
            cause = f"{error}. Check the host's disk, then run the same command again."
        try:
            change.restore()
        except OSError as error:
            raise FleetError(
                f"{cause}\nPutting the previous servers back failed too ({error}). See `status`."
            ) from None
    outcome = "The previous servers are back, and answer." if proven else "Nothing is served now."
    if problems := await_proven(machine, except_units=left_alone):
        outcome = "\n".join(["The previous servers were put back, but DO NOT WORK either.", *problems])
    raise FleetError("\n".join([cause, outcome, *change.cautions]))


def _accept(machine: Machine, plan: ServingPlan | None, cautions: list[str], name: str, server: RunningServer) -> None:
    if not plan or name not in plan["servers"]:
        return  # It is of the last good set, and is only started again.
    found = Examiner(machine, plan, name).accept(server)
    if unproven := unproven_calls(found):
        cautions.append(f"{name} {unproven}.")


def _left_alone(paths: HostPaths, plan: ServingPlan | None, wanted: list[ServedServer]) -> list[str]:
    """The units that a filter leaves out. After a pause or an unfinished change, all must come back."""
    if paths.changing.exists():
        return []
    named: Collection[str] = plan["units"] if plan else []
    return [server.unit for server in wanted if server.name not in named]


def _proven_and_wanted(paths: HostPaths, request: ServeRequest) -> tuple[list[ServedServer], list[ServedServer]]:
    try:
        proven = proven_servers(paths)
    except DamagedFile:
        wanted = _wanted(paths, request, [])
        if all(server.is_installed(paths) for server in wanted):
            return wanted, wanted
        raise FleetError(
            f"{paths.proven} is damaged, so a change that failed could not be undone. "
            "Run `serve` once with the variables and keys of what runs now, which mends it, or with --remove."
        ) from None
    return proven, _wanted(paths, request, proven)


def _wanted(paths: HostPaths, request: ServeRequest, proven: list[ServedServer]) -> list[ServedServer]:
    if request["fingerprint"]:
        return staged_servers(paths, request["fingerprint"], proven)
    return remaining_servers(proven, request.get("remove"))
