"""Reads and writes vLLM's command lines, in every spelling that its own parser accepts."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vllm_fleet.common.secrets import MASK, conceal, secrets_in
from vllm_fleet.common.untrusted_values import json_object, zip_equal
from vllm_fleet.contract.run_record import ServerSettings

API_KEY = "--api-key"
AUTO_TOOL_CHOICE = "--enable-auto-tool-choice"
BLOCK_SIZE = "--block-size"
CHAT_TEMPLATE = "--chat-template"
CHAT_TEMPLATE_OPTIONS = "--default-chat-template-kwargs"
CHUNKED_PREFILL = "--enable-chunked-prefill"
CONVERT = "--convert"
DISABLE_HYBRID_CACHE = "--disable-hybrid-kv-cache-manager"
DISABLE_LOG_STATS = "--disable-log-stats"
DISABLE_SLIDING_WINDOW = "--disable-sliding-window"
ENFORCE_EAGER = "--enforce-eager"
HF_OVERRIDES = "--hf-overrides"
HF_TOKEN = "--hf-token"
HOST = "--host"
KV_CACHE_BYTES = "--kv-cache-memory-bytes"
KV_CACHE_DTYPE = "--kv-cache-dtype"
LOAD_FORMAT = "--load-format"
MAMBA_CACHE_DTYPE = "--mamba-cache-dtype"
MAMBA_STATE_DTYPE = "--mamba-ssm-cache-dtype"
MODEL = "--model"
PIPELINE_PARALLEL = "--pipeline-parallel-size"
PORT = "--port"
QUANTIZATION = "--quantization"
QUANTIZATION_CONFIG = "--quantization-config"
REASONING_PARSER = "--reasoning-parser"
RUNNER = "--runner"
SERVED_MODEL_NAME = "--served-model-name"
SPECULATIVE_CONFIG = "--speculative-config"
SPECULATION_FLAGS = (SPECULATIVE_CONFIG, "--spec-method", "--spec-model", "--spec-tokens")
STREAM_INTERVAL = "--stream-interval"
TOOL_PARSER = "--tool-call-parser"
TRUST_REMOTE_CODE = "--trust-remote-code"
UNIX_SOCKET = "--uds"

# Our settings that become a flag with a value, in the order of the command line.
VALUED_SETTINGS = {
    "dtype": "--dtype",
    "max_model_len": "--max-model-len",
    "tensor_parallel_size": "--tensor-parallel-size",
    "data_parallel_size": "--data-parallel-size",
    "max_num_batched_tokens": "--max-num-batched-tokens",
    "max_num_seqs": "--max-num-seqs",
    "speculative_config": SPECULATIVE_CONFIG,
    "tool_parser": TOOL_PARSER,
    "reasoning_parser": REASONING_PARSER,
}
# Those that become a switch, each with vLLM's default, for which nothing is written.
SWITCH_SETTINGS = {
    "enforce_eager": (ENFORCE_EAGER, False),
    "prefix_caching": ("--enable-prefix-caching", True),
}

_SHORT = {
    "-tp": VALUED_SETTINGS["tensor_parallel_size"],
    "-dp": VALUED_SETTINGS["data_parallel_size"],
    "-pp": PIPELINE_PARALLEL,
    "-q": QUANTIZATION,
    "-cc": "--compilation-config",
    "-sc": SPECULATIVE_CONFIG,
}
# The flags that we act on. vLLM takes any unambiguous start of a flag for the flag, so we must too.
_KNOWN = (
    *VALUED_SETTINGS.values(),
    *(flag for flag, _ in SWITCH_SETTINGS.values()),
    *(API_KEY, BLOCK_SIZE, DISABLE_LOG_STATS, HF_OVERRIDES, HF_TOKEN, HOST, KV_CACHE_BYTES, KV_CACHE_DTYPE),
    *(LOAD_FORMAT, MODEL, PIPELINE_PARALLEL, PORT, SERVED_MODEL_NAME, TRUST_REMOTE_CODE, UNIX_SOCKET),
)
_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=|$)")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)([kKmMgGtT]?)")


@dataclass(frozen=True)
class Flag:
    name: str  # In full, with dashes, and without the `no-` that turns a switch off.
    is_on: bool
    values: tuple[str, ...]
    words: tuple[str, ...]  # As they were written.

    @property
    def spelling(self) -> str:
        return self.words[0].partition("=")[0]

    @property
    def value(self) -> str:
        return self.values[0] if self.values else ""


def parse_flags(words: Sequence[str]) -> list[Flag]:
    """Each flag with the words up to the next. Words before the first flag are left out."""
    starts = [index for index, word in enumerate(words) if _FLAG.match(word)]
    flags = []
    for start, end in zip(starts, [*starts[1:], len(words)]):
        spelling, equals, joined = words[start].partition("=")
        values = tuple(words[start + 1 : end])
        if equals:
            values = (joined, *values)
        name, is_on = meaning_of(spelling)
        flags.append(Flag(name, is_on, values, tuple(words[start:end])))
    return flags


def meaning_of(spelling: str) -> tuple[str, bool]:
    """A flag's full name, and whether this spelling turns it on."""
    name, dot, path = spelling.partition(".")
    name = _SHORT.get(name, name.replace("_", "-"))
    is_on = not name.startswith("--no-")
    if not is_on:
        name = "--" + name.removeprefix("--no-")
    longer = [known for known in _KNOWN if known.startswith(name)]
    if len(longer) == 1 and not dot:
        name = longer[0]
    return name + dot + path, is_on


def find_flag(words: Sequence[str], name: str) -> Flag | None:
    """The last of a repeated flag wins, as in vLLM. A dotted one, like --hf-overrides.key, counts as its parent."""
    found = [flag for flag in parse_flags(words) if flag.name.partition(".")[0] == name]
    return found[-1] if found else None


