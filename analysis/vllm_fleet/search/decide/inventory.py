"""Writes the recommended server as an inventory for `serve`."""

from pathlib import Path

from vllm_fleet.common.files import write_atomically
from vllm_fleet.common.secrets import conceal_url, conceal_variables
from vllm_fleet.plan.models import found_model
from vllm_fleet.search.inventory_text import inventory_text
from vllm_fleet.search.rounds import Variables
from vllm_fleet.search.server_under_test import Subject

_HEADER = """\
# Written by vllm-fleet decide: {order}
# Name it after your inventory: vllm-fleet serve -i hosts.yml -i decided.yml -l HOSTS
# Each key stands in for the fleet_ variable of that name. What is `auto` is sized as it was on the measured host.
"""


def write_decided_inventory(path: Path, subject: Subject, order: str) -> None:
    """Writes the inventory. It names no host, because those that serve are seldom those that were measured."""
    study, server = subject.study, subject.server
    workload = subject.workload.model_dump(exclude_unset=True)
    if subject.workload.source:
        workload["source"] = conceal_url(subject.workload.source)
    decided: Variables = {
        "study": study.study,
        "results_dir": str(Path(study.results_dir).expanduser().absolute()),
        "preset": study.preset,
        "suite": None,
        "slo": study.slo,
        "models": {server.model: _model_of(subject)},
        "builds": {server.build: _build_of(subject)},
        "variants": {server.variant: {}},
        "tuned": {server.model: server.settings.concealed().as_recorded()},
        "workloads": {subject.workload_name: workload},
        "client_build": None,
        "serve": {},
        "only_models": [],
        "only_precisions": [],
    }
    text = _HEADER.format(order=" ".join(order.split())) + inventory_text({"vars": {"fleet_decided": decided}})
    write_atomically(path, text.encode())


def _model_of(subject: Subject) -> Variables:
    name = subject.server.model
    model = subject.study.models[name]
    values = model.model_dump(exclude_unset=True, exclude={"settings"})
    if not model.id.startswith("/"):  # On a new host, a branch may have moved on.
        values["revision"] = found_model(name, subject.study, subject.facts)["revision"]
    return values


def _build_of(subject: Subject) -> Variables:
    study = subject.study
    build = study.builds[subject.server.build]
    values = build.model_dump(exclude={"client_only"})
    values |= {"source": conceal_url(build.source), "environment": conceal_variables(build.environment)}
    if (build.python, build.interpreter) == (study.python, study.interpreter):  # Those are each host's own.
        del values["python"], values["interpreter"]
    return values
