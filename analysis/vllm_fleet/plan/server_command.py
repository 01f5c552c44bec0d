"""The one description of a server, which systemd and the process supervisor both start."""

from pathlib import Path
from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths

# These releases save their ahead-of-time compilation but fail to load it on CPUs. The other cache does reload.
_AOT_CACHE_BROKEN = ("0.31.",)
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def base_env(build: dict[str, Any], paths: HostPaths) -> dict[str, str]:
    """For servers and clients alike: nothing is fetched, and nothing is reported to anyone."""
    return {
        # An image has a PATH of its own, but no name for our account, and torch asks for one.
        **({"USER": "vllm-fleet"} if build["image"] else {"PATH": f"{build['venv']}/bin:{_SYSTEM_PATH}"}),
        "HOME": str(paths.home),
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_CACHE_ROOT": str(paths.home / "vllm" / Path(build["folder"]).name),
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        **build["environment"],
    }


def server_env(
    settings: dict[str, Any], build: dict[str, Any], model: dict[str, Any], paths: HostPaths
) -> dict[str, str]:
    env = base_env(build, paths) | {
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_CPU_KVCACHE_SPACE": str(settings["kv_cache_gib"]),
        "VLLM_CPU_OMP_THREADS_BIND": settings["omp_threads_bind"].replace("vllm", "auto"),
    }
    # vLLM acts on this only when it chooses the binding; explicit lists already leave the reserved cores out.
    if settings["reserved_cpus"] or settings["omp_threads_bind"] == "vllm":
        env["VLLM_CPU_NUM_OF_RESERVED_CPU"] = str(settings["reserved_cpus"])
    if not settings["enforce_eager"]:
        # Its default is in /tmp, which a unit's sandbox empties at every start.
        env["TORCHINDUCTOR_CACHE_DIR"] = f"{env['VLLM_CACHE_ROOT']}/inductor"
        if build["version"].startswith(_AOT_CACHE_BROKEN):
            env["VLLM_USE_AOT_COMPILE"] = "0"
    if model["vocabulary"]:
        env["TIKTOKEN_ENCODINGS_BASE"] = str(Path(model["vocabulary"]).parent)
    return env | dict(settings["extra_env"])


def server_argv(
    settings: dict[str, Any], build: dict[str, Any], model: dict[str, Any], port: int, listen: str = "127.0.0.1"
) -> list[str]:
    argv = [_program(build), "serve", model["path"], "--served-model-name", model["served_name"]]
    return [*argv, "--host", listen, "--port", str(port), *_engine_flags(settings)]


def engine_argv(settings: dict[str, Any], build: dict[str, Any], model: dict[str, Any]) -> list[str]:
    return [_program(build), "--model", model["path"], *_engine_flags(settings)]


def _program(build: dict[str, Any]) -> str:
    return "vllm" if build["image"] else f"{build['venv']}/bin/vllm"


def _engine_flags(settings: dict[str, Any]) -> list[str]:
    argv = []
    for name in (
        *("dtype", "max_model_len", "tensor_parallel_size", "data_parallel_size"),
        *("max_num_batched_tokens", "max_num_seqs"),
    ):
        if settings[name] is not None:
            argv += [f"--{name.replace('_', '-')}", str(settings[name])]
    if settings["enforce_eager"]:
        argv.append("--enforce-eager")
    if not settings["prefix_caching"]:
        argv.append("--no-enable-prefix-caching")
    return [*argv, *settings["extra_args"]]


def with_preloads(server: dict[str, Any], proof: dict[str, Any]) -> dict[str, Any]:
    """Resolve preloads once the build is installed. vLLM trusts their names, so a missing file must not be named."""
    wanted, libraries, reasons = server["settings"]["preload"], proof["libraries"], dict(server["reasons"])
    if proof["image"] and proof["image"]["preload"] and not server["preload_is_set"]:
        wanted, reasons["preload"] = proof["image"]["preload"].split(":"), "the image's own"
    found = {name: libraries.get(name, name) for name in wanted}
    missing = [name for name, path in found.items() if path is None]
    if missing and server["preload_is_set"]:
        raise FleetError(
            f"fleet_preload: neither the build nor the host has {missing[0]}. Give its path, or remove it."
        )
    if missing:
        reasons["preload"] += f"; left out, because neither the build nor the host has it: {', '.join(missing)}"
    env = dict(server["env"])
    if (preloads := [path for path in (*found.values(), env.get("LD_PRELOAD")) if path]) or proof["image"]:
        env["LD_PRELOAD"] = ":".join(dict.fromkeys(preloads))
    settings = server["settings"] | {"preload": [name for name in wanted if name not in missing]}
    return server | {"settings": settings, "reasons": reasons, "env": env}
