"""Sizes each of a study's servers for a host, or says why it cannot run there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil

from vllm_fleet.contract.facts import FoundModel, HostFacts
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.plan import SkippedServer
from vllm_fleet.contract.run_record import SET_BY_USER
from vllm_fleet.kinds.base import EngineKind
from vllm_fleet.kinds.online import RANDOM_SPECULATION
from vllm_fleet.plan.log_needs import LogNeeds, context_problem, needs_of
from vllm_fleet.plan.models import shape_in
from vllm_fleet.plan.request_lengths import LongestRequest, RequestLengths
from vllm_fleet.sizing.candidate_layout import Demand
from vllm_fleet.sizing.context_length import CONTEXT_STEP
from vllm_fleet.sizing.host import GIB, Host, host_from_facts
from vllm_fleet.sizing.layout import SLACK_TOKENS, Layout, size_server
from vllm_fleet.sizing.memory_headroom import NO_SPARE, RankNeed, Spare, spare_memory
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.problems import memory_now_problems, model_problems, removed_in, removed_settings, task_problems
from vllm_fleet.sizing.quantizing import has_int8_instructions
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, is_wanted_precision
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.vllm_ci_suite import read_suite
from vllm_fleet.study.workloads import Workload
from vllm_fleet.upstream.flags import without_flag


@dataclass(frozen=True)
class FittedServer:
    """A server with the layout that sizing chose for it."""

    server: Server
    layout: Layout
    found: FoundModel
    needs: LogNeeds = field(default_factory=LogNeeds)

    @property
    def ranks(self) -> int:
        return self.layout.tensor_parallel_size * self.layout.data_parallel_size

    @property
    def settings(self) -> Settings:
        """Its settings as sized, with secrets concealed."""
        settings = self.server.settings.model_copy(update=self.needs.parser_settings)
        return self.layout.applied_to(settings).concealed()

    @property
    def reasons(self) -> dict[str, str]:
        """Why it has each setting that was chosen for it."""
        reasons = dict(self.layout.reasons)
        for setting in self.needs.parser_settings:
            is_auto = getattr(self.server.settings, setting) == "auto"
            reasons[setting] = "for the log's requests, by the model's chat template" if is_auto else SET_BY_USER
        return reasons


@dataclass(frozen=True)
class UrlServer:
    """The server behind fleet_url, of which there is nothing to size or to set."""

    server: Server
    needs: LogNeeds


@dataclass
class SizedServers:
    """A study's servers on one host: those that fit, those behind a URL, and those that were skipped."""

    fitted: list[FittedServer] = field(default_factory=list)
    at_url: list[UrlServer] = field(default_factory=list)
    skipped: list[SkippedServer] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def servers(self) -> list[Server]:
        return [each.server for each in self.fitted] + [each.server for each in self.at_url]

    def fitted_named(self, name: str) -> FittedServer | None:
        return next((each for each in self.fitted if each.server.name == name), None)

    def skip(self, server: Server, build: str | None, reasons: list[str]) -> None:
        self.skipped.append(
            {
                "server": server.name,
                "model": server.model,
                "build": build,
                "variant": server.variant,
                "reasons": reasons,
            }
        )

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


def demand_of(workloads: Mapping[str, Workload], own: Mapping[str, LongestRequest] | None = None) -> Demand:
    """Return what these workloads need of a server.

    `own` has what is known of the user's own requests. They are only a sample, so the workloads' keys count too.
    """
    allowed = []
    proven = []
    in_flight = offline_batch = 0
    for name, workload in workloads.items():
        longest = (own or {}).get(name, LongestRequest())
        allowed += [workload.context_tokens, longest.counted, longest.estimated]
        proven.append(longest.counted if workload.is_sized_by_its_rows else workload.context_tokens)
        if isinstance(workload.rules, EngineKind):
            offline_batch = max(offline_batch, workload.most_in_flight)
        else:
            in_flight = max(in_flight, workload.most_in_flight)
    return Demand(max(allowed), in_flight, max(proven), offline_batch)


