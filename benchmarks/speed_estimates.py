"""Fits the latency model to public results of vLLM on cloud CPUs, and gives its errors with each CPU model held out.

The results are SpareCores' sc-inspector-data (CC BY-SA 4.0), as one CSV.
docs/internals/sizing-and-serving.md lists its columns.
"""

import argparse
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from tabulate import tabulate
from vllm_fleet.contract.speed_estimates import CopyHardware, KernelsFit
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.token_bytes_and_flops import token_cost
from vllm_fleet.speed import latency_model
from vllm_fleet.speed.ranges import Span
from vllm_fleet.speed.token_work import step_bytes

KEYS = ("model_type", "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
MORE_KEYS = ("num_key_value_heads", "head_dim", "vocab_size")
SHAPES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("llama", 30, 576, 1536, 9, 3, 64, 49152),
    "Qwen/Qwen2.5-0.5B-Instruct": ("qwen2", 24, 896, 4864, 14, 2, 64, 151936),
    "google/gemma-2-2b-it": ("gemma2", 26, 2304, 9216, 8, 4, 256, 256000),
    "meta-llama/Llama-3.1-8B-Instruct": ("llama", 32, 4096, 14336, 32, 8, 128, 128256),
    "microsoft/phi-4": ("phi3", 40, 5120, 17920, 40, 10, 128, 100352),
}
TOKENS = {
    model: token_cost(ModelShape(dict(zip((*KEYS, *MORE_KEYS), shape, strict=True))), "bfloat16")
    for model, shape in SHAPES.items()
}
KERNELS_OF = {"amx": "x86", "avx512_bf16": "x86", "arm_bf16": "arm", "avx512": "emulated", "avx2": "emulated"}
LARGE_RANGE_WIDTH = 2.25


def read_points(path: Path) -> pd.DataFrame:
    """Runs that measured something, on one rank. A rank has one NUMA node, and leaves a core to the front end."""
    points = pd.read_csv(path).query("itl_p50_ms > 0 and ttft_p50_ms > 0 and tp == 1 and dp == 1").copy()
    points["node_cores"] = points.cores / points.numa_nodes
    points["workers"] = points.node_cores.where(points.node_cores <= 2, points.node_cores - 1)
    points["node_gb_s"] = points.read_gb_s / points.numa_nodes
    points["context"] = points.input_tokens + points.output_tokens / 2
    points["kernels"] = points.isa.map(KERNELS_OF)
    points["is_large"] = [latency_model.is_large(TOKENS[model]) for model in points.model]
    read = [step_bytes(TOKENS[model], 1, context) for model, context in zip(points.model, points.context, strict=True)]
    points["least_ms"] = np.array(read) / points.read_gb_s / 1e6
    return points


def copy_of(cores: object, read_gb_s: object, core_gflop_s: float, kernels: KernelsFit) -> CopyHardware:
    """The first two may be whole columns, which then go through the product's own arithmetic at once."""
    return {
        "cores": cast(float, cores),
        "read_gb_s": cast(float, read_gb_s),
        "core_gflop_s": core_gflop_s,
        "kernels": kernels,
    }


def kernels_of(values: np.ndarray) -> KernelsFit:
    return {"memory_share": float(values[0]), "core_gb_s": float(values[1]), "layer_ms": float(values[2])}


def step_ms(points: pd.DataFrame, kernels: KernelsFit) -> pd.Series:
    estimates = pd.Series(np.nan, index=points.index)
    for _, same in points.groupby(["model", "context"]):
        copy = copy_of(same.workers.to_numpy(), same.node_gb_s.to_numpy(), 1, kernels)
        estimates[same.index] = (
            latency_model.step_seconds(copy, TOKENS[same.model.iloc[0]], 1, same.context.iloc[0]) * 1000
        )
    return estimates


def fit_kernels(points: pd.DataFrame) -> KernelsFit:
    """On hosts of one node, whose bandwidth is the rank's. Large and small models weigh the same."""
    points = points[points.numa_nodes == 1]
    weights = 1 / points.groupby("is_large").model.transform("size")

    def residuals(values: np.ndarray) -> np.ndarray:
        errors = np.log(step_ms(points, kernels_of(values)) / points.itl_p50_ms)
        return np.asarray(np.sqrt(weights * np.hypot(errors, 0.05)))  # So that absolute values are minimised.

    return kernels_of(least_squares(residuals, [0.8, 30, 0.3], bounds=([0.1, 1, 0], [1, 1000, 5]), x_scale="jac").x)


def with_range(points: pd.DataFrame, error: Span) -> pd.DataFrame:
    spans = [
        latency_model.range_around(likely, least, error)
        for likely, least in zip(points.likely, points.least_ms, strict=True)
    ]
    return points.assign(low=[span.low for span in spans], high=[span.high for span in spans])


def share_held(points: pd.DataFrame) -> float:
    return float(points.itl_p50_ms.between(points.low, points.high).mean())


