"""What a server is, in words: its host, its model and revision, and the settings that its user gave."""

import json
import shlex

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.compare.groups.label_repeats import DEFAULT_VARIANT
from vllm_fleet.compare.groups.model_revisions import Checkpoint
from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.report.text.formatting import listed, plural
from vllm_fleet.results.measurement import Run

_BINDING = "omp_threads_bind"
# What sizing chose that most changes a server's speed.
_LAYOUT_WORDS = {"data_parallel_size": "{} copies of the model", "tensor_parallel_size": "tensor parallelism of {}"}
_SETTING_WORDS = {
    "enforce_eager": "eager mode",
    "prefix_caching": "no prefix cache",
    "dtype": "{} arithmetic",
    "kv_cache_gib": "a KV cache of {} GiB",
    "max_model_len": "a context of {} tokens",
}


def server_words(series: Series, group: Group) -> str:
    """Describes a server, as in: arm1 (96 cores) with bf16 weights and vLLM 0.31.0, serving acme/m@12fd25f7."""
    labels = series.labels
    run = series.example
    details = []
    if run.quantization:
        details.append(f"weights quantised by {run.quantization}")
    elif labels.precision:
        details.append(f"{labels.precision} weights")
    if run.dtype:
        details.append(f"{run.dtype} arithmetic")
    if "vLLM" in series.facts:
        details.append(f"vLLM {series.facts['vLLM']}")
    if len({each.labels.build for each in group.series}) > 1 and labels.build != series.facts.get("vLLM"):
        details.append(f"the build {labels.build}")
    for name, words in _LAYOUT_WORDS.items():
        if run.facts.get(name, "1") != "1" and name not in run.given_settings:
            details.append(words.format(run.facts[name]))
    if settings := _settings_words(series):
        details.append(settings)
    words = f"{labels.host} ({run.host.hardware})" if run.host.hardware else labels.host
    if details:
        words += f" with {listed(details)}"
    if run.model:
        words += f", serving {Checkpoint.of(run)}"
    return words


def settings_in_words(run: Run) -> list[str]:
    """Returns a server's version of vLLM, the settings that most change its speed or its clients, and the user's."""
    words = [f"vLLM {run.facts.get('vLLM', 'of an unknown version')}"]
    if run.facts.get("build source") == "community":
        words[0] += " in a third party's build"
    if "zentorch" in run.facts:
        words.append("AMD's zentorch kernels")
    words += [text.format(run.facts[name]) for name, text in _LAYOUT_WORDS.items() if run.facts.get(name, "1") != "1"]
    names = dict.fromkeys(["dtype", "max_model_len", "kv_cache_gib", *run.given_settings])
    return words + [_setting_words(name, run.facts[name]) for name in names if name in run.facts.keys() - _LAYOUT_WORDS]


def own_settings_words(run: Run) -> list[str]:
    """Returns each setting that the user gave, such as `eager mode` or `--quantization fp8`."""
    return [_setting_words(name, run.facts[name]) for name in run.given_settings if name in run.facts]


def _settings_words(series: Series) -> str | None:
    run = series.example
    own = ", ".join(words for words in own_settings_words(run) if words != f"{run.dtype} arithmetic")
    if series.labels.variant != DEFAULT_VARIANT:
        named = f"the settings {series.labels.variant}"
        return f"{named} ({own})" if own else named
    if own:
        return f"your own settings ({own})"
    if run.given_settings or not run.server_command or run.imported:
        return None  # Nothing more is known of them, as behind a URL.
    return "the default settings"


def _setting_words(name: str, value: str) -> str:
    try:
        if name == _BINDING:
            return f"bound to {plural(len(parse_cpu_list(value.replace('|', ','))), 'CPU')}"
        if name == "extra_args":
            return shlex.join(json.loads(value))
        if name == "extra_env":
            return shlex.join(f"{variable}={text}" for variable, text in json.loads(value).items())
    except (ValueError, TypeError, AttributeError):
        pass  # Such as the binding `nobind`.
    if name in _SETTING_WORDS:
        return _SETTING_WORDS[name].format(value)
    return f"{name}={value}"
