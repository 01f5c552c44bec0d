"""Arguments of `vllm bench` that several kinds of workload share."""

from vllm_fleet.contract.record import LoadPoint

# vLLM's own warm-ups replay the first measured prompt into the cache, so ours are a run of other prompts.
SAVE_WITHOUT_WARMUPS = ("--num-warmups", "0", "--disable-tqdm", "--save-result", "--save-detailed")
PERCENTILES = ("--metric-percentiles", "50,90,95,99")
DATASET_PATH = "--dataset-path"
TOKENIZER = "--tokenizer"


def random_prompts(input_tokens: int, output_tokens: int) -> list[str]:
    return [
        "--dataset-name",
        "random",
        "--random-input-len",
        str(input_tokens),
        "--random-output-len",
        str(output_tokens),
    ]


def drawing(prompts: int, seed: int) -> list[str]:
    return ["--num-prompts", str(prompts), "--seed", str(seed)]


def warmup_drawing(prompts: int, seed: int) -> list[str]:
    """With a seed that no workload can have."""
    return drawing(prompts, seed + 2**31)


def pacing(load: LoadPoint) -> list[str]:
    if load["shape"] == "concurrency":
        return ["--max-concurrency", str(load["value"])]
    if load["shape"] == "rate":
        return ["--request-rate", str(load["value"])]
    return []  # A burst is what vLLM does by default.