def fit(points: pd.DataFrame) -> tuple[dict[str, KernelsFit], dict[bool, Span]]:
    """A range is the widest that we offer for large models, and holds nine in ten of the small ones."""
    kernels = {str(name): fit_kernels(same) for name, same in points.groupby("kernels")}
    points = points.assign(likely=estimate(points, kernels))
    large = points[points.is_large]
    spans = [Span(low / 100, low / 100 * LARGE_RANGE_WIDTH) for low in range(40, 100, 2)]
    small = (points.itl_p50_ms / points.likely)[~points.is_large]
    best = max(spans, key=lambda span: share_held(with_range(large, span)))
    return kernels, {True: best, False: Span(*small.quantile([0.05, 0.95]))}


def estimate(points: pd.DataFrame, kernels: dict[str, KernelsFit]) -> pd.Series:
    parts = [step_ms(same, kernels[str(name)]) for name, same in points.groupby("kernels")]
    return cast(pd.Series, pd.concat(parts))


def held_out(points: pd.DataFrame) -> pd.DataFrame:
    """Each CPU model's points, with an estimate and a range from the others' alone."""
    parts = []
    for cpu, own in points.groupby("cpu"):
        kernels, ranges = fit(points[points.cpu != cpu])
        own = own.assign(likely=estimate(own, kernels))
        parts += [with_range(own[own.is_large == is_large], error) for is_large, error in ranges.items()]
    return pd.concat(parts)


def errors(name: str, points: pd.DataFrame) -> tuple[object, ...]:
    error = (points.likely / points.itl_p50_ms - 1).abs()
    held = share_held(points)
    width = (points.high / points.low).max()
    shares = (f"{share:.1%}" for share in (error.median(), error.quantile(0.9), held))
    return name, len(points), points.cpu.nunique(), *shares, f"{width:.2f}x"


def fit_prompts(points: pd.DataFrame) -> dict[str, float]:
    """A core's rate, once the time that cores do not shorten is taken off."""
    rates: dict[str, list[float]] = {}
    for row in points.to_dict("records"):
        token = TOKENS[row["model"]]
        serial = latency_model.prompt_seconds(
            copy_of(row["workers"], 1, np.inf, latency_model.KERNELS["x86"]), token, row["input_tokens"]
        )
        at_one = (
            latency_model.prompt_seconds(
                copy_of(row["workers"], 1, 1, latency_model.KERNELS["x86"]), token, row["input_tokens"]
            )
            - serial
        )
        rates.setdefault(row["isa"], []).append(at_one / max(row["ttft_p50_ms"] / 1000 - serial, 1e-6))
    return {isa: round(float(np.median(each))) for isa, each in rates.items()}


def request_ratios(points: pd.DataFrame) -> pd.Series:
    """A whole request's time over its estimate with no bandwidth known, as a study's hours begin."""
    ratios = []
    for row in points.to_dict("records"):
        read_gb_s = latency_model.usual_node_gb_s(row["node_cores"])
        copy = copy_of(
            row["workers"], read_gb_s, latency_model.CORE_GFLOP_S[row["isa"]], latency_model.KERNELS[row["kernels"]]
        )
        token = TOKENS[row["model"]]
        seconds = latency_model.prompt_seconds(copy, token, row["input_tokens"])
        seconds += row["output_tokens"] * latency_model.step_seconds(copy, token, 1, row["context"])
        ratios.append((row["ttft_p50_ms"] + row["output_tokens"] * row["itl_p50_ms"]) / 1000 / seconds)
    return pd.Series(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    points = read_points(parser.parse_args().csv)
    kernels, ranges = fit(points)
    print(f"Fitted to all {len(points)} points, beside what speed/latency_model.py has:")
    for name, fitted in kernels.items():
        print(f"  {name}: {fitted} beside {latency_model.KERNELS[name]}")
    print(f"  large models: {ranges[True].as_json()} beside {latency_model.LARGE_MODEL_RANGE}")
    print(f"  small models: {ranges[False].as_json()} beside {latency_model.SMALL_MODEL_RANGE}")
    print(f"  a core's GFLOP/s: {fit_prompts(points)} beside {latency_model.CORE_GFLOP_S}")
    hosts = points.drop_duplicates("instance")
    power, scale = np.polyfit(np.log(hosts.node_cores), np.log(hosts.node_gb_s), 1)
    print(f"  a node's GB/s: {np.exp(scale):.0f}, {power:.2f} beside {latency_model.NODE_GB_S}")
    low, high = request_ratios(points).quantile([0.05, 0.95])
    print(f"With no bandwidth, nine requests in ten took {low:.2f} to {high:.2f} times their estimate (not held out).")

    judged = held_out(points)
    large = judged[judged.is_large]
    rows = [errors("Dense models of 2B and up", large)]
    rows += [errors("  on one NUMA node", large[large.numa_nodes == 1])]
    rows += [errors("  on one node of several", large[large.numa_nodes > 1])]
    rows += [errors(f"  {isa}", same) for isa, same in large.groupby("isa")]
    rows += [errors("Models under 1B", judged[~judged.is_large])]
    headers = ["Held out", "Points", "CPU models", "Median error", "90th percentile", "In the range", "Its width"]
    print(tabulate(rows, headers, preserve_whitespace=True))


if __name__ == "__main__":
    main()
