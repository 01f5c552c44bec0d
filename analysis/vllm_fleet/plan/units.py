"""How each vLLM process is started: as a unit or a child, from a venv or in a container."""

from pathlib import Path
from typing import Any

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import SERVING_PREFIX, UNIT_PREFIX, UNITS, HostPaths

# Docker's seccomp profile blocks the calls that place memory on a NUMA node. Without `label=disable`,
# SELinux hides the mounts unless they are relabelled, and the venv's servers read them too.
_NUMA_AND_MOUNTS = ("--cap-add=SYS_NICE", "--security-opt=seccomp=unconfined", "--security-opt=label=disable")
_SHARED_MEMORY = "--shm-size=8g"


def plan_units(plan: dict[str, Any], proofs: dict[str, Any]) -> dict[str, Any]:
    """One for each server that takes requests, and one for each offline batch."""
    if plan["serving"]:
        commands = {name: (server, server["argv"]) for name, server in plan["servers"].items()}
    else:
        commands = {
            point["unit"]: (server, point["argv"] if point["workload"]["kind"] == "throughput" else server["argv"])
            for point in plan["points"]
            if (server := plan["servers"][point["server"]])["build"]
        }
    return {
        name: _unit(name, plan, server, argv, proofs[server["build"]]["image"])
        for name, (server, argv) in commands.items()
    }


def _unit(
    name: str, plan: dict[str, Any], server: dict[str, Any], argv: list[str], image: dict[str, Any] | None
) -> dict[str, Any]:
    paths, serving = HostPaths(plan["paths"]["root"]), plan["serving"]
    unit = f"{SERVING_PREFIX}{name}.service" if serving else f"{UNIT_PREFIX}server-{name}.service"
    # A served unit is only staged here. The agent swaps it in, and back out if it fails.
    env_file = (paths.staged if serving else paths.config) / f"{name}.env"
    described = {
        "name": name,
        "unit": unit,
        "unit_file": str((paths.staged if serving else UNITS) / unit),
        "env_file": str(env_file),
        "live_env_file": str(paths.serving / env_file.name if serving else env_file),
        "argv": argv,
        "env": server["env"],
        "container": None,
    }
    if not image:
        return described
    engine = plan["builds"][server["build"]]["engine"]
    container = f"{UNIT_PREFIX}{digest(str(paths.root))}-{f'serving-{name}' if serving else 'measured'}"
    run = [engine, "run", "--rm", f"--name={container}", "--network=host", *_NUMA_AND_MOUNTS, _SHARED_MEMORY]
    run += ["--security-opt=no-new-privileges", f"--workdir={paths.home}", *_mounts(plan, server, paths)]
    # Without root, Podman already maps the container's root to the user.
    run += [f"--user={image['account']}"] if plan["systemd"] or engine == "docker" else []
    run += [f"--env={key}={value}" for key, value in server["env"].items()]
    # By name alone, so that the value stays off the command line.
    run += ["--env=VLLM_API_KEY"] if serving else []
    return described | {
        "argv": [*run, f"--entrypoint={argv[0]}", image["id"], *argv[1:]],
        "env": {},
        "container": {"engine": engine, "name": container},
    }


def _mounts(plan: dict[str, Any], server: dict[str, Any], paths: HostPaths) -> list[str]:
    """At the paths that they have on the host, so that a container gets the same command as a venv."""
    model = plan["models"][server["model"]]
    read_only = [model["path"], *([Path(model["vocabulary"]).parent] if model["vocabulary"] else [])]
    read_only += [paths.agent_archive] if plan["serving"] else []
    return [f"--volume={paths.home}:{paths.home}", *(f"--volume={path}:{path}:ro" for path in read_only)]
