"""site.yml on emulated Arm hosts. This shows that things work, and nothing about their speed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.arm import venv
from tests.arm.machine import NEOVERSE_N1, WITH_BF16, booted
from tests.arm.models import write_moe, write_w8a8_config
from tests.standin.files import write_sharegpt

CHECKOUT = Path(__file__).parents[2]
HOST = "emulated"
PROMPTS, OUTPUT_TOKENS = 2, 4


def study_variables(folder):
    return {
        "fleet_vllm_source": "community",
        "fleet_vllm_version": venv.VERSION,
        "fleet_torch_source": "pypi",
        "fleet_python": venv.PYTHON,
        "fleet_builds": {"default": {"venv": venv.MOUNT_POINT, "environment": venv.ENVIRONMENT}},
        "fleet_models": {"tiny-moe": {"id": "/srv/models/tiny-moe"}},
        "fleet_workloads": {
            "chat": {
                "dataset": "sharegpt",
                "source": str(write_sharegpt(folder / "sharegpt.json")),
                "prompt_tokens": "20-40",
                "prompts": PROMPTS,
                "output_tokens": OUTPUT_TOKENS,
                "concurrency": 2,
                "warmups": 1,
            }
        },
        "fleet_enforce_eager": True,
        "fleet_attempts": 1,
        "fleet_start_timeout": 3600,
        "fleet_stall_timeout": 3600,
        "fleet_results_dir": str(folder / "results"),
    }


def run_site(machine, folder):
    """The exit code and output of the command that users type."""
    machine.upload(folder / "models", "/srv/models")
    inventory = folder / "hosts.yml"
    group = {"hosts": {HOST: machine.connection}, "vars": study_variables(folder)}
    inventory.write_text(yaml.safe_dump({"arm_hosts": group}))
    tools = Path(sys.executable).parent
    argv = [tools / "ansible-playbook", "site.yml", "-l", "arm_hosts", "-i", inventory]
    options = {"cwd": CHECKOUT, "env": {**os.environ, "PYTHONUNBUFFERED": "1"}, "stdin": subprocess.DEVNULL}
    output = ""
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as playbook:
        for line in playbook.stdout:
            print(line, end="", flush=True)
            output += line
    return playbook.returncode, output


def test_a_moe_model_runs_on_the_arm_kernel_through_to_a_report(tmp_path):
    write_moe(tmp_path / "models/tiny-moe")
    with booted(WITH_BF16, tmp_path / "console.log") as machine:
        exit_code, _ = run_site(machine, tmp_path)
        assert exit_code == 0

    study = tmp_path / "results/default"
    (run,) = study.glob(f"{HOST}/runs/*")
    record, result = (json.loads((run / name).read_text()) for name in ("record.json", "result.json"))
    assert record["host"]["architecture"] == "aarch64"
    assert {"bf16", "i8mm"} <= set(record["host"]["features"])
    assert record["server"]["settings"]["dtype"] == "bfloat16"
    assert "Using ArmCPUUnquantizedExperts MoE backend" in (run / "server.log").read_text()
    # One emulated core carries the client too, which may make the run suspect.
    assert record["status"] != "invalid", record["reasons"]
    assert (result["completed"], result["total_output_tokens"]) == (PROMPTS, PROMPTS * OUTPUT_TOKENS)

    (reported,) = json.loads((study / "report.json").read_text())["runs"]
    assert reported["output_throughput"] == result["output_throughput"]
    assert "tiny-moe" in (study / "report.md").read_text()
    print(f"\nThe report is {study / 'report.md'}")


def test_preflight_refuses_w8a8_on_neoverse_n1_before_installing_anything(tmp_path):
    write_w8a8_config(tmp_path / "models/tiny-moe")
    with booted(NEOVERSE_N1, tmp_path / "console.log") as machine:
        exit_code, output = run_site(machine, tmp_path)
        assert exit_code != 0
        assert "W8A8 needs the i8mm instructions" in output
        assert "vllm-fleet" not in machine.ssh("ls /opt /etc/systemd/system; getent passwd")
