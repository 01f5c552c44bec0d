"""The one description of a server, which systemd and the process supervisor both start."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import SYSTEM_PATH, HostPaths
from vllm_fleet.contract.facts import Proof
from vllm_fleet.contract.plan import BuildPlan, ModelPlan, OwnServer
from vllm_fleet.study.settings import (
    BINDING_VARIABLE,
    KV_CACHE_VARIABLE,
    PRELOAD_VARIABLE,
    RESERVED_CPUS_VARIABLE,
    Settings,
)
from vllm_fleet.upstream import flags
from vllm_fleet.upstream.versions import gives_copies_their_own_nodes, has_broken_aot_cache

AnyOwnServer = TypeVar("AnyOwnServer", bound=OwnServer)
MEMORY_NODES_VARIABLE = "CPU_VISIBLE_MEMORY_NODES"


def base_env(build: BuildPlan, paths: HostPaths) -> dict[str, str]:
    """Return the variables of servers and clients alike, with which they fetch nothing and report to nobody."""
    return {
        # An image has a PATH of its own, but no name for our account, and torch asks for one.
        **({"USER": "vllm-fleet"} if build["image"] else {"PATH": f"{build['venv']}/bin:{SYSTEM_PATH}"}),
        "HOME": str(paths.home),
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_CACHE_ROOT": str(paths.compiled / Path(build["folder"]).name),
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        **build["environment"],
    }


@dataclass(frozen=True)
class ServerCommand:
    """The arguments and environment of one sized server."""

    settings: Settings  # As sized, so with no `auto` left.
    build: BuildPlan
    model: ModelPlan
    rank_nodes: Sequence[int]  # The NUMA node of each rank of each copy, in the binding's order.
    other_names: Sequence[str] = ()  # Those that the log's clients ask for.

    def env(self, paths: HostPaths) -> dict[str, str]:
        settings = self.settings
        env = base_env(self.build, paths) | {
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            # An encoder never takes this GiB, but without a size vLLM insists on most of the host being free.
            KV_CACHE_VARIABLE: str(settings.kv_cache_gib or 1),
            BINDING_VARIABLE: settings.omp_threads_bind.replace("vllm", "auto"),
        }
        # vLLM acts on this only when it chooses the binding; explicit lists already leave the reserved cores out.
        if settings.reserved_cpus or settings.omp_threads_bind == "vllm":
            env[RESERVED_CPUS_VARIABLE] = str(settings.reserved_cpus)
        if self._must_name_nodes:
            env[MEMORY_NODES_VARIABLE] = ",".join(map(str, self.rank_nodes))
        if not settings.enforce_eager:
            # Its default is in /tmp, which a unit's sandbox empties at every start.
            env["TORCHINDUCTOR_CACHE_DIR"] = f"{env['VLLM_CACHE_ROOT']}/inductor"
            if has_broken_aot_cache(self.build["version"]):
                env["VLLM_USE_AOT_COMPILE"] = "0"
        if self.build["compiler"]:
            env.setdefault("CXX", self.build["compiler"])
        if self.model["vocabulary"]:
            env["TIKTOKEN_ENCODINGS_BASE"] = str(Path(self.model["vocabulary"]).parent)
        return env | settings.extra_env

    def serve_argv(self, port: int, listen: str = "127.0.0.1") -> list[str]:
        argv = [self._program, "serve", self.model["path"], flags.SERVED_MODEL_NAME, self.model["served_name"]]
        return [*argv, *self.other_names, flags.HOST, listen, flags.PORT, str(port), *self._engine_flags]

    def engine_argv(self, command: tuple[str, ...]) -> list[str]:
        """Return a command that loads the model itself, with the settings that a server would get."""
        settings = self.settings.as_recorded()
        settings.pop("tool_parser", None)  # Only a server has one.
        return [self._program, *command, flags.MODEL, self.model["path"], *flags.engine_flags(settings)]

    @property
    def _must_name_nodes(self) -> bool:
        """Whether vLLM, left to itself, would take other NUMA nodes than the ranks' own."""
        if self.settings.data_parallel_size == 1 or not gives_copies_their_own_nodes(self.build["version"]):
            return False
        return list(self.rank_nodes) != list(range(len(self.rank_nodes)))

    @property
    def _program(self) -> str:
        return "vllm" if self.build["image"] else f"{self.build['venv']}/bin/vllm"

    @property
    def _engine_flags(self) -> list[str]:
        return flags.engine_flags(self.settings.as_recorded())


def with_preloads(server: AnyOwnServer, proof: Proof) -> AnyOwnServer:
    """Resolve preloads once the build is installed. vLLM trusts their names, so a missing file must not be named."""
    server = deepcopy(server)
    wanted = server["settings"]["preload"]
    if proof["image"] and proof["image"]["preload"] and not server["preload_is_set"]:
        wanted = proof["image"]["preload"].split(":")
        server["reasons"]["preload"] = "the image's own"
    found = {name: proof["libraries"].get(name, name) for name in wanted}
    missing = [name for name, path in found.items() if path is None]
    if missing and server["preload_is_set"]:
        raise FleetError(
            f"fleet_preload: neither the build nor the host has {missing[0]}. Give its path, or remove it."
        )
    if missing:
        server["reasons"]["preload"] += (
            f"; left out, because neither the build nor the host has it: {', '.join(missing)}"
        )
    preloads = [path for path in (*found.values(), server["env"].get(PRELOAD_VARIABLE)) if path]
    if preloads or proof["image"]:
        server["env"][PRELOAD_VARIABLE] = ":".join(dict.fromkeys(preloads))
    server["settings"]["preload"] = [name for name in wanted if name not in missing]
    return server
