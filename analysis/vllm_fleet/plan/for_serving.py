"""The servers that stay running: their share of the host, their address, and the gate before them."""

from typing import Any

from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.plan.server_command import server_argv
from vllm_fleet.plan.sized_servers import Sized, size_servers
from vllm_fleet.sizing.host import Host
from vllm_fleet.sizing.problems import memory_now_problems
from vllm_fleet.sizing.sharing import memory_sum_problems, share_cores
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers, served_ports

_GATE = "vllm_fleet.gate.RequireKey"


def size_services(study: Study, host: Host, facts: dict[str, Any], serving: bool) -> tuple[Sized, list[str]]:
    """With the problems that stop them all: a host serves everything that was asked for, or changes nothing."""
    known = {server.name: server for server in expand_servers(study)}
    servers = [known[name] for name in served_ports(study)]
    cores = {name: service.cores for name, service in study.serve.items() if service and service.cores}
    shares = share_cores(host, {server.name: server.settings for server in servers}, cores)
    sized = size_servers(study, [(server, shares[server.name]) for server in servers], facts, check_free=False)
    problems = [f"{each['server']} cannot be served. {reason}" for each in sized.skipped for reason in each["reasons"]]
    sized.skipped = []
    if not problems and len(sized.layouts) < len(servers):
        problems.append("fleet_only_precisions leaves out a server that is to be served. Remove it.")
    if any(share != host for share in shares.values()):
        sized.warnings.append("A server has only part of this host, so a study of the whole host overstates it.")
    layouts = {server.name: layout for server, layout in sized.layouts}
    # Servers of ours that run now will give their memory up.
    now = [] if serving else memory_now_problems(facts, *layouts.values())
    return sized, problems + (memory_sum_problems(host, layouts) or now)


def as_service(
    server: dict[str, Any], study: Study, build: dict[str, Any], model: dict[str, Any], paths: HostPaths
) -> dict[str, Any]:
    port, listen = served_ports(study)[server["name"]], study.listen
    argv, env = server_argv(server["settings"], build, model, port, str(listen)), dict(server["env"])
    if study.key:
        argv += ["--middleware", _GATE]
        env["PYTHONPATH"] = ":".join(filter(None, [str(paths.agent_archive), env.get("PYTHONPATH")]))
    reached_at = str(listen) if not listen.is_unspecified else "127.0.0.1" if listen.version == 4 else "::1"
    return server | {
        "url": f"http://{reached_at if listen.version == 4 else f'[{reached_at}]'}:{port}",
        "port": port,
        "argv": argv,
        "env": env,
    }
