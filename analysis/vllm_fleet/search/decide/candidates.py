"""The servers that `decide` tries on a host: the user's, and what is likely to gain on that CPU."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.plan.likely_gains import gains_by_8_bits, gains_by_zentorch
from vllm_fleet.plan.models import found_model, shape_in
from vllm_fleet.plan.quality_checks import is_checked
from vllm_fleet.plan.request_logs import stored_log
from vllm_fleet.results.native.decision import Candidate
from vllm_fleet.search.decide.workload import workload_to_measure
from vllm_fleet.search.knob_values import likely_faster_layout
from vllm_fleet.search.server_under_test import Subject
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.study.knobs import turn
from vllm_fleet.study.restore_tuned_secrets import tuned_settings
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import Server, expand_servers, is_wanted_precision, server_name
from vllm_fleet.study.settings import Settings
from vllm_fleet.study.variables import DEFAULT, merge


@dataclass(frozen=True)
class Setup:
    """How a candidate is measured."""

    subject: Subject
    is_checked: bool = False  # For its quality.
    is_ours: bool = False  # The user did not ask for it, so its faults must not stop the search.

    @cached_property
    def candidate(self) -> Candidate:
        """The candidate before its first run. It is kept, because its fingerprint hashes the whole log."""
        subject, server = self.subject, self.subject.server
        model = subject.study.models[server.model]
        # With nothing of the other candidates, so that one more of them changes no run's standing.
        own = {
            "models": {server.model: model},
            "builds": {name: subject.study.builds[name] for name in (subject.study.client, server.build)},
            "variants": {server.variant: server.settings},
            "tuned": {},
            "quality": self.is_checked,
        }
        return Candidate(
            host=subject.host_name,
            server=server.name,
            model=server.model,
            model_id=model.id,
            family=subject.study.family_of(server.model),
            quantize=model.quantize,
            build=server.build,
            variant=server.variant,
            fingerprint=replace(subject, study=subject.study.model_copy(update=own)).fingerprint,
        )

    def tuned_as(self, tuned: Candidate) -> "Setup":
        study, server = self.subject.study, self.subject.server
        stored = study.model_copy(update={"tuned": {server.model: Settings.model_validate(tuned.tuned_settings)}})
        changes = tuned_settings(stored, server.model).model_dump(exclude_unset=True)
        settings = Settings.model_validate(merge(server.settings.as_recorded(), changes))
        server = _with_settings(server, tuned.variant, settings)
        return replace(self, subject=replace(self.subject, server=server), is_ours=True)


def setups_on(host: str, study: Study, facts: HostFacts, added_models: Collection[str]) -> list[Setup]:
    """Returns how each of the host's candidates is measured.

    `study` has one workload. `added_models` are 8-bit forms, and are left out where they are unlikely to gain.
    """
    (name,) = study.workloads
    machine = host_from_facts(facts)
    workload = workload_to_measure(study, name, len(machine.usable_cores))
    own_builds = set(study.builds)
    study = _with_zentorch(study.model_copy(update={"workloads": {name: workload}}), facts)
    setups = []
    for server in expand_servers(study):
        subject = Subject(host, study, facts, server, name, workload)
        is_ours = server.model in added_models or server.build not in own_builds
        if subject.problems:
            if not is_ours:
                setups.append(Setup(subject))
            continue
        if server.model in added_models and not gains_by_8_bits(machine, _source_of(server, study, facts)):
            continue
        precision = study.models[server.model].precision or subject.shape.precision
        if not is_wanted_precision(study, precision, subject.layout(server.settings).dtype):
            continue
        setups.append(Setup(subject, is_ours=is_ours))
        if server.variant == DEFAULT and (layout := likely_faster_layout(subject)):
            split = _with_settings(server, "split", turn(server.settings, "layout", layout))
            setups.append(Setup(replace(subject, server=split), is_ours=True))
    return [replace(setup, is_checked=_is_checked(setup.subject, setups)) for setup in setups]


def _with_zentorch(study: Study, facts: HostFacts) -> Study:
    served = {name: build for name, build in study.builds.items() if not build.client_only}
    name, build = next(iter(served.items()))
    shapes = [shape_in(build, found) for found in facts["models"].values() if found["error"] is None]
    if not gains_by_zentorch(host_from_facts(facts), list(served.values()), shapes):
        return study
    zen = build.model_copy(update={"extras": [*build.extras, "zen"]})
    builds = {**study.builds, "zen" if name == DEFAULT else f"{name}-zen": zen}
    return study.model_copy(update={"builds": builds, "client_build": study.client})


def _source_of(server: Server, study: Study, facts: HostFacts) -> ModelShape:
    """The model from which a server's checkpoint would be made, which is the first of its family."""
    source = next(name for name in study.models if study.family_of(name) == study.family_of(server.model))
    return shape_in(study.builds[server.build], found_model(source, study, facts))


def _with_settings(server: Server, variant: str, settings: Settings) -> Server:
    return replace(server, name=server_name(server.model, variant, server.build), variant=variant, settings=settings)


def _is_checked(subject: Subject, setups: list[Setup]) -> bool:
    """Whether its quality is checked: as in a study, and also where scored rows can tell the models apart."""
    study = subject.study
    servers = [setup.subject.server for setup in setups]
    family = [each for each in servers if study.family_of(each.model) == study.family_of(subject.server.model)]
    log = stored_log(study, subject.workload_name) if subject.workload.dataset == "prompts" else None
    if study.quality is None and len(family) < len(servers) and log and log.summary.has_scored_rows:
        return True
    return is_checked(study, subject.facts, family)
