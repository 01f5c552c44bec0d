"""How each vLLM process is started: as a unit or a child, from a venv or in a container."""

from collections.abc import Sequence
from pathlib import Path

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import UNIT_PREFIX, UNITS, HostPaths, measured_unit, served_unit
from vllm_fleet.common.secrets import MASK
from vllm_fleet.contract.facts import ImageProof
from vllm_fleet.contract.plan import OwnServer, SizedServing, SizedStudy, Unit
from vllm_fleet.contract.rollout_and_status import KEY_VARIABLES
from vllm_fleet.contract.starts import team_of

# Docker's seccomp profile blocks the calls that place memory on a NUMA node. Without `label=disable`,
# SELinux hides the mounts unless they are relabelled, and the venv's servers read them too.
_NUMA_AND_MOUNTS = ("--cap-add=SYS_NICE", "--security-opt=seccomp=unconfined", "--security-opt=label=disable")
_SHARED_MEMORY = "--shm-size=8g"
# Podman's default of 2,048 is too few for the threads of a large host.
_ANY_NUMBER_OF_TASKS = "--pids-limit=-1"


def unit_to_measure(plan: SizedStudy, name: str, server: OwnServer, argv: list[str], image: ImageProof | None) -> Unit:
    paths = HostPaths(plan["paths"]["root"])
    env_file = paths.config / f"{name}.env"
    place = team_of(plan["together"], server["name"]).index(server["name"])
    suffix = f".rival{place}" if place else ""
    unit: Unit = {
        "name": name,
        "unit": measured_unit(name),
        "unit_file": str(UNITS / measured_unit(name)),
        "env_file": str(env_file),
        "live_env_file": str(env_file),
        "argv": argv,
        "env": _environment(plan, server),
        "container": None,
        "suffix": suffix,
    }
    return _in_container(unit, plan, server, image, f"measured{suffix}") if image else unit


def unit_to_serve(plan: SizedServing, server: OwnServer, image: ImageProof | None) -> Unit:
    """Return a served unit. Its files are only staged: the host swaps them in, and back out if the server fails."""
    paths = HostPaths(plan["paths"]["root"])
    name = server["name"]
    unit: Unit = {
        "name": name,
        "unit": served_unit(name),
        "unit_file": str(paths.staged / served_unit(name)),
        "env_file": str(paths.staged / f"{name}.env"),
        "live_env_file": str(paths.serving / f"{name}.env"),
        "argv": server["argv"],
        "env": _environment(plan, server),
        "container": None,
    }
    if not image:
        return unit
    keys = [variable for key, variable in KEY_VARIABLES.items() if key in ("api", *plan["keys"])]
    return _in_container(unit, plan, server, image, f"serving-{name}", [paths.agent_archive], keys)


def _environment(plan: SizedStudy | SizedServing, server: OwnServer) -> dict[str, str]:
    """Return the server's variables, with more than vLLM's 600 s for data-parallel engines to start."""
    if server["settings"]["data_parallel_size"] == 1:
        return server["env"]
    return {"VLLM_ENGINE_READY_TIMEOUT_S": str(plan["timeouts"]["start"])} | server["env"]


def _in_container(
    unit: Unit,
    plan: SizedStudy | SizedServing,
    server: OwnServer,
    image: ImageProof,
    role: str,
    more_mounts: Sequence[Path] = (),
    more_variables: Sequence[str] = (),
) -> Unit:
    """Return the unit as run in a container. Files are mounted at their own paths, so vLLM's command is the same."""
    paths = HostPaths(plan["paths"]["root"])
    engine = str(plan["builds"][server["build"]]["engine"])
    container = f"{UNIT_PREFIX}{digest(str(paths.root))}-{role}"
    model = plan["models"][server["model"]]
    read_only: list[str | Path] = [model["path"]]
    if model["vocabulary"]:
        read_only.append(Path(model["vocabulary"]).parent)

    run = [engine, "run", "--rm", f"--name={container}", "--network=host", *_NUMA_AND_MOUNTS, _SHARED_MEMORY]
    if engine == "podman":
        run.append(_ANY_NUMBER_OF_TASKS)
    run += ["--security-opt=no-new-privileges", f"--workdir={paths.home}", f"--volume={paths.home}:{paths.home}"]
    run += [f"--volume={path}:{path}:ro" for path in (*read_only, *more_mounts)]
    # Without root, Podman already maps the container's root to the user.
    if plan["systemd"] or engine == "docker":
        run.append(f"--user={image['account']}")
    # A secret goes by its name alone, through the engine's environment, so that it stays off the command line.
    secret = {name: value for name, value in unit["env"].items() if MASK in value}
    run += [f"--env={name}={value}" for name, value in unit["env"].items() if name not in secret]
    run += [f"--env={name}" for name in (*secret, *more_variables)]
    return {
        **unit,
        "argv": [*run, f"--entrypoint={unit['argv'][0]}", image["id"], *unit["argv"][1:]],
        "env": secret,
        "container": {"engine": engine, "name": container},
    }
