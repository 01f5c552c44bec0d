"""Arguments of `vllm bench` that several kinds of workload share."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from vllm_fleet.contract.run_record import LoadPoint
from vllm_fleet.upstream.cpu_defaults import BLOCK_TOKENS

WARMUPS = "--num-warmups"
# vLLM's own warm-ups replay the first measured prompt into the cache, so ours are a run of other prompts.
SAVE_WITHOUT_WARMUPS = (WARMUPS, "0", "--disable-tqdm", "--save-result", "--save-detailed")
# Older clients first send a measured prompt to see that the server is ready, which also puts it in the cache.
NO_READY_CHECK = ("--ready-check-timeout-sec", "0")
PERCENTILES = ("--metric-percentiles", "50,90,95,99")
DATASET_PATH = "--dataset-path"
TOKENIZER = "--tokenizer"
SEED = "--seed"
RANGE_RATIO = "--random-range-ratio"
IN_ORDER = "--disable-shuffle"  # A run then sends the first rows, whose tokens we have counted.
_EXTRA_BODY = "--extra-body"


def random_prompts(input_tokens: int, output_tokens: int) -> list[str]:
    lengths = ["--random-input-len", str(input_tokens), "--random-output-len", str(output_tokens)]
    return ["--dataset-name", "random", *lengths]


def middle_and_ratio(span: Sequence[int]) -> tuple[int, float]:
    """A range of lengths as vLLM takes it. It rounds the ends outwards, so half a token less keeps them in."""
    least, most = span
    middle = (least + most) // 2
    return middle, max(0, middle - least - 0.5) / middle


def rows_of(subset: str, output_tokens: int | None) -> list[str]:
    """The arguments that send a file of JSON Lines as it stands. Without `output_tokens`, each row has its own."""
    arguments = ["--dataset-name", "custom", DATASET_PATH, subset, "--custom-output-len", str(output_tokens or -1)]
    # Padding with duplicates would measure the prefix cache.
    return [*arguments, "--no-oversample", "--skip-chat-template"]


def with_extra_body(argv: Sequence[str], keys: Mapping[str, object]) -> list[str]:
    """The same command, which also sends these keys with each request. vLLM takes the flag only once."""
    if _EXTRA_BODY not in argv:
        return [*argv, _EXTRA_BODY, json.dumps(keys)]
    body = json.loads(argv[argv.index(_EXTRA_BODY) + 1])
    return with_value(argv, _EXTRA_BODY, json.dumps({**body, **keys}))


def timed_trace(rows: str) -> list[str]:
    """The arguments that send rows of times and lengths, with tokens made from their hashes."""
    return ["--dataset-name", "timed_trace", DATASET_PATH, rows, "--timed-trace-chunk-hash-size", str(BLOCK_TOKENS)]


def with_value(argv: Sequence[str], flag: str, value: str) -> list[str]:
    """The same command, with another value for a flag that it has."""
    place = argv.index(flag) + 1
    return [*argv[:place], value, *argv[place + 1 :]]


def count_and_seed(prompts: int, seed: int) -> list[str]:
    return ["--num-prompts", str(prompts), SEED, str(seed)]


def warmup_load(prompts: int, seed: int, load: LoadPoint) -> list[str]:
    """The count, seed and pacing of warm-up prompts. No workload can have their seed, and they wait for no arrivals."""
    return count_and_seed(prompts, seed + 2**31) + (pacing(load) if load["shape"] == "concurrency" else [])


def pacing(load: LoadPoint) -> list[str]:
    if load["shape"] == "concurrency":
        return ["--max-concurrency", str(load["value"])]
    if load["shape"] == "rate":
        return ["--request-rate", str(load["value"])]
    return []  # A burst is what vLLM does by default.
