"""What vLLM's CI benchmark suite saves around its raw results: commands, the environment and a summary."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.text import read_text
from vllm_fleet.common.values import SECRET, count, dig, number, text
from vllm_fleet.results.documents import read_documents
from vllm_fleet.results.imported import WORKLOAD_KEYS, import_serve, offline_run
from vllm_fleet.results.measurement import MeasuredHost, Run, UnreadableError

ENVIRONMENT_FILE = "vllm_env.txt"
_LOAD_IN_NAME = re.compile(r"^serving_|_qps_[^_]+|_concurrency_[^_]+")
_SUMMARY_COLUMNS = {
    "Model": "model_id",
    "Dataset Name": "dataset_name",
    "dtype": "dtype",
    "qps": "request_rate",
    "# of max concurrency.": "max_concurrency",
    "# of req.": "completed",
    "Tput (req/s)": "request_throughput",
    "Total Token Tput (tok/s)": "total_token_throughput",
    "Output Tput (tok/s)": "output_throughput",
    "Median": "median_tpot_ms",
    "P99": "p99_tpot_ms",
    **{
        f"{statistic} {metric} (ms)": f"{statistic}_{metric}_ms".lower()
        for statistic in ("Mean", "Median", "P99", "STD")
        for metric in ("TTFT", "TPOT", "ITL")
    },
}


def add_commands(run: Run, commands_path: Path) -> None:
    """The commands are split and shown, never run."""
    commands = read_documents(commands_path)[0]
    try:
        server, client = (_words(dig(commands, f"{side}_command")) for side in ("server", "client"))
    except ValueError as error:
        raise UnreadableError(f"its command cannot be split into words ({error})") from None
    run.server_command, run.client_command = shlex.join(server) or None, shlex.join(client) or None
    settings, request = _options(server), _options(client)
    run.facts = {"test": _LOAD_IN_NAME.sub("", run.path.stem), **run.facts, **settings}
    run.dtype = settings.get("dtype", run.dtype)
    declared = {key.removesuffix("_name"): request[key] for key in WORKLOAD_KEYS if key in request}
    definition = dict(run.workload.definition) | declared
    run.workload = replace(run.workload, definition=tuple(sorted(definition.items())), name=definition.get("dataset"))
    if settings.get("load_format") == "dummy":
        run.mark("suspect", "the server had random weights (--load-format dummy)")


def read_environment(path: Path) -> dict[str, str]:
    try:
        lines = (line.partition(":") for line in read_text(path).splitlines())
    except FleetError as error:
        raise UnreadableError(str(error).removeprefix(f"{path}: ")) from None
    return {name.strip().lower(): value.strip() for name, _, value in lines if value.strip()}


def add_environment(run: Run, environment: Mapping[str, str]) -> None:
    if (run.server_command or "").startswith("Using Remote Server"):
        return  # The environment is the client's.
    sockets, cores = count(environment.get("socket(s)")), count(environment.get("core(s) per socket"))
    run.host = MeasuredHost(
        name=run.host.name,
        cpu=environment.get("model name"),
        architecture=environment.get("architecture"),
        physical_cores=sockets * cores if sockets and cores else None,
        logical_cpus=count(environment.get("cpu(s)")),
        numa_nodes=count(environment.get("numa node(s)")),
        os=environment.get("os"),
    )
    versions = {"vLLM": environment.get("vllm version"), "torch": environment.get("pytorch version")}
    run.facts = {name: version for name, version in versions.items() if version} | dict(run.facts)
    run.build = run.build or versions["vLLM"]


def import_summary_row(path: Path, row: Mapping[str, Any]) -> Run:
    """A row of benchmark_results.json, for when the raw results were not kept."""
    if number(row.get("Mean latency (ms)")):
        columns = {"avg": "Mean", "p50": "Median", "p99": "P99"}
        seconds = {
            f"{key}_latency": (number(row.get(f"{name} latency (ms)")) or 0) / 1000 for key, name in columns.items()
        }
        return offline_run(Run(path, "vllm bench latency", {}, "latency"), seconds, row.get("Model"))
    if number(row.get("Tput (tok/s)")):
        rates = {"tokens_per_second": row["Tput (tok/s)"], "requests_per_second": row.get("Tput (req/s)")}
        return offline_run(Run(path, "vllm bench throughput", {}, "throughput"), rates, row.get("Model"))
    cells = {name: value for name, value in row.items() if value == value and value != ""}  # Empty cells are NaN.
    document = {key: cells[name] for name, key in _SUMMARY_COLUMNS.items() if name in cells}
    if "request_throughput" not in document and "output_throughput" not in document:
        raise UnreadableError("it has no throughput column. Use the suite's raw result files")
    document["test"] = _LOAD_IN_NAME.sub("", str(row["Test name"]))
    run = import_serve(path, document)
    run.load = replace(run.load, prompts=count(document.get("completed")))
    if run.load.shape == "burst":
        run.load = replace(run.load, value=run.load.prompts)
    lengths = tuple((name, length) for name in ("Input Len", "Output Len") if (length := text(cells.get(name))))
    run.workload = replace(run.workload, definition=run.workload.definition + lengths)
    run.mark("suspect", "the suite's summary leaves out failed requests", "Use the suite's raw result files.")
    return run


def _words(command: Any) -> list[str]:
    """The command's words, with the values of secrets hidden."""
    words = shlex.split(command) if isinstance(command, str) else []
    hiding = False
    for index, word in enumerate(words):
        name, equals, _ = word.partition("=")
        secret = bool(SECRET.search(name))
        if secret and equals:
            words[index] = f"{name}=hidden"
        elif hiding and not word.startswith("--"):
            words[index] = "hidden"
        if word.startswith("--"):
            hiding = secret and not equals
    return words


def _options(words: list[str]) -> dict[str, str]:
    options = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        name, equals, value = word.partition("=")
        if word.startswith("--"):
            key = name[2:].replace("-", "_")
            options[key] = value if equals else "true" if following.startswith("--") else following
        elif equals and name.isupper():
            options[name] = value
    return {key: value for key, value in options.items() if key not in ("model", "port", "host")}
