"""Checks that a served server works: a new one before it enters rotation, and an old one when it comes back."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.invalid_run_reasons import Code
from vllm_fleet.host.serve.staged_and_last_good import ServedServer, proven_servers
from vllm_fleet.host.servers.running_server import RunningServer
from vllm_fleet.host.servers.supervisors import ServedUnit, first_process
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.kinds import CLIENT_KINDS

Accept = Callable[[str, RunningServer], None]
"""Sends the server of that name its log's requests, and raises RunFailed unless it copes."""


def start_and_check(machine: Machine, served: ServedServer, accept: Accept) -> RunningServer:
    unit = ServedUnit(machine, served.unit, served.container)
    server = RunningServer(machine, served.endpoint(machine), unit, served.hidden)
    try:
        with _naming_the_unit(served):
            server.start(served.timeout)
            _require_an_answer(served, server)
            _require_key_everywhere(machine, served, server)
            accept(served.name, server)
    except RunFailed:
        unit.stop()
        raise
    return server


def require_settled(served: ServedServer, server: RunningServer) -> None:
    with _naming_the_unit(served, " started, and did not last"):
        server.require_alive()
        _require_an_answer(served, server)


def await_answer(machine: Machine, served: ServedServer) -> None:
    """Wait for a server that systemd is starting. This starts and stops nothing, so it needs no lock."""
    unit = ServedUnit(machine, served.unit, served.container)
    server = RunningServer(machine, served.endpoint(machine), unit, served.hidden)
    with _naming_the_unit(served):
        server.wait_until_up(first_process(machine, served.unit, served.container), served.timeout)
        _require_an_answer(served, server)


def await_proven(machine: Machine, except_units: Collection[str] = ()) -> list[str]:
    """Wait for the proven servers, except these units. Returns a problem for each server that does not answer."""
    try:
        servers = proven_servers(machine.paths)
    except DamagedFile:
        return [f"{machine.paths.proven} is damaged, so the installed servers were started unchecked. Run `serve`."]
    problems = []
    for server in servers:
        if server.unit not in except_units:
            try:
                await_answer(machine, server)
            except RunFailed as error:
                problems.append(explain(error))
    return problems


def explain(error: RunFailed) -> str:
    failure = error.failure
    return "\n    | ".join([f"{failure['cause']} {failure['remedy']}", *failure["log_lines"]])


@contextmanager
def _naming_the_unit(served: ServedServer, how: str = "") -> Iterator[None]:
    try:
        yield
    except RunFailed as error:
        error.failure["cause"] = f"{served.unit}{how}: {error.failure['cause']}"
        error.failure["remedy"] += f" Its log is in `journalctl -u {served.unit}`."
        raise


def _require_an_answer(served: ServedServer, server: RunningServer) -> None:
    """Send the server a real request. It has started, so the stall timeout applies."""
    CLIENT_KINDS[served.kind].first_request(server, served.model, served.needs_chat, served.stall)


def _require_key_everywhere(machine: Machine, served: ServedServer, server: RunningServer) -> None:
    if served.key and replace(server.endpoint, key=None).request("/invocations", {}, timeout=60)[0] != 401:
        raise RunFailed(Code.KEY_IGNORED.reason(), "Use a vLLM that honours --middleware.")
    if served.on_network and (strays := machine.proc.ports_open_to_network(server.pid or 0) - {served.port}):
        raise RunFailed(
            Code.UNGUARDED_PORT.reason(port=min(strays)),
            "Serve it on loopback behind a proxy of your own, or set fleet_data_parallel_size to 1.",
        )
