"""One server on one host under one workload: what a search varies the settings or the load of."""

from dataclasses import dataclass, replace
from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest
from vllm_fleet.plan.sized_servers import layout_of
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.layout import Layout
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.problems import model_problems
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, expand_servers
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.workloads import Workload

# What sizing chose from all of the study's workloads. A search runs only one, and must not get another server for it.
_HELD = ("dtype", "tensor_parallel_size", "data_parallel_size", "max_model_len")


@dataclass(frozen=True)
class Subject:
    host_name: str
    study: Study
    facts: dict[str, Any]
    server: Server
    workload_name: str
    workload: Workload

    @property
    def shape(self) -> ModelShape:
        found = self.facts["models"][self.server.model]
        return ModelShape(found["config"], found["weights_bytes"])

    @property
    def problems(self) -> list[str]:
        return model_problems(self.study.models[self.server.model].id, self.facts["models"][self.server.model])

    @property
    def identity(self) -> str:
        """Equal only if a round's earlier results still answer for it."""
        hardware = host_from_facts(self.facts).describe() | {"kernel": None, "os": None}
        return digest([self.study.fingerprint, hardware, self.facts["models"][self.server.model]["revision"]])

    def layout(self, settings: Settings, workload: Workload | None = None) -> Layout:
        workloads = {self.workload_name: workload} if workload else self.server.workloads
        server = replace(self.server, settings=settings, workloads=workloads)
        return layout_of(server, host_from_facts(self.facts), self.shape)

    def as_sized(self) -> Settings:
        layout = self.layout(self.server.settings)
        return self.server.settings.model_copy(update={name: getattr(layout, name) for name in _HELD})

    def variables(self, variants: dict[str, Settings], workload: Workload, repeats: int) -> dict[str, Any]:
        """Those that make the study one round of the search."""
        study, build = self.study, self.server.build
        builds = {
            name: study.builds[name].model_dump() | {"client_only": name != build} for name in (study.client, build)
        }
        return {
            "models": {self.server.model: study.models[self.server.model].model_dump(exclude_unset=True)},
            "builds": builds,
            "client_build": study.client,
            "variants": {name: settings.model_dump() for name, settings in variants.items()},
            "workloads": {self.workload_name: workload.model_dump(exclude_unset=True, exclude={"servers"})},
            "repeats": repeats,
            "restart": "repeat",
            **{"tuned": {}, "quality": False, "baseline": None, "only_models": [], "only_precisions": []},
        }


def subjects_on(host: str, study: Study, facts: dict[str, Any], workload_name: str | None) -> list[Subject]:
    """By default, under the first workload that each server has."""
    subjects, names = [], dict[str, None]()
    for server in expand_servers(study):
        single = {
            name: _with_lengths(workload, tokens_in, tokens_out)
            for base, workload in server.workloads.items()
            for name, tokens_in, tokens_out in workload.lengths(base)
        }
        names |= dict.fromkeys(single)
        if (chosen := workload_name or next(iter(single))) in single:
            subjects.append(Subject(host, study, facts, server, chosen, single[chosen]))
    if not names:
        raise FleetError(f"--model leaves nothing to run on {host}. Choose from {', '.join(study.models)}.")
    if not subjects:
        raise FleetError(f"--workload: {host} has no workload {workload_name}. Choose from {', '.join(names)}.")
    return subjects


def with_load(workload: Workload, shape: str, values: list[Any], **changes: Any) -> Workload:
    return workload.model_copy(update={"concurrency": [], "burst": [], "rate": [], shape: values, **changes})


def _with_lengths(workload: Workload, tokens_in: int | None, tokens_out: int) -> Workload:
    return workload.model_copy(
        update={"output_tokens": [tokens_out], **({"input_tokens": [tokens_in]} if tokens_in else {})}
    )
