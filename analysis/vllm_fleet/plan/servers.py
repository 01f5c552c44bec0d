"""Sizes each of a study's servers for a host, or says why it cannot run there."""

from dataclasses import dataclass, field
from typing import Any

from vllm_fleet.hostpaths import UNIT_PREFIX, HostPaths
from vllm_fleet.plan.server_command import server_argv, server_env
from vllm_fleet.sizing.host import Host
from vllm_fleet.sizing.layout import Demand, Layout, ModelFacts, size_server
from vllm_fleet.sizing.preflight import memory_now_problems, model_problems, removed_settings
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, expand_servers
from vllm_fleet.study.settings import Settings

# Room for a chat template's system prompt, which the prompt lengths do not count.
_TEMPLATE_TOKENS = 128


@dataclass
class Sized:
    layouts: list[tuple[Server, Layout]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)

    def skip(self, server: Server, reasons: list[str]) -> None:
        self.skipped.append({"server": server.name, "model": server.model, "reasons": reasons})


def demand_of(study: Study) -> Demand:
    workloads = study.workloads.values()
    return Demand(
        max_tokens=max(each.longest_exchange + (each.dataset != "random") * _TEMPLATE_TOKENS for each in workloads),
        concurrency=max(each.most_in_flight for each in workloads),
    )


def size_servers(study: Study, host: Host, facts: dict[str, Any]) -> Sized:
    sized, demand = Sized(), demand_of(study)
    for server in expand_servers(study):
        model, found, settings = study.models[server.model], facts["models"][server.model], server.settings
        if reasons := model_problems(model.id, found):
            sized.skip(server, reasons)
            continue
        shape = ModelFacts(found["config"], found["weights_bytes"])
        layout = size_server(host, shape, settings, demand)
        if not _is_wanted(study, model.precision or shape.precision, layout.dtype):
            continue
        reasons = layout.problems + memory_now_problems(facts, layout)
        reasons += removed_settings(study.builds[server.build].version, settings.extra_args, settings.extra_env)
        if study.supervisor == "process" and _compiles(study, settings) and not facts["has_compiler"]:
            reasons.append("vLLM compiles code as it runs, and there is no g++. Install it.")
        if reasons:
            sized.skip(server, reasons)
        else:
            sized.layouts.append((server, layout))
    return sized


def plan_server(
    server: Server, layout: Layout, build: dict[str, Any], model: dict[str, Any], port: int, paths: HostPaths
) -> dict[str, Any]:
    chosen = {name: getattr(layout, name) for name in Settings.model_fields if hasattr(layout, name)}
    settings = server.settings.model_dump() | chosen
    return {
        "name": server.name,
        "build": server.build,
        "model": server.model,
        "variant": server.variant,
        "unit": f"{UNIT_PREFIX}server-{server.name}.service",
        "env_file": str(paths.config / f"{server.name}.env"),
        "settings": settings,
        "reasons": layout.reasons,
        "warnings": layout.warnings,
        "client_cpus": layout.client_cpus,
        "preload_is_set": server.settings.preload != "auto",
        "argv": server_argv(settings, build, model, port),
        "env": server_env(settings, build, model, paths),
    }


def _compiles(study: Study, settings: Settings) -> bool:
    """Even an eager server compiles its sampler, unless every request is greedy."""
    return not settings.enforce_eager or any(each.temperature != 0 for each in study.workloads.values())


def _is_wanted(study: Study, precision: str, dtype: str) -> bool:
    """A quantised checkpoint computes in bfloat16 too, but whoever asks for bfloat16 does not mean it."""
    names = {precision.lower(), *([dtype] if precision in ("bf16", "fp16", "fp32") else [])}
    return not study.only_precisions or bool(names & {wanted.lower() for wanted in study.only_precisions})