def size_servers(
    study: Study,
    placed: Iterable[tuple[Server, Host]],
    facts: HostFacts,
    lengths: RequestLengths,
    check_free: bool,
    spares: Mapping[str, Spare],
) -> SizedServers:
    """Size each server for its host. With `check_free`, it must also fit in the memory that is free now.

    `spares` has the part of the spare memory of each server that shares the host with others.
    """
    sized = SizedServers(warnings=read_suite(study.suite).warnings if study.suite else [])
    for server, host in placed:
        model = study.models[server.model]
        lookup = facts["models"][server.model]
        if lookup["error"] is not None:
            sized.skip(server, None if study.url else server.build, model_problems(model.id, lookup["error"]))
            continue
        if "checkpoint" in lookup and (problem := lookup["checkpoint"]["problem"]):
            sized.skip(server, server.build, [problem])
            continue
        shape = shape_in(study.builds[server.build], lookup)
        if wrong_kind := task_problems(model.id, shape, server.workloads, server.settings):
            sized.skip(server, None if study.url else server.build, wrong_kind)
            continue
        own = lengths.of(server)
        needs = needs_of(server, model, lookup, lengths.logs_of(server), own)
        if study.url:
            sized.at_url.append(UrlServer(server, needs))
            continue
        build = study.builds[server.build]
        if study.suite:
            server = _without_removed(server, build.version, sized)
        spare = spares.get(server.name)
        layout = _layout_with_context(needs.likely_context, server, host, shape, own, spare)
        if layout.problems or (check_free and memory_now_problems(facts, layout)):
            layout = _layout_with_context(needs.least_context, server, host, shape, _without_estimates(own), spare)
        if not is_wanted_precision(study, model.precision or shape.precision, layout.dtype):
            continue
        reasons = [*needs.problems, *layout.problems]
        if not layout.problems and (too_short := context_problem(needs, layout.max_model_len, shape.context_limit)):
            reasons.append(too_short)
        if check_free:
            reasons += memory_now_problems(facts, layout)
        reasons += removed_settings(build.version, server.settings.extra_args, server.settings.extra_env)
        if study.supervisor == "process" and not build.image and compiles(server) and not facts["has_compiler"]:
            reasons.append("vLLM compiles code as it runs, and there is no g++. Install it.")
        if reasons:
            sized.skip(server, server.build, reasons)
        else:
            sized.fitted.append(FittedServer(server, layout, lookup, needs))
            for warning in _warnings_for(sized.fitted[-1], model.id):
                sized.warn(warning)
            if model.quantize and not has_int8_instructions(host):
                sized.warn(f"This CPU has no VNNI, so {server.model} may be no faster in 8 bits, and less exact.")
    for warning in lengths.warnings:
        sized.warn(warning)
    return sized


def _warnings_for(fitted: FittedServer, model_id: str) -> Iterator[str]:
    server, layout = fitted.server, fitted.layout
    yield from fitted.needs.warnings
    if fitted.needs.whole_context > layout.max_model_len:
        yield (
            f"{server.name} has a context of {layout.max_model_len} tokens, and may refuse the log's longest "
            f"request, which with its max_tokens needs about {fitted.needs.whole_context}."
        )
    if layout.unknowns:
        yield f"{model_id} cannot be sized, so its settings are a guess. {' '.join(layout.unknowns)}"
    if server.settings.speculates and any(each.dataset == "random" for each in server.workloads.values()):
        yield f"{server.name}: {RANDOM_SPECULATION}"
    if _lacks_slack(server, layout):
        yield (
            f"{server.name}: a random prompt can come out a token too long for the context of "
            f"{layout.max_model_len}, which fails its run. Raise fleet_max_model_len, or shorten the requests."
        )


