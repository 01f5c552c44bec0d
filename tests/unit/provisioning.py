"""Runs the provision role's Python in the test's own process. Only Ansible's own modules are imitated here."""

import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import yaml
from vllm_fleet.common.collection_files import COLLECTION
from vllm_fleet.control.ansible.tags import PROVISIONING
from vllm_fleet.control.preflight.check_host import preflight
from vllm_fleet.control.provision.claim_and_release import set_claim
from vllm_fleet.control.provision.drift import find_drift
from vllm_fleet.control.provision.host_step import host_step
from vllm_fleet.host import install_host_program
from vllm_fleet.host.provision import jobs, run_steps
from vllm_fleet.host.provision.step_context import Setup

_TASKS = COLLECTION / "roles/provision/tasks"
_compile = install_host_program._bytecode
_bytecode = cache(lambda source: _compile(source, "agent.pyz"))


def role_tasks(tasks=None):
    """The tasks of the role's stages, in the order in which they run."""
    for task in tasks or yaml.safe_load((_TASKS / "stages.yml").read_text()):
        if imported := task.get("ansible.builtin.import_tasks"):
            yield from role_tasks(yaml.safe_load((_TASKS / imported).read_text()))
        elif "block" in task:
            yield from role_tasks(task["block"])
        else:
            yield task


@cache
def role_steps():
    """The name of each `host_step`, with None for each further preflight."""
    order = []
    for task in role_tasks():
        if "vllm_fleet.cpu.host_step" in task:
            order.append(task["vllm_fleet.cpu.host_step"]["name"])
        elif "vllm_fleet.cpu.preflight" in task:
            order.append(None)
    return order


def apply_step(machine, step, plan, **given):
    """Calls one step's `apply` alone, and returns its events."""
    events = []
    secrets = {"hidden": [], "builds": {}, "download_env": {}, "hf_token": None}
    usual = {"plan": plan, "secrets": secrets, "models": [], "questions": [], "closed_network": False}
    usual |= {"checkpoints": [], "quantizer": None, "calibrations": {}}
    step.apply(Setup(machine, usual | given, events.append))
    return events


def begin(remote, purpose="provision"):
    """Runs preflight, and if there is work, claims the host and makes its folders. Returns preflight's answer."""
    remote._play = SimpleNamespace(inventory_hosts=[remote.name])
    answer = preflight(remote, purpose, list(PROVISIONING))
    if answer["work"]:
        set_claim(remote, "claimed", answer["work"])
        host_step(remote, "access", answer["work"])
    return answer


def provision(remote, purpose="provision", without=()):
    """Returns the last answer of preflight. Jobs run to their end in this process, and the steps `without` do not."""
    answer = begin(remote, purpose)
    if not answer["work"]:
        return answer
    try:
        with (
            mock.patch.dict(os.environ),  # A job takes the download settings into its own.
            mock.patch.object(jobs, "spawn", run_steps.run_job),
            mock.patch.object(install_host_program, "_bytecode", lambda source, _: _bytecode(source)),
        ):
            for name in role_steps():
                if name is None:
                    answer = preflight(remote, purpose, list(PROVISIONING), earlier=answer)
                elif name not in without:
                    host_step(remote, name, answer["work"])
        texts = find_drift(remote, answer["work"]["plan"]).texts
        for file in answer["files"]:
            Path(file["dest"]).write_text(texts[file["dest"]])
            Path(file["dest"]).chmod(int(file["mode"], 8))
    finally:
        set_claim(remote, "released")
    return answer
