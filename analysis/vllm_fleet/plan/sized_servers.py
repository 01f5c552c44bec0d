"""Sizes each of a study's servers for a host, or says why it cannot run there."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.plan.server_command import server_argv, server_env
from vllm_fleet.sizing.candidate import Demand
from vllm_fleet.sizing.host import Host
from vllm_fleet.sizing.layout import Layout, size_server
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.problems import memory_now_problems, model_problems, removed_in, removed_settings
from vllm_fleet.study.knobs import without_flag
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.workloads import Workload

# Room for a chat template's system prompt, which the prompt lengths do not count.
_TEMPLATE_TOKENS = 128


@dataclass
class Sized:
    layouts: list[tuple[Server, Layout]] = field(default_factory=list)
    elsewhere: list[Server] = field(default_factory=list)  # Behind fleet_url, so there is nothing to size.
    skipped: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def servers(self) -> list[Server]:
        return [*(server for server, _ in self.layouts), *self.elsewhere]

    def skip(self, server: Server, reasons: list[str]) -> None:
        self.skipped.append({"server": server.name, "model": server.model, "reasons": reasons})


def demand_of(workloads: Iterable[Workload]) -> Demand:
    listed = list(workloads)
    return Demand(
        max_tokens=max(each.longest_exchange + (each.dataset != "random") * _TEMPLATE_TOKENS for each in listed),
        concurrency=max(each.most_in_flight for each in listed),
    )


def size_servers(study: Study, placed: Iterable[tuple[Server, Host]], facts: dict[str, Any], check_free: bool) -> Sized:
    """With `check_free`, each must also fit in the memory that is free now."""
    sized = Sized()
    for server, host in placed:
        model, found = study.models[server.model], facts["models"][server.model]
        if reasons := model_problems(model.id, found):
            sized.skip(server, reasons)
            continue
        if study.url:
            sized.elsewhere.append(server)
            continue
        build = study.builds[server.build]
        if study.suite:
            server = _without_removed(server, build.version, sized.warnings)
        shape, settings = ModelShape(found["config"], found["weights_bytes"]), server.settings
        layout = layout_of(server, host, shape)
        if not _is_wanted(study, model.precision or shape.precision, layout.dtype):
            continue
        reasons = layout.problems + (memory_now_problems(facts, layout) if check_free else [])
        reasons += removed_settings(build.version, settings.extra_args, settings.extra_env)
        if study.supervisor == "process" and not build.image and _compiles(server) and not facts["has_compiler"]:
            reasons.append("vLLM compiles code as it runs, and there is no g++. Install it.")
        if reasons:
            sized.skip(server, reasons)
        else:
            sized.layouts.append((server, layout))
    return sized


def layout_of(server: Server, host: Host, shape: ModelShape) -> Layout:
    settings, demand = server.settings, demand_of(server.workloads.values())
    if all(workload.kind == "serve" for workload in server.workloads.values()):
        return size_server(host, shape, settings, demand)
    why = "vllm bench throughput runs only one copy of a model"
    if settings.data_parallel_size not in ("auto", 1):
        problems = [f"{why}. Set fleet_data_parallel_size to auto."]
        return replace(size_server(host, shape, settings, demand), fits=False, problems=problems)
    layout = size_server(host, shape, settings.model_copy(update={"data_parallel_size": 1}), demand)
    return replace(layout, reasons=layout.reasons | {"data_parallel_size": why})


def plan_server(
    server: Server, layout: Layout, build: dict[str, Any], model: dict[str, Any], port: int, paths: HostPaths
) -> dict[str, Any]:
    chosen = {name: getattr(layout, name) for name in Settings.model_fields if hasattr(layout, name)}
    settings = server.settings.model_dump() | chosen
    return plan_server_at(server, f"http://127.0.0.1:{port}") | {
        "build": server.build,
        "settings": settings,
        "reasons": layout.reasons,
        "warnings": layout.warnings,
        "client_cpus": layout.client_cpus,
        "preload_is_set": server.settings.preload != "auto",
        "argv": server_argv(settings, build, model, port),
        "env": server_env(settings, build, model, paths),
    }


def plan_server_at(server: Server, url: str) -> dict[str, Any]:
    """What is known of any server, even of one that somebody else started."""
    return {
        "name": server.name,
        "model": server.model,
        "variant": server.variant,
        "url": url.rstrip("/").removesuffix("/v1"),
        "workloads": list(server.workloads),
        "needs_chat": any(workload.dataset != "random" for workload in server.workloads.values()),
        "trust_remote_code": "--trust-remote-code" in server.settings.extra_args,
        "reasons": {},
        "warnings": [],
        **dict.fromkeys(("build", "settings", "client_cpus", "argv", "env")),
    }


def _without_removed(server: Server, version: str, warnings: list[str]) -> Server:
    """The suite's files outlive settings. They are not the user's to correct, so this warns and goes on."""
    args, env = server.settings.extra_args, server.settings.extra_env
    for name, sentence in removed_in(version, args, env).items():
        args, env = without_flag(args, name), {key: value for key, value in env.items() if key != name}
        warnings.append(f"{sentence} It is left out.")
    return replace(server, settings=server.settings.model_copy(update={"extra_args": args, "extra_env": env}))


def _compiles(server: Server) -> bool:
    """Even an eager server compiles its sampler, unless every request is greedy."""
    return not server.settings.enforce_eager or any(each.temperature != 0 for each in server.workloads.values())


def _is_wanted(study: Study, precision: str, dtype: str) -> bool:
    """A quantised checkpoint computes in bfloat16 too, but whoever asks for bfloat16 does not mean it."""
    names = {precision.lower(), *([dtype] if precision in ("bf16", "fp16", "fp32") else [])}
    return not study.only_precisions or bool(names & {wanted.lower() for wanted in study.only_precisions})
