"""What is measured on a host (server x workload x load), and in what order."""

import math
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vllm_fleet.hashing import digest
from vllm_fleet.plan.client_command import bench_argv, client_argv, sampling, warmup_argv
from vllm_fleet.plan.files import Files
from vllm_fleet.study.schema import Study
from vllm_fleet.study.workloads import SHAREGPT_URL

_SMALL_VOCABULARY = 32000


def plan_subsets(study: Study, models: dict[str, Any], files: Files) -> list[dict[str, Any]]:
    """One subset per workload and family, so that two precisions of a model get the same prompts."""
    families: dict[str, Any] = {}
    for model in models.values():
        families.setdefault(model["family"], model)
    subsets = []
    for name, workload in study.workloads.items():
        if workload.dataset == "random" or not families:
            continue
        source = workload.source or SHAREGPT_URL
        file_name = "dataset.txt" if Path(urlsplit(source).path).suffix.lower() == ".txt" else "dataset.json"
        dataset = files.stage(source, workload.sha256, file_name, f"fleet_workloads.{name}.source")
        for family, model in families.items():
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


def plan_points(
    study: Study, servers: dict[str, Any], models: dict[str, Any], subsets: list[dict[str, Any]], client_venv: str
) -> list[dict[str, Any]]:
    subset_paths = {(subset["workload"], subset["family"]): subset["path"] for subset in subsets}
    points = []
    for base_name, workload in study.workloads.items():
        for (name, *lengths), load, server in product(workload.lengths(base_name), workload.loads, servers.values()):
            tokens: tuple[Any, Any] = (lengths[0], lengths[1])
            model = models[server["model"]]
            client = client_argv(client_venv, model, study.port, server["settings"]["extra_args"])
            subset = subset_paths.get((base_name, model["family"]))
            description = {
                "name": name,
                "kind": "serve",
                "input_tokens": tokens[0],
                "output_tokens": tokens[1],
                "sampling": sampling(workload),
                **workload.model_dump(include={"dataset", "natural_stop", "seed", "warmups"}),
            }
            points.append(
                {
                    "server": server["name"],
                    "workload": description,
                    "load": load,
                    "subset": subset,
                    "chance_cache_hits": (tokens[0] or 0) * chance_duplicates(load["prompts"], model["vocab_size"]),
                    "argv": bench_argv(client, workload, tokens, load, subset),
                    "warmup_argv": warmup_argv(client, workload, tokens, load),
                }
            )
    return points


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
        turns = servers if repeat % 2 else servers[::-1]
        by_server = [[index for index, point in enumerate(points) if point["server"] == name] for name in turns]
        groups = by_server if restart == "repeat" else zip(*by_server, strict=True)
        order += [[index, repeat] for group in groups for index in group]
    return order
