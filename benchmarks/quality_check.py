"""The quality check on real vLLM: sound servers must pass, and real damage of several strengths shows its limits.

generator, embedder, reranker   Other arithmetic, weights rounded to fewer bits, and for the first broken attention.
starts                          Further starts of one W8A8 server, each against its first.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from damaged_copies import write_rounded_copy
from demo_host import EMBEDDER, MODEL, RERANKER, DemoHost

# The check follows the workload's context, so this has it reach 2,048 tokens.
CHAT = {"input_tokens": 2040, "output_tokens": 8, "prompts": 1, "concurrency": 1, "warmups": 0}
TEXTS = {"input_tokens": 64, "prompts": 8, "concurrency": 4, "warmups": 2}
CASES: dict[str, tuple[dict[str, str], dict[str, Any], tuple[int, ...]]] = {
    "generator": (MODEL, CHAT, (8, 6, 5, 4)),
    "embedder": (EMBEDDER, TEXTS | {"kind": "embed"}, (8, 5, 4, 3)),
    "reranker": (RERANKER, TEXTS | {"kind": "rerank"}, (8, 5, 4, 3)),
}
MUST_PASS = {"float32", "8-bit", "w8a8"}
MUST_FAIL = {
    "generator": {"4-bit", "decoding", "beyond-128", "beyond-1024"},
    "embedder": {"4-bit", "3-bit"},
    "reranker": {"3-bit"},
}
COMMON: dict[str, Any] = {"enforce_eager": True, "restart": "repeat", "kv_cache_gib": 1, "quality": True}
STARTS = 20


def broken_attention(how: str) -> dict[str, Any]:
    return {
        "extra_args": ["--worker-extension-cls", "broken_attention.Extension"],
        "extra_env": {"BROKEN_ATTENTION": how, "PYTHONPATH": str(Path(__file__).absolute().with_name("damage"))},
    }


def describe(gap: dict[str, Any]) -> str:
    return ", ".join(f"{key} {gap[key]:.4f} ({low:.4f} to {high:.4f})" for key, (low, high) in gap["intervals"].items())


def tells_them_apart(host: DemoHost, case: str) -> bool:
    model, workload, all_bits = CASES[case]
    models: dict[str, Any] = {"base": model, "float32": model | {"settings": {"dtype": "float32"}}}
    for bits in all_bits:
        copy = write_rounded_copy(model["id"], host.scratch / f"{case}-{bits}", bits)
        models[f"{bits}-bit"] = {"id": copy, "precision": f"w{bits}a16"}
    if case == "generator":
        models["w8a8"] = model | {"quantize": "w8a8"}
        models["fp8-cache"] = model | {"settings": {"extra_args": ["--kv-cache-dtype", "fp8"]}}
        for name, how in {"decoding": "decoding", "beyond-128": "128", "beyond-1024": "1024"}.items():
            models[name] = model | {"settings": broken_attention(how)}
    models = {name: each | {"family": case} for name, each in models.items()}
    name = f"{host.scratch.name}-{case}"
    report = host.study(may_fail=True, study=name, dtype="bfloat16", models=models, workloads={"w": workload}, **COMMON)
    states = {}
    for series in (series for group in report["groups"] for series in group["series"]):
        quality = series["quality"]
        states[series["model"]] = quality["state"]
        print(f"{case}, {series['model']}: {quality['state']}. {describe(quality['gap']) if quality['gap'] else ''}")
    passes = all(states.get(name) in ("passed", "reference") for name in MUST_PASS & models.keys())
    return passes and all(states.get(name) == "failed" for name in MUST_FAIL[case])


def starts_agree(host: DemoHost) -> bool:
    """Each name for the same settings gets a start of its own. 8-bit inputs magnify any difference in batching."""
    variants: dict[str, Any] = {"default": {}} | {f"start-{number}": {} for number in range(1, STARTS + 1)}
    report = host.study(
        study=f"{host.scratch.name}-starts",
        models={"w8a8": MODEL | {"quantize": "w8a8"}},
        variants=variants,
        workloads={"w": CHAT | {"input_tokens": 504}},
        **COMMON,
    )
    gaps = [pair["quality"] for pair in report["groups"][0]["comparisons"]]
    verdicts = Counter(gap["verdict"] for gap in gaps)
    print(f"starts: {dict(verdicts)}. The worst: {describe(max(gaps, key=lambda gap: gap['kl']))}")
    return verdicts["pass"] >= STARTS - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "starts"], default=[*CASES, "starts"])
    host = DemoHost(parser)
    held = [starts_agree(host) if case == "starts" else tells_them_apart(host, case) for case in host.arguments.cases]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
