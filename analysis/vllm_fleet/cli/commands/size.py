"""`vllm-fleet size`: will this model fit that instance, and how?"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

_DEFAULT_TOKENS = 4096
_MAX_GIB = 2**20


def command(
    lscpu: Annotated[Path, typer.Option(metavar="FILE", help="The saved output of `lscpu` or `lscpu --json`.")],
    memory_gib: Annotated[float, typer.Option(metavar="N", help="The host's memory, in GiB.")],
    model: Annotated[str, typer.Option(metavar="DIR_OR_ID", help="A folder with config.json, that file, or a hub id.")],
    weights_gib: Annotated[
        float | None, typer.Option(metavar="N", help="The size of the weight files. Default: measured or estimated.")
    ] = None,
    max_model_len: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=2**31,
            help=f"The longest prompt plus reply. Default: {_DEFAULT_TOKENS}, or the model's limit if that is lower.",
        ),
    ] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, max=2**31, help="The most requests in flight.")] = 32,
    kv_cache_gib: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=_MAX_GIB, help="Check this KV cache for each rank.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say whether a model fits a host, and with which settings. Exits 1 if it does not."""
    from vllm_fleet.common.errors import FleetError
    from vllm_fleet.sizing.candidate import Demand
    from vllm_fleet.sizing.inputs import read_host, read_model
    from vllm_fleet.sizing.layout import size_server
    from vllm_fleet.study.settings import Settings

    for option, gib in (("--memory-gib", memory_gib), ("--weights-gib", weights_gib)):
        if gib is not None and not 0.001 <= gib <= _MAX_GIB:
            raise FleetError(f"{option} {gib:g} is out of range. Give a size in GiB, from 0.001 to {_MAX_GIB}.")
    host = read_host(lscpu, memory_gib)
    facts, weights = read_model(model, weights_gib)
    tokens = max_model_len or min(_DEFAULT_TOKENS, facts.context_limit or _DEFAULT_TOKENS)
    settings = Settings.model_validate(
        {"max_model_len": max_model_len or "auto", "kv_cache_gib": kv_cache_gib or "auto"}
    )
    layout = size_server(host, facts, settings, Demand(tokens, concurrency))
    answer = {**asdict(layout), "host": host.describe(), "model": {"precision": facts.precision, **weights}}
    for kind in ("problems", "warnings"):
        answer[kind] = [_with_option_names(text) for text in answer[kind]]
    print(json.dumps(answer, indent=2) if as_json else _as_text(answer))
    raise typer.Exit(0 if layout.fits else 1)


def _with_option_names(text: str) -> str:
    return text.replace("fleet_max_model_len", "--max-model-len").replace("fleet_kv_cache_gib", "--kv-cache-gib")


def _as_text(answer: dict[str, Any]) -> str:
    host, model = answer["host"], answer["model"]
    size = "unknown" if model["weights_gib"] is None else f"{model['weights_gib']} GiB ({model['weights_source']})"
    lines = [
        f"Host:  {host['cpu'] or host['architecture']}, {host['physical_cores']} cores, {host['numa_nodes']} NUMA "
        f"node(s), {host['memory_gib']:g} GiB; optimised paths: {', '.join(host['features']) or 'none'}",
        f"Model: {model['precision']}, weights {size}",
        "",
    ]
    if answer["fits"]:
        peak = answer["memory_gib_per_rank"]
        lines.append(f"It fits, with a predicted peak of {peak} GiB for each rank." if peak else "It may fit.")
        for name, why in answer["reasons"].items():
            value = " ".join(answer[name]) if name == "preload" else str(answer[name])
            lines.append(f"  {name:<21} {value:<14} ({why})")
    else:
        lines += ["It does not fit.", *(f"  - {problem}" for problem in answer["problems"])]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in answer["warnings"])])
