"""The quality check on real vLLM: float32 must pass against bfloat16, and a copy with damaged weights must fail.

The damage is noise on every feed-forward weight, a third as large as the weights.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from demo_host import MODEL, DemoHost
from huggingface_hub import snapshot_download

NOISE = 1 / 3


def write_damaged_copy(folder: Path) -> None:
    snapshot_download(MODEL["id"], local_dir=folder, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*")
    path = folder / "model.safetensors"
    rng = np.random.default_rng(0)
    content = np.memmap(path, mode="r+")
    body = 8 + int(content[:8].view("<u8")[0])
    for name, tensor in json.loads(content[8:body].tobytes()).items():
        if ".mlp." in name:
            # A bfloat16 is the upper half of a float32.
            halves = content[body + tensor["data_offsets"][0] : body + tensor["data_offsets"][1]].view("<u2")
            weights = (halves.astype("<u4") << 16).view("<f4")
            weights += rng.normal(0, NOISE * weights.std(), weights.shape).astype("<f4")
            halves[:] = weights.view("<u4") >> 16
    content.flush()


def main() -> None:
    host = DemoHost(argparse.ArgumentParser(description=__doc__))
    write_damaged_copy(host.scratch / "damaged")
    report = host.study(
        quality=True,
        enforce_eager=True,
        restart="repeat",
        baseline="model=smollm2",
        models={"smollm2": MODEL, "damaged": {"id": str(host.scratch / "damaged"), "family": "smollm2"}},
        variants={"bfloat16": {"dtype": "bfloat16"}, "float32": {"dtype": "float32"}},
        workloads={"short": host.variables["fleet_workloads"]["short"] | {"servers": ["smollm2", "damaged-float32"]}},
    )
    verdicts = {}
    for pair in report["groups"][0]["comparisons"]:
        quality = pair["quality"]
        verdicts[pair["candidate"]] = quality["verdict"]
        print(
            f"{pair['candidate']} against {pair['baseline']}: {quality['verdict']}; "
            f"perplexity {quality['perplexity_change']:+.1%}, top token agrees {quality['agreement']:.1%}, "
            f"{pair['token_speedup'][0]:.2f}x as fast"
        )
    sys.exit(verdicts != {"smollm2 / float32": "pass", "damaged / float32": "fail"})


if __name__ == "__main__":
    main()
