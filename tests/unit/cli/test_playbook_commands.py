"""The commands that drive playbooks, on this machine, without root or systemd."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.host


def test_plan_changes_nothing_and_run_does_what_it_showed(fleet, local_host):
    local_host.variables["fleet_models"]["gone"] = {"id": "/no/such/model"}
    planned = fleet("plan", "--json", "--model", "tiny")
    (host,) = json.loads(planned.stdout)
    assert (planned.returncode, host["runs"], host["skipped"]) == (0, 1, [])
    assert not local_host.paths.root.exists()
    assert not (local_host.folder / "results").exists()

    done = fleet("run")
    (record,) = local_host.records()
    (client,) = host["servers"][0]["clients"]
    assert done.returncode == 1
    assert "here: gone is skipped" in done.stderr
    assert "1 of 1 runs finished" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert record["server"]["argv"] == host["servers"][0]["argv"]
    assert record["client"]["argv"][: len(client)] == client
    assert "/no/such/model" in Path(done.stdout.rpartition("Report: ")[2].strip()).read_text()


def test_a_host_that_is_not_rented_can_be_planned_but_not_run(fleet, local_host):
    (local_host.folder / "lscpu").write_text("Architecture: aarch64\nCPU(s): 96\nFlags: asimd bf16 i8mm\n")
    os.truncate(local_host.folder / "model/model.safetensors", 10**6)  # As large as its config implies.
    ssh = local_host.folder / "ssh"
    ssh.write_text("#!/bin/sh\nexit 255\n")  # As when no such host exists.
    ssh.chmod(0o755)
    del local_host.variables["fleet_builds"]
    local_host.variables |= {"ansible_connection": "ssh", "ansible_ssh_executable": str(ssh)}
    local_host.variables |= {"fleet_lscpu": "lscpu", "fleet_memory_gib": 185, "fleet_price_per_hour": 2}

    planned = fleet("plan", "--json")
    assert planned.returncode == 0, planned.stderr
    (host,) = json.loads(planned.stdout)
    assert 0 < host["hours"]["low"] < host["hours"]["high"]
    assert host["cost"]["high"] == pytest.approx(2 * host["hours"]["high"], rel=0.01)

    done = fleet("run")
    assert (done.returncode, "If it is not rented yet" in done.stderr) == (1, True)


def test_plan_says_each_warning_once_and_shows_commands_only_on_request(fleet, local_host):
    local_host.variables["fleet_speculative_config"] = {"method": "ngram", "num_speculative_tokens": 2}
    local_host.variables["fleet_root"] = str(local_host.folder / "{{ inventory_hostname }}")
    brief, whole = (fleet("plan", *more, names=("one", "two")) for more in ([], ["--commands"]))
    warnings = [line for line in (brief.stdout + brief.stderr).splitlines() if "random" in line and "arning" in line]
    assert [line.endswith("(one, two)") for line in warnings] == [True], brief.stdout
    assert ("vllm serve" in brief.stdout, "vllm serve" in whole.stdout) == (False, True)


def test_a_typo_is_bad_input_and_touches_no_host(fleet, local_host):
    done = fleet("run", "-e", "fleet_repeets=2")
    assert done.returncode == 2
    assert "Did you mean fleet_repeats?" in done.stderr
    assert not local_host.paths.root.exists()


def test_a_limit_that_matches_nothing_is_bad_input(fleet):
    done = fleet("status", "-l", "nobody")
    assert (done.returncode, "No host was selected" in done.stderr) == (2, True)


def test_yaml_files_with_a_bom_read_like_clean_ones(fleet, local_host):
    (local_host.folder / "group_vars").mkdir()
    for name, text in {"group_vars/all.yml": "fleet_repeats: 3\n", "more.yml": "fleet_dtype: float16\n"}.items():
        (local_host.folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    (host,) = json.loads(fleet("plan", "--json", "-e", "@more.yml").stdout)
    assert (host["runs"], host["servers"][0]["settings"]["dtype"]) == (3, "float16")


def test_a_host_whose_python_does_not_run_is_told_the_remedy(fleet):
    done = fleet("plan", "-e", "ansible_python_interpreter=/no/such/python")
    assert (done.returncode, "ansible_python_interpreter" in done.stdout) == (1, True)


@pytest.mark.slow
def test_redo_measures_a_suspect_run_again(fleet, local_host):
    local_host.variables["fleet_extra_env"] = {"STANDIN_PREEMPT_EVERY": 2}
    fleet("run")
    assert fleet("run", "--redo", "suspect").returncode == 0
    first, second = local_host.records()
    assert (second["key"], second["attempt"]) == (first["key"], 2)


@pytest.mark.host
def test_a_filter_that_leaves_no_host_anything_to_run_is_bad_input(fleet):
    done = fleet("run", "--precision", "w4a16")
    assert (done.returncode, "leave nothing to run" in done.stderr) == (2, True), done.stderr


@pytest.mark.host
def test_serving_stops_in_preflight_with_the_hosts_problems(fleet, local_host):
    local_host.variables |= {"fleet_supervisor": "systemd", "ansible_become": False, "fleet_kv_cache_gib": 100_000}
    done = fleet("serve", "--check")
    assert (done.returncode, "Nothing was changed, because of these problems" in done.stderr) == (1, True), done.stderr
    assert not local_host.paths.root.exists()
