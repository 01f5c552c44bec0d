"""The plan of the servers that stay running: their share of the host, their address, and the gate before them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.current_servers import CurrentServer
from vllm_fleet.contract.facts import HostFacts, Installed, Proof
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.plan import OwnServer, ServedServerPlan, ServingAssessment, ServingPlan, SizedServing
from vllm_fleet.contract.run_record import HostRecord
from vllm_fleet.kinds import CLIENT_KINDS, DEFAULT_KIND
from vllm_fleet.plan.build_questions import BuildQuestions
from vllm_fleet.plan.common_parts import Software
from vllm_fleet.plan.freed_memory import after_stopping, has_its_memory
from vllm_fleet.plan.host_checks import build_warnings, setup_problems
from vllm_fleet.plan.installs import installed_builds
from vllm_fleet.plan.missing_from_host import missing_from_host
from vllm_fleet.plan.request_lengths import RequestLengths
from vllm_fleet.plan.selected_servers import conflict_with, current_layout, is_named, with_current_addresses
from vllm_fleet.plan.server_command import with_preloads
from vllm_fleet.plan.sized_servers import FittedServer, SizedServers, shared_spare, size_servers
from vllm_fleet.plan.subsets import SubsetPlanner
from vllm_fleet.plan.units import unit_to_serve
from vllm_fleet.sizing.colocated_servers import memory_sum_problems, share_cores
from vllm_fleet.sizing.host import Host, host_from_facts
from vllm_fleet.sizing.problems import host_problems, memory_now_problems
from vllm_fleet.study.api_keys import keys_to_serve
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers, served_ports, services_of, tasks_of
from vllm_fleet.study.settings import Settings

_KEYED_GATE = "vllm_fleet.gate.RequireKey"
_OPEN_GATE = "vllm_fleet.gate.ShowDrain"


def assess_serving(
    name: str,
    study: Study,
    facts: HostFacts,
    installed: Installed,
    paths: HostPaths,
    current: Sequence[CurrentServer] = (),
) -> ServingAssessment:
    """Size the served servers for a host, and list all that stands in their way. None is ever skipped."""
    study = with_current_addresses(study, current)
    host = host_from_facts(facts)
    lengths = RequestLengths(SubsetPlanner(study, facts, installed, paths))
    sized = _size_shares(study, host, facts, lengths)
    kept, problems = _servers_to_keep(study, host, sized, current)
    problems += setup_problems(study, facts, paths)
    problems += lengths.problems  # Without its log, a server would lose the names and parsers that clients need.
    described: HostRecord = {"name": name, **host.describe()}
    plan = missing = None
    try:
        software = Software(study, facts, installed, sized, paths)
        questions = BuildQuestions(software)
        questions.choose_parsers()
        questions.skip_refused()
        plan = _plan(software, described, kept)
        missing = missing_from_host(plan, questions)
    except FleetError as error:
        problems.append(str(error))
    problems += _sharing_problems(host, sized, kept) or _free_memory_problems(facts, sized, current, kept)
    problems += host_problems(
        facts,
        disk_bytes_needed=missing["disk_bytes"] if missing else 0,
        ranks=sum(each.ranks for each in sized.fitted),
        ports=[port for port in served_ports(study).values() if port not in installed["serving_ports"]],
    )
    return {
        "host": described,
        "problems": list(dict.fromkeys(problems)),
        "skipped": [],
        "warnings": build_warnings(study, facts) + sized.warnings,
        "plan": plan,
        "missing": missing,
    }


def complete_serving(plan: SizedServing, proofs: Mapping[str, Proof]) -> ServingPlan:
    """Add what only installed builds can tell, and a unit for each server."""
    servers = {name: with_preloads(server, proofs[server["build"]]) for name, server in plan["servers"].items()}
    units = {name: unit_to_serve(plan, server, proofs[server["build"]]["image"]) for name, server in servers.items()}
    return {**plan, "builds": installed_builds(plan["builds"], proofs), "servers": servers, "units": units}


def _size_shares(study: Study, host: Host, facts: HostFacts, lengths: RequestLengths) -> SizedServers:
    """Size each server in its share of the host. Shares are cut for all of fleet_serve, whatever the filters say."""
    known = {server.name: server for server in expand_servers(study.unfiltered())}
    servers = [known[name] for name in services_of(study)]
    cores = {name: service.cores for name, service in study.serve.items() if service and service.cores}
    # Their requests are brief, so a small host can let them take turns on a core.
    pooling = [server.name for server in servers if ModelTask.GENERATE not in tasks_of(study, server.model)]
    shares = share_cores(host, {server.name: server.settings for server in servers}, cores, pooling)
    placed = [(known[name], shares[name]) for name in served_ports(study)]
    sharing = [(server, shares[server.name]) for server in servers]
    sized = size_servers(
        study, placed, facts, lengths, check_free=False, spares=shared_spare(study, sharing, facts, lengths)
    )
    if any(share != host for share in shares.values()):
        sized.warn("A server has only part of this host, so a study of the whole host overstates it.")
    for first, second in combinations(pooling, 2):
        if set(shares[first].cores) & set(shares[second].cores):
            sized.warn(f"{first} and {second} share cores, so each is much slower while the other is busy.")
    return sized


def _servers_to_keep(
    study: Study, host: Host, sized: SizedServers, current: Sequence[CurrentServer]
) -> tuple[list[CurrentServer], list[str]]:
    """The running servers that the filters leave out, and a problem for each that is in the way."""
    planned = {each.server.name for each in sized.fitted}
    kept = []
    problems = []
    for server in current:
        name = server["name"]
        if name in planned or is_named(study, server):
            continue
        conflicts = []
        for each in sized.fitted:
            if needed := conflict_with(server, each, study, host):
                conflicts.append(
                    f"{each.server.name} needs {needed}, which {name} has, and the filter leaves {name} out. "
                    "To run both, list both in fleet_serve and serve without the filter. "
                    f"To stop {name}, give `--allow stop` (fleet_allow)."
                )
        if not conflicts:
            kept.append(server)
        elif "stop" not in study.allow:
            problems += conflicts
    return kept, problems


def _sharing_problems(host: Host, sized: SizedServers, kept: list[CurrentServer]) -> list[str]:
    problems = [f"{each['server']} cannot be served. {reason}" for each in sized.skipped for reason in each["reasons"]]
    if not problems and not sized.fitted:
        problems.append("fleet_only_precisions leaves nothing to serve. Check its spelling.")
    layouts = {each.server.name: each.layout for each in sized.fitted}
    running = {}
    for server in kept:
        if layout := current_layout(server, host):
            running[server["name"]] = layout
        else:
            sized.warn(f"The model of {server['name']} cannot be read, so its memory is not in the host's sum.")
    return problems + memory_sum_problems(host, running | layouts)


def _free_memory_problems(
    facts: HostFacts, sized: SizedServers, current: Sequence[CurrentServer], kept: list[CurrentServer]
) -> list[str]:
    """The servers that start or grow must fit in what is free now, plus what those that stop will give up."""
    staying = {server["name"] for server in kept}
    starting = []
    for planned in sized.fitted:
        if any(has_its_memory(planned, server) for server in current):
            staying.add(planned.server.name)
        else:
            starting.append(planned.layout)
    stopping = [server for server in current if server["name"] not in staying]
    return memory_now_problems(after_stopping(facts, stopping), *starting)


def _plan(software: Software, host: HostRecord, kept: list[CurrentServer]) -> SizedServing:
    study = software.study
    keys = keys_to_serve(study, software.installed["private_variables"])
    servers = {each.server.name: _served(each, software, bool(keys)) for each in software.sized.fitted}
    return {
        **software.provisioning(host),
        "builds": software.builds,
        "servers": servers,
        "keep": [server["name"] for server in kept],
        "listen": str(study.listen),
        "on_network": not study.listen.is_loopback,
        "keys": keys,
    }


def _served(fitted: FittedServer, software: Software, has_key: bool) -> ServedServerPlan:
    study = software.study
    port = served_ports(study)[fitted.server.name]
    server = software.own_server(fitted, port)
    argv = software.command(fitted).serve_argv(port, str(study.listen))
    env = server["env"]
    argv += ["--middleware", _KEYED_GATE if has_key else _OPEN_GATE]
    env["PYTHONPATH"] = ":".join(filter(None, [str(software.paths.agent_archive), env.get("PYTHONPATH")]))
    kinds = (each.kind for each in fitted.server.workloads.values() if each.kind in CLIENT_KINDS)
    return {
        **server,
        "url": f"http://{_reached_at(study)}:{port}",
        "port": port,
        "argv": argv,
        "env": env,
        "kind": next(kinds, DEFAULT_KIND.name),
        "tuned": _tuned_values(study, server),
    }


def _tuned_values(study: Study, server: OwnServer) -> dict[str, object]:
    """The settings that fleet_tuned gives the server, as sized and with secrets concealed."""
    tuned = study.tuned.get(server["model"], Settings()).model_fields_set
    tuned = tuned - study.variants[server["variant"]].model_fields_set
    return {name: value for name, value in server["settings"].items() if name in tuned}


def _reached_at(study: Study) -> str:
    """The address in a URL by which the host reaches its own servers."""
    if study.listen.version == 4:
        return "127.0.0.1" if study.listen.is_unspecified else str(study.listen)
    return "[::1]" if study.listen.is_unspecified else f"[{study.listen}]"
