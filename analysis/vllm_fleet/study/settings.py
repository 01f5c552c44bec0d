"""A server's settings. `auto` leaves the choice to sizing; any other value is checked and never changed."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.study.types import Auto, Count, CountOrZero, Environment, Strict, Text, matching

# These have a setting of their own, which sizing must see, or would move the server out of the agent's reach.
OWNED = {
    "--dtype": "dtype",
    "--max-model-len": "max_model_len",
    "--tensor-parallel-size": "tensor_parallel_size",
    "-tp": "tensor_parallel_size",
    "--data-parallel-size": "data_parallel_size",
    "-dp": "data_parallel_size",
    "--max-num-batched-tokens": "max_num_batched_tokens",
    "--max-num-seqs": "max_num_seqs",
    "--enforce-eager": "enforce_eager",
    "--kv-cache-memory-bytes": "kv_cache_gib",
    "--port": "port",
    "VLLM_CPU_KVCACHE_SPACE": "kv_cache_gib",
    "VLLM_CPU_OMP_THREADS_BIND": "omp_threads_bind",
    "VLLM_CPU_NUM_OF_RESERVED_CPU": "reserved_cpus",
    "LD_PRELOAD": "preload",
}
_FIXED = {"--host", "--uds", "--served-model-name", "--disable-log-stats"}
SECRET_NAME = re.compile(r"(^|[_-])(token|api[_-]key|secret|password|secret_access_key)$", re.IGNORECASE)


def _binding(text: str) -> str:
    if text not in ("auto", "vllm", "nobind") and not all(parse_cpu_list(rank) for rank in text.split("|")):
        raise ValueError("should be auto, vllm, nobind, or one CPU list a rank, such as 0-31|32-63")
    return text


def no_secrets(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if SECRET_NAME.search(name) or re.search(r"://[^/@]+@", value):
            raise ValueError(
                f"{name} holds a secret, which every result would store: use fleet_hf_token or fleet_download_env"
            )
    return env


def _check_free_form(name: str) -> None:
    if name in OWNED:
        raise ValueError(f"{name} has a setting of its own: use fleet_{OWNED[name]}")
    if name in _FIXED:
        raise ValueError(f"{name} cannot be changed, because the benchmark depends on it: remove it")
    no_secrets({name: ""})


def _extra_args(args: list[str]) -> list[str]:
    for arg in args:
        if re.match(r"--?[\w.-]+\s", arg):
            raise ValueError(f"give {arg.split()[0]} and its value as two items, or join them with =")
        if arg.startswith("-"):
            _check_free_form(arg.partition("=")[0].replace("_", "-"))
    return args


def _extra_env(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        _check_free_form(name)
    return no_secrets(env)


Library = Annotated[Text, matching(r"iomp|tcmalloc|/[^\s:]+", "iomp, tcmalloc or an absolute path without spaces")]


class Settings(Strict):
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = Field("auto", description="The compute type.")
    kv_cache_gib: Auto | Count = Field("auto", description="KV cache per rank, in whole GiB.")
    max_model_len: Auto | Count = Field("auto", description="The longest prompt plus reply, in tokens.")
    tensor_parallel_size: Auto | Count = Field("auto", description="Ranks that share one copy of the model.")
    data_parallel_size: Auto | Count = Field("auto", description="Copies of the model.")
    omp_threads_bind: Annotated[Text, AfterValidator(_binding)] = Field(
        "auto", description="One CPU list a rank, joined by a bar; `vllm` for vLLM's own choice; or `nobind`."
    )
    reserved_cpus: Auto | CountOrZero = Field(
        "auto", description="Cores, in total, kept from the workers for vLLM's front end and the client."
    )
    preload: Auto | list[Library] = Field(
        "auto", description="Libraries to preload: `iomp`, `tcmalloc` or absolute paths."
    )
    max_num_batched_tokens: Count | None = Field(None, description="Tokens a step; unset leaves vLLM's default.")
    max_num_seqs: Count | None = Field(None, description="Requests a step; unset leaves vLLM's default.")
    enforce_eager: bool = Field(False, description="Skip compilation: starts sooner, but is not what you would serve.")
    prefix_caching: bool = Field(True, description="vLLM's prefix cache. Runs are isolated from each other either way.")
    extra_args: Annotated[list[Text], AfterValidator(_extra_args)] = Field(
        [], description="More arguments for `vllm serve`, one an item."
    )
    extra_env: Annotated[Environment, AfterValidator(_extra_env)] = Field(
        {}, description="More environment variables for the server."
    )
