"""This machine as a host with real vLLM, in the demo's folder, for benchmarks that drive the commands."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from vllm_fleet.cli.this_machine import write_demo_inventory

MODEL = {"id": "HuggingFaceTB/SmolLM2-135M-Instruct"}
EMBEDDER = {"id": "sentence-transformers/all-MiniLM-L6-v2"}
RERANKER = {"id": "cross-encoder/ms-marco-MiniLM-L6-v2"}
WORKLOAD = {"input_tokens": 64, "output_tokens": 16, "prompts": 8, "concurrency": 4, "warmups": 2}


class DemoHost:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--dir", type=Path, default=Path("demo"), help="where vLLM is, or will be, installed")
        self.arguments = parser.parse_args()
        self.inventory = write_demo_inventory(self.arguments.dir.absolute())[-1]
        self.scratch = Path(tempfile.mkdtemp(prefix="benchmark-", dir=self.inventory.parent))
        self.variables: dict[str, Any] = {
            "fleet_supervisor": "process",
            "fleet_study": self.scratch.name,
            "fleet_results_dir": str(self.scratch),
            "fleet_models": {"smollm2": MODEL},
            "fleet_workloads": {"short": WORKLOAD},
        }

    def fleet(self, *arguments: str, may_fail: bool = False, **variables: Any) -> Any:
        """The command's JSON. Its progress goes to standard error."""
        extra = self.variables | {f"fleet_{name}": value for name, value in variables.items()}
        argv = [str(Path(sys.executable).with_name("vllm-fleet")), *arguments, "--json"]
        argv += ["-i", str(self.inventory), "-e", json.dumps(extra)]
        done = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode and not (may_fail and done.stdout):
            sys.exit(f"vllm-fleet {arguments[0]} exited {done.returncode}. Files are in {self.scratch}.")
        return json.loads(done.stdout)

    def study(self, may_fail: bool = False, **variables: Any) -> Any:
        """Run a study, and return its report.json."""
        (report,) = self.fleet("run", may_fail=may_fail, **variables)["reports"]
        return json.loads(Path(report["path"]).with_suffix(".json").read_text())
