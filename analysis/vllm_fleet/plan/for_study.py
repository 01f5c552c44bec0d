"""Assembles the plan for one host. It is plain JSON data, which the roles read and the agent runs."""

from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.plan.checks import setup_problems
from vllm_fleet.plan.distro import package_manager
from vllm_fleet.plan.for_serving import as_service, size_services
from vllm_fleet.plan.installs import expected_proof, plan_build
from vllm_fleet.plan.missing import missing_from_host
from vllm_fleet.plan.models import plan_model
from vllm_fleet.plan.points import plan_points, plan_subsets, run_order
from vllm_fleet.plan.server_command import base_env, with_preloads
from vllm_fleet.plan.sized_servers import Sized, plan_server, plan_server_at, size_servers
from vllm_fleet.plan.staging import Staging
from vllm_fleet.plan.units import plan_units
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.problems import host_problems
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers, served_ports
from vllm_fleet.study.suite import read_suite


def plan_host(
    name: str, study: Study, facts: dict[str, Any], installed: dict[str, Any], paths: HostPaths, serving: bool = False
) -> dict[str, Any]:
    """The plan of a study or, with `serving`, of the servers that stay running."""
    host, has_services = host_from_facts(facts), bool(installed["serving_ports"])
    problems = list(setup_problems(study, facts, installed, paths))
    if serving:
        sized, refusals = size_services(study, host, facts, has_services)
        problems += refusals
    else:
        placed = [(server, host) for server in expand_servers(study)]
        sized = size_servers(study, placed, facts, check_free=not has_services)
        if has_services and not study.url and not (study.pause_serving and study.supervisor == "systemd"):
            problems.append(
                "The host is serving, which would spoil the measurement. Pass --pause-serving (fleet_pause_serving), "
                "under systemd, to stop its servers for the study and bring them back after it."
            )
    hardware = host.describe()
    plan: dict[str, Any] = {
        "study": study.study,
        "serving": serving,
        # Behind a URL is another machine, whose hardware is unknown.
        "host": {"name": name, **(dict.fromkeys(hardware) if study.url else hardware)},
        "client_host": hardware if study.url else None,
        "skipped": sized.skipped,
        "warnings": list(dict.fromkeys((read_suite(study.suite).warnings if study.suite else []) + sized.warnings)),
        "missing": {"download_bytes": 0, "disk_bytes": 0},
    }
    try:
        plan |= _software(study, facts, sized, paths, serving)
        plan["points"] = [] if serving else plan_points(study, plan)
        plan["order"] = run_order(plan["points"], study.repeats, plan["restart"])
        plan["missing"] = missing_from_host(plan, facts, installed)
    except FleetError as error:
        problems.append(str(error))
    ranks = [layout.tensor_parallel_size * layout.data_parallel_size for _, layout in sized.layouts]
    problems += host_problems(
        facts,
        disk_bytes_needed=plan["missing"]["disk_bytes"],
        ranks=sum(ranks) if serving else max(ranks, default=0),
        ports=[port for port in ports_of(study, serving) if port not in installed["serving_ports"]],
    )
    return plan | {"problems": list(dict.fromkeys(problems))}


def ports_of(study: Study, serving: bool) -> list[int]:
    return list(served_ports(study).values()) if serving else [] if study.url else [study.port]


def with_installed_builds(plan: dict[str, Any], proofs: dict[str, Any]) -> dict[str, Any]:
    """Add what only an installed build can tell: its packages, the libraries that it can preload, its image's id."""
    builds = {}
    for name, build in plan["builds"].items():
        builds[name] = build | {"installed": {key: proofs[name][key] for key in ("python", "packages")}}
        if image := proofs[name]["image"]:
            builds[name]["sha256"] = image["id"].removeprefix("sha256:")
    servers = {
        name: with_preloads(server, proofs[server["build"]]) if server["build"] else server
        for name, server in plan["servers"].items()
    }
    plan = plan | {"builds": builds, "servers": servers}
    return plan | {"units": plan_units(plan, proofs)}


def with_expected_builds(plan: dict[str, Any]) -> dict[str, Any]:
    """The same for builds that are not installed yet, to show what would run."""
    return with_installed_builds(plan, {name: expected_proof(build) for name, build in plan["builds"].items()})


def _software(study: Study, facts: dict[str, Any], sized: Sized, paths: HostPaths, serving: bool) -> dict[str, Any]:
    files, systemd = Staging(paths), study.supervisor == "systemd"
    used = dict.fromkeys([study.client, *(server.build for server in sized.servers)])
    builds = {name: plan_build(name, study, facts, files) for name in used}
    names = dict.fromkeys(server.model for server in sized.servers)
    models = {name: plan_model(name, study, facts["models"][name], files) for name in names}
    servers = {server.name: plan_server_at(server, study.url or "") for server in sized.elsewhere}
    for server, layout in sized.layouts:
        build, model = builds[server.build], models[server.model]
        planned = plan_server(server, layout, build, model, study.port, paths)
        servers[server.name] = as_service(planned, study, build, model, paths) if serving else planned
    subsets = [] if serving else plan_subsets(study, servers, models, files)
    # One thread: the client forks, and must leave the cores to the server.
    client_env = base_env(builds[study.client], paths) | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    return {
        "fingerprint": study.fingerprint,
        "paths": {key: str(path) for key, path in vars(paths).items()},
        "systemd": systemd,
        "user": study.user if systemd else None,
        "package_manager": package_manager(facts),
        "builds": builds,
        "client_build": study.client,
        "client_env": client_env | ({"SSL_CERT_FILE": study.ca_bundle} if study.url and study.ca_bundle else {}),
        "models": models,
        "servers": servers,
        "subsets": subsets,
        "uploads": list(files.uploads.values()),
        "downloads": files.downloads,
        "timeouts": {"start": study.start_timeout, "run": study.run_timeout, "stall": study.stall_timeout},
        "restart": "run" if study.url else study.restart,
        "attempts": study.attempts,
        "pause_serving": study.pause_serving and systemd,
        "on_network": serving and not study.listen.is_loopback,
    }
