"""A server's settings. `auto` leaves the choice to sizing; any other value is checked and never changed."""

import json
import re
from typing import Annotated, Literal, cast

from pydantic import AfterValidator, BeforeValidator, Field

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.common.secrets import conceal_variables, has_url_login
from vllm_fleet.common.untrusted_values import json_object
from vllm_fleet.contract.run_record import ServerSettings
from vllm_fleet.study.types import Auto, Count, CountOrZero, Environment, Strict, Text, matching
from vllm_fleet.upstream import flags

KV_CACHE_VARIABLE = "VLLM_CPU_KVCACHE_SPACE"
BINDING_VARIABLE = "VLLM_CPU_OMP_THREADS_BIND"
RESERVED_CPUS_VARIABLE = "VLLM_CPU_NUM_OF_RESERVED_CPU"
PRELOAD_VARIABLE = "LD_PRELOAD"

_OWNED_VALUES = (
    "dtype",
    "max_model_len",
    "tensor_parallel_size",
    "data_parallel_size",
    "max_num_batched_tokens",
    "max_num_seqs",
)
# These have a setting of their own, which sizing must see, or would move the server out of the agent's reach.
# A new setting's flag does not join them, because users' inventories may already have it in extra_args.
OWNED = {
    **{flags.VALUED_SETTINGS[setting]: setting for setting in _OWNED_VALUES},
    flags.ENFORCE_EAGER: "enforce_eager",
    flags.KV_CACHE_BYTES: "kv_cache_gib",
    flags.PORT: "port",
    KV_CACHE_VARIABLE: "kv_cache_gib",
    BINDING_VARIABLE: "omp_threads_bind",
    RESERVED_CPUS_VARIABLE: "reserved_cpus",
    PRELOAD_VARIABLE: "preload",
}
FIXED = (flags.HOST, flags.UNIX_SOCKET, flags.SERVED_MODEL_NAME, flags.DISABLE_LOG_STATS)
# Secrets that a server has no use for, or that would lock the benchmark out. Any other is passed on, concealed.
_MISPLACED_SECRETS = {
    "HF_TOKEN": "fleet_hf_token",
    "HUGGING_FACE_HUB_TOKEN": "fleet_hf_token",
    flags.HF_TOKEN: "fleet_hf_token",
    "VLLM_API_KEY": "fleet_api_key",
    "FLEET_OLD_API_KEY": "fleet_old_api_key",
    "FLEET_METRICS_KEY": "fleet_metrics_key",
    flags.API_KEY: "fleet_api_key",
}


def _binding(text: str) -> str:
    if text not in ("auto", "vllm", "nobind") and not all(parse_cpu_list(rank) for rank in text.split("|")):
        raise ValueError("should be auto, vllm, nobind, or one CPU list a rank, such as 0-31|32-63")
    return text


def no_misplaced_secrets(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        _refuse_misplaced_secret(name)
        if name.lower().endswith("_proxy") and has_url_login(value):
            raise ValueError(f"{name} holds a password, and servers download nothing: use fleet_proxy")
    return env


def _refuse_misplaced_secret(name: str) -> None:
    if name in _MISPLACED_SECRETS:
        raise ValueError(f"{name} is a secret that has a variable of its own: use {_MISPLACED_SECRETS[name]}")


def _check_free_form(name: str, spelling: str) -> None:
    if name in OWNED:
        raise ValueError(f"{spelling} has a setting of its own: use fleet_{OWNED[name]}")
    if name in FIXED:
        raise ValueError(f"{spelling} cannot be changed, because the benchmark depends on it: remove it")
    _refuse_misplaced_secret(name)


def _extra_args(args: list[str]) -> list[str]:
    for arg in args:
        if re.match(r"--?[\w.-]+\s", arg):
            raise ValueError(f"give {arg.split()[0]} and its value as two items, or join them with =")
    for flag in flags.parse_flags(args):
        if flag.is_on:
            _check_free_form(flag.name, flag.spelling)
    return args


def _extra_env(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        _check_free_form(name, name)
    return no_misplaced_secrets(env)


def _speculation(value: object) -> str:
    """Return the config as JSON text, so that a later layer replaces it whole. The empty text turns it off."""
    if value in (None, False, "", {}):
        return ""
    config = json_object(value) if isinstance(value, str) else value
    if not isinstance(config, dict) or not {"method", "model"} & config.keys():
        raise ValueError("should be a map such as {method: ngram, num_speculative_tokens: 4, prompt_lookup_max: 4}")
    draft = str(config.get("model") or "/")
    if draft not in ("ngram", "[ngram]") and not draft.startswith("/"):
        raise ValueError("servers download nothing, so its model should be the absolute path of a folder on the host")
    return json.dumps(config, sort_keys=True)


def _parser_or_none(value: object) -> object:
    """The empty text turns it off, and adds no flag."""
    return "" if value in (None, False, "none") else value


_PARSER = r"\w[\w.-]*"
Library = Annotated[Text, matching(r"iomp|tcmalloc|/[^\s:]+", "iomp, tcmalloc or an absolute path without spaces")]


class Settings(Strict):
    """One layer of a server's settings, or all layers merged."""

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
    speculative_config: Annotated[str | None, BeforeValidator(_speculation)] = Field(
        None,
        description="Speculative decoding: a map with the keys that vLLM takes. `null` turns it off.",
    )
    tool_parser: Annotated[Text, matching(_PARSER, "auto, or the name of one of vLLM's parsers")] = Field(
        "auto", description="vLLM's `--tool-call-parser`. `auto` takes the model's own if a request log has tools."
    )
    reasoning_parser: Annotated[Text, BeforeValidator(_parser_or_none), matching(f"{_PARSER}|", "a parser's name")] = (
        Field("auto", description="vLLM's `--reasoning-parser`, or `none`. `auto` follows the model and a request log.")
    )
    extra_args: Annotated[list[Text], AfterValidator(_extra_args)] = Field(
        [], description="More arguments for `vllm serve`, one an item."
    )
    extra_env: Annotated[Environment, AfterValidator(_extra_env)] = Field(
        {}, description="More environment variables for the server."
    )

    def as_recorded(self) -> ServerSettings:
        """Return the settings as a record has them: an optional one is absent while it has its default."""
        changed = self.model_dump(include=set(Settings.model_fields), exclude_defaults=True)
        return cast(ServerSettings, self.model_dump(include={*changed, *ServerSettings.__required_keys__}))

    def concealed(self) -> "Settings":
        """Return the settings with their secrets masked, as a plan or a result may show them."""
        shown = {"extra_args": flags.conceal_command(self.extra_args), "extra_env": conceal_variables(self.extra_env)}
        return self.model_copy(update={name: value for name, value in shown.items() if value})

    @property
    def speculates(self) -> bool:
        return bool(self.speculative_config) or any(
            flags.find_flag(self.extra_args, each) for each in flags.SPECULATION_FLAGS
        )

    @property
    def draft_tokens(self) -> int:
        """How many tokens speculative decoding guesses in a step, or 0 if that is not given."""
        given = " ".join([self.speculative_config or "", *self.extra_args])
        found = re.search(r"(?:num[_-]speculative|--spec)[_-]tokens\W+([0-9]{1,4})", given)
        return int(found[1]) if found else 0

    def in_effect(self) -> "Settings":
        """Return the settings with the switches that `extra_args` turns, which come last on the command line."""
        return self.model_copy(update=flags.switched_settings(self.extra_args))