def shared_spare(
    study: Study, sharing: Sequence[tuple[Server, Host]], facts: HostFacts, lengths: RequestLengths
) -> dict[str, Spare]:
    """Each server's part of the memory that the workloads of all of them leave, when they run at the same time."""
    if len(sharing) < 2:
        return {}
    nodes = {}
    ranks = []
    for server, host in sharing:
        lookup = facts["models"][server.model]
        if lookup["error"] is not None:
            continue
        shape = shape_in(study.builds[server.build], lookup)
        own = lengths.of(server)
        least = layout_of(server, host, shape, own, NO_SPARE)
        if least.problems:
            least = layout_of(server, host, shape, _without_estimates(own), NO_SPARE)
        nodes[server.name] = least.rank_nodes
        # A layout's peak is rounded to 0.01 GiB, and that must not push the sum of the grown ones over the limit.
        ranks += [RankNeed(node, (least.known_gib_per_rank + 0.01) * GIB) for node in least.rank_nodes]
    whole = host_from_facts(facts)
    return {name: spare_memory(whole, own_nodes, ranks) for name, own_nodes in nodes.items() if own_nodes}


def _layout_with_context(
    tokens: int, server: Server, host: Host, shape: ModelShape, own: Mapping[str, LongestRequest], spare: Spare | None
) -> Layout:
    """The server's layout, with a context of these tokens if a default's share of the memory would give it fewer."""
    layout = layout_of(server, host, shape, own, spare)
    tokens = min(ceil(tokens / CONTEXT_STEP) * CONTEXT_STEP, shape.context_limit or 0)
    if server.settings.max_model_len != "auto" or layout.problems or tokens <= layout.max_model_len:
        return layout
    longer = replace(server, settings=server.settings.model_copy(update={"max_model_len": tokens}))
    tried = layout_of(longer, host, shape, own, spare)
    if tried.problems:
        return layout
    return replace(tried, reasons=tried.reasons | {"max_model_len": "for the log's long requests"})


def _without_estimates(own: Mapping[str, LongestRequest]) -> dict[str, LongestRequest]:
    """Drop the lengths that are only estimated. They must refuse nothing, or the host would never get to count."""
    return {name: replace(each, estimated=0) for name, each in own.items()}


def _lacks_slack(server: Server, layout: Layout) -> bool:
    """Whether a random prompt and its reply all but fill the context. Texts to embed or rerank are cut to fit."""
    for workload in server.workloads.values():
        is_drawn = workload.dataset == "random" and workload.rules.task is ModelTask.GENERATE
        if is_drawn and workload.context_tokens + SLACK_TOKENS > layout.max_model_len:
            return True
    return False


def layout_of(
    server: Server,
    host: Host,
    shape: ModelShape,
    own: Mapping[str, LongestRequest] | None = None,
    spare: Spare | None = None,
) -> Layout:
    """One layout that suits all of the server's workloads."""
    settings = server.settings
    demand = demand_of(server.workloads, own)
    why = next((each.rules.why_one_copy for each in server.workloads.values() if each.rules.why_one_copy), None)
    if why is None:
        return size_server(host, shape, settings, demand, spare)
    if settings.data_parallel_size not in ("auto", 1):
        problems = [f"{why}. Set fleet_data_parallel_size to auto."]
        return replace(size_server(host, shape, settings, demand), fits=False, problems=problems)
    layout = size_server(host, shape, settings.model_copy(update={"data_parallel_size": 1}), demand, spare)
    return replace(layout, reasons=layout.reasons | {"data_parallel_size": why})


def _without_removed(server: Server, version: str, sized: SizedServers) -> Server:
    """Return a suite's server without the settings that its build has dropped, and warn of each."""
    args = server.settings.extra_args
    env = dict(server.settings.extra_env)
    for name, sentence in removed_in(version, args, env).items():
        args = without_flag(args, name)
        env.pop(name, None)
        sized.warn(f"{sentence} It is left out.")
    return replace(server, settings=server.settings.model_copy(update={"extra_args": args, "extra_env": env}))


def compiles(server: Server) -> bool:
    """Whether a server needs a compiler. Even an eager one compiles its sampler, unless every request is greedy."""
    is_eager = server.settings.in_effect().enforce_eager
    generating = [each for each in server.workloads.values() if each.rules.task is ModelTask.GENERATE]
    return not is_eager or any(each.temperature != 0 for each in generating)