def flag_value(words: Sequence[str], name: str, default: str = "") -> str:
    flag = find_flag(words, name)
    return flag.value if flag else default


def is_switched_on(words: Sequence[str], name: str, default: bool = False) -> bool:
    flag = find_flag(words, name)
    return flag.is_on if flag else default


def switched_settings(words: Sequence[str]) -> dict[str, bool]:
    """Our settings that these arguments turn on or off, whatever the settings themselves say."""
    flags = {setting: find_flag(words, name) for setting, (name, _) in SWITCH_SETTINGS.items()}
    return {setting: flag.is_on for setting, flag in flags.items() if flag}


def engine_flags(settings: ServerSettings) -> list[str]:
    """Return the arguments that give vLLM these settings."""
    values: Mapping[str, object] = settings
    argv = []
    for setting, flag in VALUED_SETTINGS.items():
        if value := values.get(setting):
            argv += [flag, str(value)]
    for setting, (flag, vllms_default) in SWITCH_SETTINGS.items():
        if (is_on := bool(values.get(setting, vllms_default))) != vllms_default:
            argv.append(switch_word(flag, is_on))
    if settings.get("tool_parser"):  # vLLM uses no tool parser without it.
        argv.append(AUTO_TOOL_CHOICE)
    return [*argv, *settings["extra_args"]]


def normal_form(words: Sequence[str]) -> dict[str, list[list[str]]]:
    """Return each flag's occurrences by its full name, so that neither spelling nor the order of flags shows.

    Some flags collect their values, so repeats are kept in order, but for our switches, of which the last wins.
    """
    switches = [flag for flag, _ in SWITCH_SETTINGS.values()]
    form: dict[str, list[list[str]]] = {}
    for flag in parse_flags(words):
        # A short flag may have its value joined on, as in -O2, so all that we do not know share one order.
        name = flag.name.partition(".")[0] if flag.name.startswith("--") else "-"
        occurrences = form.setdefault(name, [])
        if flag.name in switches:
            occurrences.clear()
        occurrences.append([switch_word(flag.name, flag.is_on), *map(_normal_value, flag.values)])
    return form


def _normal_value(value: str) -> str:
    parsed = json_object(value)
    return value if parsed is None else json.dumps(parsed, sort_keys=True)


def paths_in(words: Sequence[str]) -> list[str]:
    """Each word that is a path, alone or after `name=`, such as a chat template or an adapter."""
    values = [word.rpartition("=")[2] for word in words]
    return [value for value in values if value.startswith("/")]


def has_random_weights(words: Sequence[str]) -> bool:
    return flag_value(words, LOAD_FORMAT).lower() == "dummy"


def without_flag(words: Sequence[str], spelling: str) -> list[str]:
    kept = _before_flags(words)
    for flag in parse_flags(words):
        if (flag.name, flag.is_on) != meaning_of(spelling):
            kept += flag.words
    return kept


def flag_for(key: str) -> str:
    """The flag for a key of a config file or of the benchmark suite, such as max_num_seqs."""
    name, dot, path = key.partition(".")
    return f"--{name.replace('_', '-')}{dot}{path}"


def key_for(flag: Flag) -> str:
    """The reverse of `flag_for`."""
    key = flag.name.lstrip("-").replace("-", "_")
    return key if flag.is_on else f"no_{key}"


def switch_word(name: str, is_on: bool) -> str:
    return name if is_on else f"--no-{name.removeprefix('--')}"


def flag_words(flag: str, value: object) -> list[str]:
    """True and the empty text are the bare flag; false and null leave it out."""
    if value is True or value == "":
        return [flag]
    if value is False or value is None:
        return []
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # vLLM reads 128.0 as a float, but not as a count.
    return [f"{flag}={json.dumps(value) if isinstance(value, (dict, list)) else value}"]


def parse_size(text: str) -> int | None:
    """A number as vLLM reads it, in which 4k is 4,000 and 4K is 4,096. None for anything else."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        return None
    base = 1024 if match[2].isupper() else 1000
    power: int = base ** " kmgt".index(match[2].lower() or " ")
    return int(float(match[1]) * power)


def leading_variables(words: Sequence[str]) -> dict[str, str]:
    """The NAME=VALUE words that a shell command has before its flags."""
    return {match[1]: match[2] for word in _before_flags(words) if (match := _VARIABLE.fullmatch(word))}


def conceal_command(words: Sequence[str]) -> list[str]:
    """The same words, one for one, without their secrets."""
    return [prefix + conceal(name, value) for prefix, name, value in _named_values(words)]


def secrets_in_command(words: Sequence[str]) -> list[str]:
    return [secret for _, name, value in _named_values(words) for secret in secrets_in(name, value)]


def secret_words_of(words: Sequence[str]) -> list[str]:
    """Those that `conceal_command` leaves with the mask in them, as they really are."""
    return [word for word, shown in zip_equal(words, conceal_command(words)) if MASK in shown]


def _before_flags(words: Sequence[str]) -> list[str]:
    first = next((index for index, word in enumerate(words) if _FLAG.match(word)), len(words))
    return list(words[:first])


def _named_values(words: Sequence[str]) -> list[tuple[str, str, str]]:
    """Each word as a prefix and a value, with the name that the value goes by."""
    parts = []
    for word in _before_flags(words):
        if match := _VARIABLE.fullmatch(word):
            parts.append((f"{match[1]}=", match[1], match[2]))
        else:
            parts.append(("", "", word))
    for flag in parse_flags(words):
        spelling, equals, joined = flag.words[0].partition("=")
        parts.append((spelling + equals, flag.name, joined))
        parts += [("", flag.name, word) for word in flag.words[1:]]
    return parts
