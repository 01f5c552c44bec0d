"""A server's settings. `auto` leaves the choice to sizing; any other value is checked and never changed."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from vllm_fleet.cpulists import parse_cpu_list

Auto = Literal["auto"]

# These have a setting of their own, which sizing must see, or would move the server out of the agent's reach.
_OWNED = {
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
_SECRET = re.compile(r"(^|[_-])(token|api[_-]key|secret|password|secret_access_key)$", re.IGNORECASE)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _as_text(value: Any) -> Any:
    """YAML reads 1 and true as a number and a boolean; a command line needs their text."""
    if isinstance(value, bool):
        return str(int(value))
    return str(value) if isinstance(value, int | float) else value


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("should be one line, without control characters")
    return text


def _binding(text: str) -> str:
    if text not in ("auto", "vllm", "nobind") and not all(parse_cpu_list(rank) for rank in text.split("|")):
        raise ValueError("should be auto, vllm, nobind, or one CPU list a rank, such as 0-31|32-63")
    return text


def _check_free_form(name: str) -> None:
    if name in _OWNED:
        raise ValueError(f"{name} has a setting of its own: use fleet_{_OWNED[name]}")
    if name in _FIXED:
        raise ValueError(f"{name} cannot be changed, because the benchmark depends on it: remove it")
    if _SECRET.search(name):
        raise ValueError(f"{name} is a secret and would be stored with every result: remove it (see fleet_hf_token)")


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
    return env


Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
CountOrZero = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Positive = Annotated[float, BeforeValidator(_not_boolean), Field(gt=0)]
Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_one_line)]
Environment = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Text]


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
    preload: Auto | list[Text] = Field(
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
