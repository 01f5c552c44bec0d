"""This machine as a host with the stand-in for vLLM, planned and set up without Ansible so that tests are quick."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.control.preflight.facts_from_lscpu_file import NOTHING_INSTALLED
from vllm_fleet.control.progress_text import skipped_lines
from vllm_fleet.control.provision.secrets import secrets_for_host
from vllm_fleet.host.builds.stored import current_proof
from vllm_fleet.host.inspect import installed as installed_info
from vllm_fleet.host.inspect.facts import read_facts
from vllm_fleet.host.steps import wheel
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.plan.checkpoints import with_checkpoints
from vllm_fleet.plan.common_parts import base_url
from vllm_fleet.plan.for_serving import assess_serving
from vllm_fleet.plan.for_study import assess_study, complete_study
from vllm_fleet.plan.host_checks import paths_in_flags, paths_to_probe
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.plan.models import model_queries
from vllm_fleet.study.variables import load_study

from tests.standin.files import SOURCE, write_model, write_sharegpt
from tests.unit.in_process import remote_for
from tests.unit.ports import reserved_port
from tests.unit.provisioning import apply_step, provision


def write_standin_venv(folder):
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "standin.pth").write_text(f"{SOURCE}\n{sysconfig.get_path('purelib')}\n")
    (packages / "vllm-0.31.0+cpu.dist-info").mkdir()
    (folder / "bin/vllm").write_text(f"#!{folder}/bin/python\nfrom vllm.entrypoints.cli.main import main\nmain()\n")
    (folder / "bin/vllm").chmod(0o755)
    return packages


class LocalHost:
    def __init__(self, folder: Path):
        self.folder, self.paths = folder, HostPaths(folder / "root")
        self.machine = Machine(self.paths)
        self.site_packages = write_standin_venv(folder / "venv")
        write_model(folder / "model")
        write_sharegpt(folder / "sharegpt.json", rows=40)
        self.variables = {
            "fleet_supervisor": "process",
            "fleet_root": str(self.paths.root),
            "fleet_results_dir": str(folder / "results"),
            "fleet_cache_dir": str(folder / "cache"),
            "fleet_port": reserved_port(),
            "fleet_enforce_eager": True,
            "fleet_builds": {"default": {"venv": str(folder / "venv")}},
            "fleet_models": {"tiny": {"id": str(folder / "model")}},
            "fleet_workloads": {"w": {"prompts": 4, "output_tokens": 4, "concurrency": 2, "warmups": 0}},
        }

    def study(self, **changes):
        return load_study(self.variables | {f"fleet_{name}": value for name, value in changes.items()})

    def facts(self, study):
        return read_facts(
            self.machine,
            {
                "ports": [],
                "paths": paths_to_probe(study),
                "flag_paths": paths_in_flags(study),
                "models": model_queries(study, self.paths),
                "venvs": [build.venv for build in study.builds.values() if build.venv],
                "images": [],
                "engine": None,
                "closed_network": False,
                "hf_token": None,
                "download_env": {},
                "hidden": [],
                "server": {"url": base_url(study.url), "key": study.key, "ca_bundle": None} if study.url else None,
            },
        )

    def assess(self, facts=None, installed=None, assess=assess_study, **changes):
        study = self.study(**changes)
        installed = NOTHING_INSTALLED | (installed or {})
        found = with_checkpoints(study, self.facts(study) | (facts or {}), installed, self.paths, lambda _: False)
        return assess("local", study, found, installed, self.paths)

    def assess_serving(self, facts=None, installed=None, **changes):
        return self.assess(facts, installed, assess=assess_serving, **changes)

    def plan(self, facts=None, **changes):
        return self.assess(facts, **changes)["plan"]

    def expected_plan(self, facts=None, **changes):
        """As `vllm-fleet plan` shows it, with nothing installed."""
        plan = self.plan(facts, **changes)
        return complete_study(plan, expected_proofs(plan["builds"]))

    def remote(self, **changes):
        return remote_for(self.variables | {f"fleet_{name}": value for name, value in changes.items()}, self.machine)

    def prove(self, build, **changes):
        plan = {"builds": {build["name"]: build}, "user": None}
        apply_step(self.machine, wheel, plan, secrets=secrets_for_host(self.study(**changes), None))
        return current_proof(build)

    def counted_subsets(self):
        return {"subsets": installed_info.counted_subsets(self.paths)}

    def provision(self, **changes):
        """Returns what could not be prepared."""
        remote = self.remote(**changes)
        answer = provision(remote, without=["questions"])
        assert answer["state"] == "ready", answer["problems"]
        skipped = skipped_lines(answer["assessment"]["skipped"])
        return [problem for problem in answer["problems"] if problem not in skipped]

    def agent(self, command, **arguments):
        done = subprocess.run([self.paths.agent, command], input=json.dumps(arguments), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        reply = json.loads(done.stdout)
        return reply.get("answer", reply)

    def wait(self):
        status = {"state": "running", "stamp": None}
        for _ in range(100):
            if status["state"] != "running":
                return status
            status = self.agent("export", study="default", have=[], stamp=status["stamp"], seconds=5)["status"]
        raise AssertionError("the study did not end")

    def run(self, **changes):
        self.provision(**changes)
        self.agent("launch")
        return self.wait()

    def records(self):
        return [json.loads(path.read_text()) for path in sorted(self.paths.studies.glob("default/runs/*/record.json"))]

    def processes(self):
        """Those that run from this host's folder, the stand-in's workers included."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if os.fsencode(self.folder) in (entry / "cmdline").read_bytes():
                    found.append(int(entry.name))
            except OSError:
                continue
        return found
