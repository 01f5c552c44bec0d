"""Expands a study into its servers: builds x models x variants."""

from dataclasses import dataclass
from itertools import product

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.study.api_keys import require_good_keys
from vllm_fleet.study.restore_tuned_secrets import tuned_settings
from vllm_fleet.study.schema import Model, Service, Study
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.variables import DEFAULT, merge, nearest
from vllm_fleet.study.workloads import Workload

MAX_RUNS = 10_000  # At a minute each, a week.
MOST_AUTO_SLICES = 16


@dataclass(frozen=True)
class Server:
    """A build, a model and a variant of settings, before sizing."""

    name: str
    build: str
    model: str
    variant: str
    settings: Settings
    workloads: dict[str, Workload]


def chosen_models(study: Study) -> dict[str, Model]:
    """Return the models that fleet_only_models leaves."""
    chosen = {}
    for name, model in study.models.items():
        labels = {name, model.family, model.id}
        if model.quantize and model.family in study.models:
            labels = {name, model.id}  # Or its source could not be asked for alone.
        if not study.only_models or labels & set(study.only_models):
            chosen[name] = model
    return chosen


def server_name(model: str, variant: str, build: str) -> str:
    return "-".join([model, *(part for part in (variant, build) if part != DEFAULT)])


def expand_servers(study: Study) -> list[Server]:
    servers: dict[str, Server] = {}
    common = study.as_recorded()
    builds = [name for name, build in study.builds.items() if not build.client_only]
    for (model_name, model), variant, build in product(chosen_models(study).items(), study.variants, builds):
        values = common
        for layer in (model.settings, tuned_settings(study, model_name), study.variants[variant]):
            values = merge(values, layer.model_dump(exclude_unset=True))
        name = server_name(model_name, variant, build)
        if name in servers:
            raise FleetError(f"fleet_models: two servers would be named {name}. Rename a model, variant or build.")
        workloads = {
            key: workload
            for key, workload in study.workloads.items()
            if not workload.servers or {model_name, f"{model_name}-{variant}"} & set(workload.servers)
        }
        if workloads or not study.workloads:
            servers[name] = Server(name, build, model_name, variant, Settings.model_validate(values), workloads)
    return list(servers.values())


def tasks_of(study: Study, model: str) -> set[ModelTask]:
    """Return the tasks that the study's workloads give a model, whatever the filters leave."""
    names = {model, *(f"{model}-{variant}" for variant in study.variants)}
    return {each.rules.task for each in study.workloads.values() if not each.servers or names & set(each.servers)}


def family_members(study: Study, family: str) -> list[str]:
    """The models of a family that the study measures, in its order, whatever the filters leave."""
    measured = dict.fromkeys(server.model for server in expand_servers(study.unfiltered()))
    return [name for name in measured if study.family_of(name) == family]


def is_wanted_precision(study: Study, precision: str, dtype: str) -> bool:
    """Whether fleet_only_precisions leaves a server of this checkpoint precision and compute type."""
    names = {precision.lower()}
    # A quantised checkpoint computes in bfloat16 too, but whoever asks for bfloat16 does not mean it.
    if precision in ("bf16", "fp16", "fp32"):
        names.add(dtype)
    return not study.only_precisions or bool(names & {wanted.lower() for wanted in study.only_precisions})


def services_of(study: Study) -> dict[str, Service]:
    """The servers that share the host: all of fleet_serve, whatever the filters leave, or else the study's only one."""
    if study.serve:
        known = [server.name for server in expand_servers(study.unfiltered())]
        for name in study.serve:
            if name not in known:
                raise FleetError(f"fleet_serve: the study has no server {name}. Choose from {', '.join(known)}.")
        return {name: service or Service() for name, service in study.serve.items()}
    names = [server.name for server in expand_servers(study)]
    if len(names) > 1:
        raise FleetError(f"fleet_serve: the study has several servers. List those to serve, of {', '.join(names)}.")
    return dict.fromkeys(names, Service())


def served_ports(study: Study) -> dict[str, int]:
    """The servers that `serve` starts or changes, and their ports."""
    ports = {name: service.port or study.port for name, service in services_of(study).items()}
    if len(set(ports.values())) < len(ports):
        raise FleetError("fleet_serve: two servers have the same port. Give each its own `port`.")
    chosen = {server.name for server in expand_servers(study)}
    if chosen.isdisjoint(ports):
        listed = f", and that fleet_serve lists it beside {', '.join(study.serve)}" if study.serve else ""
        raise FleetError(f"fleet_only_models leaves nothing to serve. Check its spelling{listed}.")
    return {name: port for name, port in ports.items() if name in chosen}


def require_something_to_serve(study: Study) -> None:
    require_something_to_run(study)
    served_ports(study)
    if study.supervisor != "systemd" or study.url:
        raise FleetError("Serving needs systemd and servers of our own. Remove fleet_supervisor and fleet_url.")
    require_good_keys(study)


def require_something_to_run(study: Study) -> None:
    for section in ("models", "workloads"):
        if not getattr(study, section):
            raise FleetError(f"fleet_{section}: is empty, so there is nothing to run. Set it, or set fleet_preset.")
    if any(len(each.input_tokens) * len(each.output_tokens) > MAX_RUNS for each in study.workloads.values()):
        raise FleetError(f"fleet_workloads: a sweep has more than the limit of {MAX_RUNS:,} runs. List fewer lengths.")
    names = [each.name for base, workload in study.workloads.items() for each in workload.lengths(base)]
    if len(set(names)) < len(names):
        raise FleetError("fleet_workloads: a workload is named like one length of another's sweep. Rename it.")
    known = [*study.models, *(f"{model}-{variant}" for model, variant in product(study.models, study.variants))]
    for name, workload in study.workloads.items():
        # A suite's workloads still name the models that the user removed.
        if not study.suite and (unknown := sorted(set(workload.servers) - set(known))):
            raise FleetError(
                f"fleet_workloads.{name}.servers: there is no {unknown[0]}. Did you mean {nearest(unknown[0], known)}?"
            )
    # With `auto`, the plan takes as many slices as stay within the limit.
    slices = study.slices if isinstance(study.slices, int) else 1
    runs = (
        study.repeats
        * slices
        * sum(
            len(workload.input_tokens) * len(workload.output_tokens) * len(workload.loads)
            for server in expand_servers(study)
            for workload in server.workloads.values()
        )
    )
    if runs > MAX_RUNS:
        raise FleetError(
            f"The study has {runs:,} runs a host, and the limit is {MAX_RUNS:,}. "
            "Lower fleet_repeats or fleet_slices, or list fewer loads, lengths or servers."
        )
