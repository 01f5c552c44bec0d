"""The `vllm bench` commands. To those of `serve` the agent adds only where to save, and a fresh cache salt."""

from typing import Any

from vllm_fleet.study.workloads import Workload

# A warm-up needs to reach every code path, not to last.
_WARMUP_OUTPUT_TOKENS = 16


def bench_argv(
    client: list[str], workload: Workload, lengths: tuple[int | None, int], load: dict[str, Any], subset: str | None
) -> list[str]:
    tokens_in, tokens_out = lengths
    if workload.dataset == "random":
        dataset = _random(tokens_in, tokens_out)
    else:
        name = "sharegpt" if workload.dataset == "sharegpt" else "custom"
        dataset = ["--dataset-name", name, "--dataset-path", subset, f"--{name}-output-len", tokens_out]
        # Padding with duplicates would measure the prefix cache, and the server applies the chat template itself.
        dataset += ["--no-oversample", *(["--skip-chat-template"] if name == "custom" else [])]
    shape = {"concurrency": ["--max-concurrency", load["value"]], "rate": ["--request-rate", load["value"]]}
    return _argv(
        client,
        workload,
        *dataset,
        *("--num-prompts", load["prompts"], "--seed", workload.seed),
        *shape.get(load["shape"], []),
        *([] if workload.natural_stop else ["--ignore-eos"]),
        *("--percentile-metrics", "ttft,tpot,itl,e2el", "--metric-percentiles", "50,90,95,99"),
    )


def warmup_argv(
    client: list[str], workload: Workload, lengths: tuple[int | None, int], load: dict[str, Any]
) -> list[str] | None:
    """vLLM's own warm-ups replay the first measured prompt into the cache, so ours are a run of other prompts."""
    if not workload.warmups:
        return None
    tokens_in, tokens_out = lengths
    return _argv(
        client,
        workload,
        *_random(tokens_in or sum(workload.token_range) // 2, min(tokens_out, _WARMUP_OUTPUT_TOKENS)),
        *("--num-prompts", workload.warmups, "--seed", workload.seed + 2**31),
        *(["--max-concurrency", load["value"]] if load["shape"] == "concurrency" else []),
    )


def client_argv(venv: str, model: dict[str, Any], server: dict[str, Any]) -> list[str]:
    return [
        *(f"{venv}/bin/vllm", "bench", "serve", "--base-url", server["url"]),
        *("--model", model["served_name"], "--tokenizer", model["path"]),
        *(["--trust-remote-code"] if server["trust_remote_code"] else []),
    ]


def throughput_argv(
    engine: list[str], workload: Workload, lengths: tuple[int | None, int], load: dict[str, Any], result: str
) -> list[str]:
    """`engine` is the program and the settings that a server would get. These warm-ups have prompts of their own."""
    arguments = [*_random(*lengths), "--num-prompts", load["prompts"], "--seed", workload.seed]
    arguments += [*(["--num-warmups", workload.warmups] if workload.warmups else []), "--output-json", result]
    return [engine[0], "bench", "throughput", *engine[1:], *map(str, arguments)]


def sampling(workload: Workload) -> dict[str, Any]:
    return workload.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)


def _random(tokens_in: int | None, tokens_out: int) -> list[Any]:
    return ["--dataset-name", "random", "--random-input-len", tokens_in, "--random-output-len", tokens_out]


def _argv(client: list[str], workload: Workload, *arguments: Any) -> list[str]:
    chat = workload.dataset != "random"
    argv = [*client, "--backend", "openai-chat" if chat else "openai"]
    argv += ["--endpoint", "/v1/chat/completions" if chat else "/v1/completions", *map(str, arguments)]
    for name, value in sampling(workload).items():
        argv += [f"--{name.replace('_', '-')}", str(value)]
    return [*argv, "--num-warmups", "0", "--disable-tqdm", "--save-result", "--save-detailed"]
