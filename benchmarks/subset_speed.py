"""Time and peak memory of building a subset, beside the Arm recipe's method of loading and tokenising everything.

The recipe needs transformers, so run this with the Python of a vLLM venv:

    PYTHONPATH=analysis VLLM_VENV/bin/python benchmarks/subset_speed.py
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MIN_TOKENS = 460
MAX_TOKENS = 580
DEMO_PROMPTS = Path(__file__).parents[1] / "inventory/demo/prompts.json"


def generate(path: Path, megabytes: float) -> int:
    """Shaped like ShareGPT: about 6 kB a conversation, with mostly short first turns and a long tail."""
    rng = random.Random(0)
    demo = json.loads(DEMO_PROMPTS.read_text(encoding="utf-8"))
    words = [word for row in demo for turn in row["conversations"] for word in turn["value"].split()]

    def text(length: int) -> str:
        return " ".join(rng.choices(words, k=length))

    replies = [text(rng.randint(50, 400)) for _ in range(500)]
    rows = 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            values = [text(3 + int(rng.lognormvariate(4.0, 1.3))), *rng.choices(replies, k=rng.choice([1, 3, 5, 9]))]
            turns = [{"from": ("human", "gpt")[n % 2], "value": value} for n, value in enumerate(values)]
            file.write((",\n" if rows else "[") + json.dumps({"id": str(rows), "conversations": turns}, indent=2))
            rows += 1
        file.write("]")
    return rows


def recipe(source: Path, tokenizer: str, count: int, out: Path) -> None:
    from transformers import AutoTokenizer

    encode = AutoTokenizer.from_pretrained(tokenizer).encode
    with source.open() as file:
        rows = json.load(file)
    in_range = [row for row in rows if MIN_TOKENS <= len(encode(row["conversations"][0]["value"])) <= MAX_TOKENS]
    out.write_text(json.dumps(in_range[:count]))


def fleet(source: Path, tokenizer: str, count: int, out: Path) -> None:
    from vllm_fleet.prompts.subset import build_subset

    recipe: Any = {"source": str(source), "tokenizer": tokenizer, "layout": "sharegpt", "output_tokens": None}
    build_subset(recipe | {"min_tokens": MIN_TOKENS, "max_tokens": MAX_TOKENS, "count": count}, out)


def peak_megabytes() -> float:
    """Ours may start one child process, whose peak is added."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_maxrss for usage in usages) * 1024 / 1e6


def measure(method: str, folder: Path, tokenizer: str, count: int) -> tuple[float, float, list[str]]:
    """Seconds, peak MB and chosen prompts of a fresh process, imports included."""
    options = [f"--method={method}", f"--folder={folder}", f"--tokenizer={tokenizer}", f"--count={count}"]
    start = time.perf_counter()
    peak = subprocess.run([sys.executable, __file__, *options], check=True, stdout=subprocess.PIPE).stdout
    seconds = time.perf_counter() - start
    rows = json.loads((folder / f"{method}.json").read_text())
    return seconds, float(peak), [row["conversations"][0]["value"] for row in rows]


def compare(megabytes: float, tokenizers: list[str], count: int) -> None:
    from huggingface_hub import snapshot_download

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"{megabytes:g} MB, {generate(folder / 'dataset.json', megabytes)} rows, {count} prompts wanted")
        for tokenizer in tokenizers:
            local = tokenizer
            if not Path(tokenizer).is_dir():  # The download is not part of either method.
                local = str(snapshot_download(tokenizer, allow_patterns=["config.json", "*token*.json"]))
            recipe_seconds, recipe_peak, recipe_prompts = measure("recipe", folder, local, count)
            seconds, peak, prompts = measure("fleet", folder, local, count)
            if prompts != recipe_prompts:
                sys.exit(f"{tokenizer}: the two methods chose different prompts, so their times do not compare.")
            print(f"{tokenizer} (both chose the same prompts)")
            print(f"  recipe      {recipe_seconds:6.1f} s {recipe_peak:6.0f} MB")
            print(f"  vllm-fleet  {seconds:6.1f} s {peak:6.0f} MB")
            print(f"  {recipe_seconds / seconds:.1f}x as fast, in {peak / recipe_peak:.0%} of the memory")


METHODS = {"recipe": recipe, "fleet": fleet}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=600)
    parser.add_argument("--count", type=int, default=256)
    # The first has to be loaded through transformers and the second does not: the slow case and the quick one.
    both_cases = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
    parser.add_argument("--tokenizer", nargs="+", default=both_cases)
    parser.add_argument("--method", choices=METHODS, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.method:
        METHODS[args.method](
            args.folder / "dataset.json", args.tokenizer[0], args.count, args.folder / f"{args.method}.json"
        )
        print(peak_megabytes())
    else:
        compare(args.megabytes, args.tokenizer, args.count)


if __name__ == "__main__":
    main()
