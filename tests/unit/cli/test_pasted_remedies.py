"""Remedies as a shell runs them, through the playbooks."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from vllm_fleet.common.collection_files import resource
from vllm_fleet.report.saved_options import read_saved_options

pytestmark = [pytest.mark.host, pytest.mark.usefixtures("exact_times")]


def obey(local_host, command):
    """Runs the command and then each remedy that it prints. Returns all of the commands, and the last output."""
    host = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable} | local_host.variables
    hosts = {"here": host, "never": {"ansible_host": "never.invalid", "fleet_study": "mine"}}
    (local_host.folder / "my hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    commands = []
    while command and len(commands) < 4:
        commands.append(command)
        done = subprocess.run(["sh", "-c", command], cwd=local_host.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        report = max(local_host.folder.glob("results/*/report.json"), key=lambda path: path.stat().st_mtime_ns)
        summary = json.loads(report.read_text())
        remedy = re.search("`(.*?)`", summary["groups"][0]["fastest"]["remedy"] or "")
        command = remedy and remedy[1]
    return commands, summary["summary"]


def with_rivals(local_host, **environments):
    shared = local_host.variables.pop("fleet_extra_env")
    local_host.variables["fleet_variants"] = {name: {"extra_env": shared | env} for name, env in environments.items()}


@pytest.mark.parametrize(
    "program",
    ["vllm-fleet run --model tiny", pytest.param("ansible-playbook {site}", marks=pytest.mark.slow)],
)
def test_more_repeats_decide_it(local_host, program):
    with_rivals(local_host, fast={"STANDIN_TOKEN_MS": 10}, slow={"STANDIN_TOKEN_MS": 20})
    typed = f"{program.format(site=resource('playbooks/site.yml'))} -i 'my hosts.json' -l here -e fleet_study=mine"
    commands, summary = obey(local_host, typed)
    assert (len(commands), summary.startswith("Recommendation")) == (2, True)
    assert [path.name for path in (local_host.folder / "results").iterdir()] == ["mine"]
    assert "my hosts.json" in read_saved_options([local_host.folder / "results/mine"]).invocation.options[1]


@pytest.mark.slow
def test_a_limit_between_two_loads_is_found_by_capacity_and_that_is_the_end(local_host):
    timing = {"STANDIN_TOKEN_MS": 25}
    with_rivals(local_host, wide=timing | {"STANDIN_CAPACITY": 6}, narrow=timing | {"STANDIN_CAPACITY": 3})
    local_host.variables["fleet_workloads"] = {
        "w": {"prompts": 16, "output_tokens": 40, "concurrency": [2, 8], "warmups": 0}
    }
    local_host.variables |= {"fleet_slo": "ttft:p95<600ms", "fleet_repeats": 2}
    commands, summary = obey(local_host, "vllm-fleet run -i 'my hosts.json' -l here")
    assert [command.split()[1] for command in commands] == ["run", "capacity"]
    assert (summary.startswith("Recommendation"), "the settings wide" in summary) == (True, True)
