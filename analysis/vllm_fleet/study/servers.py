"""Expands a study into its servers: builds x models x variants."""

from dataclasses import dataclass
from itertools import product

from vllm_fleet.errors import FleetError
from vllm_fleet.study.schema import Model, Study
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.variables import DEFAULT, merge


@dataclass(frozen=True)
class Server:
    name: str
    build: str
    model: str
    variant: str
    settings: Settings


def chosen_models(study: Study) -> dict[str, Model]:
    return {
        name: model
        for name, model in study.models.items()
        if not study.only_models or {name, model.family, model.id} & set(study.only_models)
    }


def expand_servers(study: Study) -> list[Server]:
    servers: dict[str, Server] = {}
    common = study.model_dump(include=set(Settings.model_fields))
    for (model_name, model), variant, build in product(chosen_models(study).items(), study.variants, study.builds):
        values = common
        for layer in (model.settings, study.variants[variant]):
            values = merge(values, layer.model_dump(exclude_unset=True))
        name = "-".join([model_name, *(part for part in (variant, build) if part != DEFAULT)])
        if name in servers:
            raise FleetError(f"fleet_models: two servers would be named {name}. Rename a model, variant or build.")
        servers[name] = Server(name, build, model_name, variant, Settings.model_validate(values))
    return list(servers.values())


def require_something_to_run(study: Study) -> None:
    for section in ("models", "workloads"):
        if not getattr(study, section):
            raise FleetError(f"fleet_{section}: is empty, so there is nothing to run. Set it, or set fleet_preset.")
    names = [name for base, workload in study.workloads.items() for name, _, _ in workload.lengths(base)]
    if len(set(names)) < len(names):
        raise FleetError("fleet_workloads: a workload is named like one length of another's sweep. Rename it.")
    expand_servers(study)
