"""What is measured on a host (server x workload x load), and in what order."""

import math
from itertools import product, zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vllm_fleet.common.hashing import digest
from vllm_fleet.plan.client_command import bench_argv, client_argv, sampling, throughput_argv, warmup_argv
from vllm_fleet.plan.quality_text import quality_point
from vllm_fleet.plan.server_command import engine_argv
from vllm_fleet.plan.staging import Staging
from vllm_fleet.study.schema import Study
from vllm_fleet.study.workloads import SHAREGPT_URL, Workload

_SMALL_VOCABULARY = 32000


def plan_subsets(study: Study, servers: dict[str, Any], models: dict[str, Any], files: Staging) -> list[dict[str, Any]]:
    """One subset per workload and family, so that two precisions of a model get the same prompts."""
    families: dict[str, Any] = {}
    for model in models.values():
        families.setdefault(model["family"], model)
    subsets = []
    for name, workload in study.workloads.items():
        wanted = {models[server["model"]]["family"] for server in servers.values() if name in server["workloads"]}
        if workload.dataset == "random" or not wanted:
            continue
        source = workload.source or SHAREGPT_URL
        file_name = "dataset.txt" if Path(urlsplit(source).path).suffix.lower() == ".txt" else "dataset.json"
        dataset = files.stage(source, workload.sha256, file_name, f"fleet_workloads.{name}.source")
        for family, model in (item for item in families.items() if item[0] in wanted):
            recipe = {
                "source": dataset,
                "tokenizer": model["path"],
                "min_tokens": workload.token_range[0],
                "max_tokens": workload.token_range[1],
                "count": workload.subset_size or workload.most_prompts,
                "layout": "sharegpt" if workload.dataset == "sharegpt" else "custom",
                "output_tokens": max(workload.output_tokens),
            }
            suffix = ".json" if workload.dataset == "sharegpt" else ".jsonl"
            path = files.paths.subsets / (digest([recipe, model["revision"]]) + suffix)
            subsets.append({"workload": name, "family": family, "origin": source, "path": str(path), "recipe": recipe})
    return subsets


def plan_points(study: Study, plan: dict[str, Any]) -> list[dict[str, Any]]:
    subsets = {(subset["workload"], subset["family"]): subset["path"] for subset in plan["subsets"]}
    points = []
    for base, workload in study.workloads.items():
        servers = [server for server in plan["servers"].values() if base in server["workloads"]]
        for (name, tokens_in, tokens_out), load, server in product(workload.lengths(base), workload.loads, servers):
            description = {
                "name": name,
                "input_tokens": tokens_in,
                "output_tokens": tokens_out,
                "sampling": sampling(workload),
                **workload.model_dump(include={"kind", "dataset", "natural_stop", "seed", "warmups"}),
            }
            point = {"server": server["name"], "workload": description, "load": load}
            if workload.kind == "serve":
                subset = subsets.get((base, plan["models"][server["model"]]["family"]))
                points.append(point | _requests(plan, point, workload, subset))
            else:
                points.append(point | _offline_batch(plan, point, workload))
    return points + [quality_point(name) for name in plan["servers"] if study.quality]


def _requests(plan: dict[str, Any], point: dict[str, Any], workload: Workload, subset: str | None) -> dict[str, Any]:
    server, lengths, load = plan["servers"][point["server"]], _lengths(point), point["load"]
    model = plan["models"][server["model"]]
    client = client_argv(plan["builds"][plan["client_build"]]["venv"], model, server)
    return {
        "unit": server["name"],
        "subset": subset,
        "chance_cache_hits": (lengths[0] or 0) * chance_duplicates(load["prompts"], model["vocab_size"]),
        "argv": bench_argv(client, workload, lengths, load, subset),
        "warmup_argv": warmup_argv(client, workload, lengths, load),
    }


def _offline_batch(plan: dict[str, Any], point: dict[str, Any], workload: Workload) -> dict[str, Any]:
    server = plan["servers"][point["server"]]
    engine = engine_argv(server["settings"], plan["builds"][server["build"]], plan["models"][server["model"]])
    return {
        "unit": f"{server['name']}-{digest(point)}",
        "subset": None,
        "argv": throughput_argv(engine, workload, _lengths(point), point["load"], plan["paths"]["offline_result"]),
    }


def _lengths(point: dict[str, Any]) -> tuple[int | None, int]:
    return point["workload"]["input_tokens"], point["workload"]["output_tokens"]


def chance_duplicates(prompts: int, vocab_size: int) -> int:
    """How many of vLLM's random prompts may repeat an earlier one, in all but one draw of a thousand.

    Each counts up from one random token, so two that start alike are equal, and hit the cache with any salt.
    """
    expected = prompts * (prompts - 1) / 2 / (vocab_size or _SMALL_VOCABULARY)
    count, covered = 0, 0.0
    while expected and count < prompts - 1:
        covered += math.exp(count * math.log(expected) - expected - math.lgamma(count + 1))  # Poisson
        if covered >= 0.999:
            break
        count += 1
    return count


def run_order(points: list[dict[str, Any]], repeats: int, restart: str) -> list[list[int]]:
    """[point, repeat] pairs. Servers take turns, in reverse on even repeats (ABBA), so drift favours none of them."""
    servers = list(dict.fromkeys(point["server"] for point in points))
    order = []
    for repeat in range(1, repeats + 1):
        # Quality does not vary, so it is scored once.
        due = [index for index, point in enumerate(points) if repeat == 1 or "text" not in point]
        turns = servers if repeat % 2 else servers[::-1]
        by_server = [[index for index in due if points[index]["server"] == name] for name in turns]
        groups = by_server if restart == "repeat" else zip_longest(*by_server)
        order += [[index, repeat] for group in groups for index in group if index is not None]
    return order
