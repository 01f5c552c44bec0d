"""The preset that Arm and x86 hosts can all run, and the warning for hosts that share no work."""

import pytest
from vllm_fleet.cli.plan_output import hosts_apart_warning
from vllm_fleet.plan.for_study import assess_study
from vllm_fleet.sizing.host import GIB
from vllm_fleet.study.variables import load_study

from tests.released.plans import FACTS, PATHS
from tests.unit.local_host import NOTHING_INSTALLED
from tests.unit.sizing.samples import DENSE, W8A8, facts

_HARDWARE = ("architecture", "cpu_flags", "topology", "memory_bytes", "memory_available_bytes")


def assessed(cpu, preset):
    study = load_study({"fleet_preset": preset})
    models = {}
    for name in study.models:
        config = DENSE | W8A8 if name.endswith("w8a8") else DENSE
        models[name] = FACTS["models"]["full"] | {"config": config, "weights_bytes": 8 * GIB}
    machine = facts(cpu, gib=64)
    found = FACTS | {key: machine[key] for key in _HARDWARE} | {"models": models}
    return assess_study(cpu, study, found, NOTHING_INSTALLED, PATHS)


@pytest.mark.parametrize("cpu", ["v2", "sapphire"])
def test_each_architecture_runs_both_precisions(cpu):
    assessment = assessed(cpu, "cross-host")
    assert (assessment["problems"], assessment["skipped"]) == ([], [])
    assert [model["precision"] for model in assessment["plan"]["models"].values()] == ["bf16", "w8a8"]


def test_plan_warns_only_of_hosts_that_share_no_work():
    def warning(xeons_preset):
        hosts = {"arm": assessed("v2", "cross-host"), "xeon": assessed("sapphire", xeons_preset)}
        return hosts_apart_warning({name: {"assessment": each} for name, each in hosts.items()})

    assert warning("cross-host") is None
    assert "share no model and workload" in warning("xeon-online")
