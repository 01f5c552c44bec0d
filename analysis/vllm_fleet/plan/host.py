"""Assembles the plan for one host. It is plain JSON data, which the roles read and the agent runs."""

from typing import Any

from vllm_fleet.errors import FleetError
from vllm_fleet.hostpaths import HostPaths
from vllm_fleet.plan.builds import expected_proof, plan_build
from vllm_fleet.plan.checks import setup_problems
from vllm_fleet.plan.distro import package_manager
from vllm_fleet.plan.files import Files
from vllm_fleet.plan.models import plan_model
from vllm_fleet.plan.points import plan_points, plan_subsets, run_order
from vllm_fleet.plan.server_command import base_env, with_preloads
from vllm_fleet.plan.servers import Sized, plan_server, size_servers
from vllm_fleet.sizing.host import GIB, host_from_facts
from vllm_fleet.sizing.preflight import host_problems
from vllm_fleet.study.schema import Study
from vllm_fleet.study.workloads import SHAREGPT_URL

# Estimates of a build's (download, size on disk) beyond its wheel. PyPI's torch brings CUDA libraries along.
_BUILD_BYTES = {"cpu": (GIB // 2, 3 * GIB), "pypi": (3 * GIB, 7 * GIB)}
_SHAREGPT_BYTES = 673 * 10**6


def plan_host(
    name: str, study: Study, facts: dict[str, Any], installed: dict[str, Any], paths: HostPaths
) -> dict[str, Any]:
    host = host_from_facts(facts)
    sized = size_servers(study, host, facts)
    problems = list(dict.fromkeys(setup_problems(study, facts, installed, paths)))
    plan: dict[str, Any] = {"study": study.study, "host": {"name": name, **host.describe()}, "skipped": sized.skipped}
    download_bytes = disk_bytes = 0
    try:
        plan |= _contents(study, facts, installed, sized, paths)
        download_bytes, disk_bytes = _sizes(plan, installed)
    except FleetError as error:
        problems.append(str(error))
    ranks = max((layout.tensor_parallel_size * layout.data_parallel_size for _, layout in sized.layouts), default=1)
    problems += host_problems(facts, disk_bytes_needed=disk_bytes, ranks=ranks, port=study.port)
    return plan | {"problems": list(dict.fromkeys(problems)), "download_bytes": download_bytes}


def with_installed_builds(plan: dict[str, Any], proofs: dict[str, Any]) -> dict[str, Any]:
    """Add what only an installed build can tell: its packages, and the libraries that it can preload."""
    builds = {
        name: build | {"installed": {key: proofs[name][key] for key in ("python", "packages")}}
        for name, build in plan["builds"].items()
    }
    servers = {
        name: with_preloads(server, proofs[server["build"]]["libraries"]) for name, server in plan["servers"].items()
    }
    return plan | {"builds": builds, "servers": servers}


def with_expected_builds(plan: dict[str, Any]) -> dict[str, Any]:
    """The same for builds that are not installed yet, to show what would run."""
    return with_installed_builds(plan, {name: expected_proof(build) for name, build in plan["builds"].items()})


def _contents(
    study: Study, facts: dict[str, Any], installed: dict[str, Any], sized: Sized, paths: HostPaths
) -> dict[str, Any]:
    files, systemd = Files(paths), study.supervisor == "systemd"
    builds = {name: plan_build(name, study, facts, files) for name in study.builds}
    client = builds[study.client_build or next(iter(builds))]
    names = dict.fromkeys(server.model for server, _ in sized.layouts)
    models = {name: plan_model(name, study, facts["models"][name], files) for name in names}
    servers = {
        server.name: plan_server(server, layout, builds[server.build], models[server.model], study.port, paths)
        for server, layout in sized.layouts
    }
    subsets = plan_subsets(study, models, files)
    points = plan_points(study, servers, models, subsets, client["venv"])
    return {
        "fingerprint": study.fingerprint,
        "paths": {key: str(path) for key, path in vars(paths).items()},
        "systemd": systemd,
        "user": study.user if systemd else None,
        "create_account": systemd and installed["account"] == "absent",
        "package_manager": package_manager(facts),
        "missing_packages": installed["missing_packages"],
        "builds": builds,
        "client_build": client["name"],
        # One thread: the client forks, and must leave the cores to the server.
        "client_env": base_env(client, paths) | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"},
        "models": models,
        "servers": servers,
        "subsets": subsets,
        "uploads": list(files.uploads.values()),
        "downloads": files.downloads,
        "points": points,
        "order": run_order(points, study.repeats, study.restart),
        "timeouts": {"start": study.start_timeout, "run": study.run_timeout, "stall": study.stall_timeout},
        **study.model_dump(include={"port", "restart", "attempts"}),
    }


def _sizes(plan: dict[str, Any], installed: dict[str, Any]) -> tuple[int, int]:
    """What is still to be downloaded, and the disk that it will take."""
    present = set(installed["present"])
    download = sum({model["path"]: model["download_bytes"] for model in plan["models"].values()}.values())
    download += sum(
        _SHAREGPT_BYTES
        for path, item in plan["downloads"].items()
        if item["url"] == SHAREGPT_URL and path not in present
    )
    disk = download
    for build in plan["builds"].values():
        if build["wheel"] and f"{build['folder']}/build.json" not in present:
            download += build["download_bytes"] + _BUILD_BYTES[build["torch_source"]][0]
            disk += _BUILD_BYTES[build["torch_source"]][1]
    return download, disk
