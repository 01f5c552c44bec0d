"""The facts of a host that is known only from its saved `lscpu`: a fresh Ubuntu 24.04 with disk enough."""

from functools import partial
from pathlib import Path

from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.facts import HostFacts, Installed, MachineFacts
from vllm_fleet.control.airgap.downloads import look_up_for_a_new_host
from vllm_fleet.control.provision.shared_checkpoints import is_calibrated
from vllm_fleet.plan.checkpoints import with_checkpoints
from vllm_fleet.plan.host_checks import paths_to_probe
from vllm_fleet.plan.models import model_queries
from vllm_fleet.sizing.inputs import read_machine
from vllm_fleet.study.schema import Study

NOTHING_INSTALLED: Installed = {
    "present": [],
    "serving_ports": [],
    "once_served_ports": [],
    "private_variables": [],
    "answers": {},
    "subsets": {},
    "checkpoints": {},
}
_AMPLE_BYTES = 2**50


def assumed_paths(study: Study) -> HostPaths:
    return HostPaths(study.host_root.replace("~", "/home/USER", 1))


def saved_machine(study: Study) -> MachineFacts:
    assert study.lscpu and study.memory_gib, "the schema pairs them"
    return read_machine(Path(study.lscpu).expanduser(), study.memory_gib)


def saved_facts(study: Study) -> HostFacts:
    machine = saved_machine(study)
    for node in machine["topology"]["nodes"]:
        node["available_bytes"] = node["total_bytes"]
    paths = assumed_paths(study)
    models = look_up_for_a_new_host(study, model_queries(study, paths))
    facts: HostFacts = {
        **machine,
        "os_release": {"ID": "ubuntu", "VERSION_ID": "24.04"},
        "glibc": "2.39",
        "memory_available_bytes": machine["memory_bytes"],
        "cgroup_available_bytes": None,
        "systemd": True,
        "uid": 0,
        "pythons": {"3.12": "/usr/bin/python3.12"},
        "has_compiler": True,
        "engines": [study.container_engine],
        "disk_path": str(paths.root),
        "disk_free_bytes": _AMPLE_BYTES,
        "shm_free_bytes": machine["memory_bytes"] // 2,
        "busy_ports": [],
        "selinux_types": {},
        "paths": dict.fromkeys(paths_to_probe(study), True),
        "file_hashes": {},
        "weight_hashes": {},
        "url_version": None,
        "models": models,
        "venvs": {},
        "images": {},
    }
    return with_checkpoints(study, facts, NOTHING_INSTALLED, paths, partial(is_calibrated, study))
