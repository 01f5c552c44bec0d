"""One server on one host under one workload: what a search varies the settings or the load of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.run_record import LoadShape
from vllm_fleet.plan.models import found_model, shape_in
from vllm_fleet.plan.request_lengths import LongestRequest
from vllm_fleet.plan.sized_servers import layout_of
from vllm_fleet.search.rounds import Variables, search_fingerprint
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.layout import Layout
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.problems import model_problems
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, expand_servers
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.slo import SLO_FOR_POOLING, Slo
from vllm_fleet.study.workloads import Lengths, Workload

# What sizing chose from all of the study's workloads. A search runs only one, and must not get another server for it.
_HELD = ("dtype", "tensor_parallel_size", "data_parallel_size")

CountRequests = Callable[[Variables], int]
"""Has the host count the requests of a round's one workload, and returns the tokens of the longest."""


@dataclass(frozen=True)
class Subject:
    """The server, host and workload of one search."""

    host_name: str
    study: Study
    facts: HostFacts
    server: Server
    workload_name: str
    workload: Workload
    longest_request: LongestRequest = field(default_factory=LongestRequest)  # Of the workload's file, once `counted`.

    @property
    def shape(self) -> ModelShape:
        found = found_model(self.server.model, self.study, self.facts)
        return shape_in(self.study.builds[self.server.build], found)

    @property
    def problems(self) -> list[str]:
        return model_problems(self.study.models[self.server.model].id, self.facts["models"][self.server.model]["error"])

    @property
    def fingerprint(self) -> str:
        workloads = {self.workload_name: self.workload}
        return search_fingerprint(self.study.unfiltered(), workloads, [self.server.model], self.facts)

    def applicable_slo(self, slo: Slo) -> Slo:
        """Return the SLO's limits on the latencies that the workload has. Raises FleetError if there is none."""
        latencies = self.workload.rules.slo_latencies
        if not latencies:
            raise FleetError(f"--workload: the offline workload {self.workload_name} has no latencies. Choose another.")
        if not (own := slo.on(latencies)):
            raise FleetError(
                f"--slo: {slo} limits no time that {self.workload_name}'s requests have. {SLO_FOR_POOLING}"
            )
        return own

    def layout(self, settings: Settings, workload: Workload | None = None) -> Layout:
        workloads = {self.workload_name: workload} if workload else self.server.workloads
        server = replace(self.server, settings=settings, workloads=workloads)
        return layout_of(server, host_from_facts(self.facts), self.shape, self.own_lengths)

    @property
    def own_lengths(self) -> dict[str, LongestRequest]:
        """The longest request, under the name of each workload that reads the same file."""
        names = [name for name, each in self.server.workloads.items() if each.source == self.workload.source]
        return dict.fromkeys([self.workload_name, *names], self.longest_request)

    def counted(self, workload: Workload, count: CountRequests | None) -> "Subject":
        """Return the subject with its longest request as the host counts it, if the workload has a file of requests."""
        if not (count and workload.is_sized_by_its_rows):
            return self
        longest = count(self.variables({self.server.variant: self.server.settings}, workload, repeats=1))
        return replace(self, longest_request=LongestRequest(counted=longest))

    def as_sized(self) -> Settings:
        layout = self.layout(self.server.settings)
        return self.server.settings.model_copy(update={name: getattr(layout, name) for name in _HELD})

    def variables(self, variants: dict[str, Settings], workload: Workload, repeats: int) -> Variables:
        """Return the variables that turn the study into one round of the search."""
        study = self.study
        build = self.server.build
        builds = {
            name: study.builds[name].model_dump() | {"client_only": name != build} for name in (study.client, build)
        }
        return {
            "models": {self.server.model: study.models[self.server.model].model_dump(exclude_unset=True)},
            "builds": builds,
            "client_build": study.client,
            "variants": {name: settings.as_recorded() for name, settings in variants.items()},
            "workloads": {self.workload_name: workload.model_dump(exclude_unset=True, exclude={"servers"})},
            "repeats": repeats,
            "restart": "repeat",
            "slices": 1,
            "tuned": {},
            "quality": False,
            "min_score": None,
            "baseline": None,
            "only_models": [],
            "only_precisions": [],
        }


def subjects_on(host: str, study: Study, facts: HostFacts, workload_name: str | None) -> list[Subject]:
    """Return a subject for each of the host's servers, by default under the first workload that it has."""
    subjects = []
    names: dict[str, None] = {}
    for server in expand_servers(study):
        single = {
            lengths.name: _with_lengths(workload, lengths)
            for base, workload in server.workloads.items()
            for lengths in workload.lengths(base)
        }
        names |= dict.fromkeys(single)
        if (chosen := workload_name or next(iter(single))) in single:
            subjects.append(Subject(host, study, facts, server, chosen, single[chosen]))
    if not names:
        raise FleetError(f"--model leaves nothing to run on {host}. Choose from {', '.join(study.models)}.")
    if not subjects:
        raise FleetError(f"--workload: {host} has no workload {workload_name}. Choose from {', '.join(names)}.")
    return subjects


def with_load(workload: Workload, shape: LoadShape, values: Sequence[float], **changes: object) -> Workload:
    """Return the workload with these loads and no others."""
    return workload.model_copy(update={"concurrency": [], "burst": [], "rate": [], shape: list(values), **changes})


def _with_lengths(workload: Workload, lengths: Lengths) -> Workload:
    changes = {}
    if workload.rules.task is ModelTask.GENERATE and not workload.has_own_replies:
        changes["output_tokens"] = [lengths.output_tokens]
    if lengths.input_tokens:
        changes["input_tokens"] = [lengths.input_tokens]
    return workload.model_copy(update=changes)
