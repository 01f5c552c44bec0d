"""What is measured on a host (server x workload x load), and in what order."""

import math
from collections.abc import Mapping
from itertools import product, zip_longest
from pathlib import Path

import yaml

from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.plan import CheckText, NamedServer, PlannedPoint, Restart, SubsetPlan
from vllm_fleet.contract.record import LoadPoint, WorkloadRecord
from vllm_fleet.kinds.base import ClientKind, EngineKind
from vllm_fleet.kinds.quality import QUALITY
from vllm_fleet.plan.client_command import client_argv
from vllm_fleet.plan.sized_servers import SizedServers
from vllm_fleet.plan.software import Software
from vllm_fleet.study.schema import Study
from vllm_fleet.study.workloads import Lengths, Workload

_SMALL_VOCABULARY = 32000


class PointPlanner:
    def __init__(
        self,
        study: Study,
        software: Software,
        sized: SizedServers,
        servers: Mapping[str, NamedServer],
        subsets: list[SubsetPlan],
    ) -> None:
        self._study = study
        self._software = software
        self._fitted = {each.server.name: each for each in sized.fitted}
        self._servers = servers
        self._subsets = {(subset["workload"], subset["family"]): subset["path"] for subset in subsets}

    def points(self) -> list[PlannedPoint]:
        points = []
        for name, workload in self._study.workloads.items():
            kind = workload.rules
            servers = [server for server in self._servers.values() if name in server["workloads"]]
            for lengths, load, server in product(workload.lengths(name), workload.loads, servers):
                described = _describe(workload, lengths)
                if isinstance(kind, ClientKind):
                    points.append(self._with_client(kind, server, name, described, load))
                elif isinstance(kind, EngineKind):
                    points.append(self._with_own_engine(kind, server["name"], described, load))
                else:
                    raise TypeError(f"the kind {kind.name} derives from neither ClientKind nor EngineKind")
        if self._study.quality:
            points += map(_quality_point, self._servers)
        return points

    def _with_client(
        self, kind: ClientKind, server: NamedServer, name: str, workload: WorkloadRecord, load: LoadPoint
    ) -> PlannedPoint:
        model = self._software.models[server["model"]]
        client = self._software.builds[self._study.client]
        subset = self._subsets.get((name, model["family"]))
        warmup_argv = None
        if workload["warmups"]:
            usual_length = workload["input_tokens"] or sum(self._study.workloads[name].token_range) // 2
            warmup_argv = client_argv(client, model, server, kind.warmup_arguments(workload, load, usual_length))
        duplicates = chance_duplicates(load["prompts"], model["vocab_size"])
        return {
            "server": server["name"],
            "unit": server["name"],
            "workload": workload,
            "load": load,
            "subset": subset,
            "argv": client_argv(client, model, server, kind.client_arguments(workload, load, subset)),
            "warmup_argv": warmup_argv,
            "chance_cache_hits": (workload["input_tokens"] or 0) * duplicates,
        }

    def _with_own_engine(
        self, kind: EngineKind, server: str, workload: WorkloadRecord, load: LoadPoint
    ) -> PlannedPoint:
        engine = self._software.command(self._fitted[server]).engine_argv(kind.command)
        return {
            "server": server,
            "unit": f"{server}-{digest({'server': server, 'workload': workload, 'load': load})}",
            "workload": workload,
            "load": load,
            "subset": None,
            "argv": engine + kind.engine_arguments(workload, load, str(self._software.paths.engine_result)),
        }


def _describe(workload: Workload, lengths: Lengths) -> WorkloadRecord:
    return {
        "name": lengths.name,
        "kind": workload.kind,
        "dataset": workload.dataset,
        "input_tokens": lengths.input_tokens,
        "output_tokens": lengths.output_tokens,
        "natural_stop": workload.natural_stop,
        "sampling": workload.sampling,
        "seed": workload.seed,
        "warmups": workload.warmups,
    }


def _quality_point(server: str) -> PlannedPoint:
    text: CheckText = yaml.safe_load(Path(__file__).with_name("quality.yml").read_text(encoding="utf-8"))
    return {
        "server": server,
        "unit": server,
        "workload": {"name": QUALITY.name, "kind": QUALITY.name, "subset_sha256": digest(text)},
        "load": {"shape": "concurrency", "value": 1, "prompts": len(text["passages"]) + len(text["questions"])},
        "subset": None,
        "argv": None,
        "text": text,
    }


def chance_duplicates(prompts: int, vocab_size: int) -> int:
    """How many of vLLM's random prompts may repeat an earlier one, in all but one draw of a thousand.

    Each counts up from one random token, so two that start alike are equal, and hit the cache with any salt.
    """
    expected = prompts * (prompts - 1) / 2 / (vocab_size or _SMALL_VOCABULARY)
    count = 0
    covered = 0.0
    while expected and count < prompts - 1:
        covered += math.exp(count * math.log(expected) - expected - math.lgamma(count + 1))  # Poisson
        if covered >= 0.999:
            break
        count += 1
    return count


def run_order(points: list[PlannedPoint], repeats: int, restart: Restart) -> list[list[int]]:
    """[point, repeat] pairs. Servers take turns, in reverse on even repeats (ABBA), so drift favours none of them."""
    servers = list(dict.fromkeys(point["server"] for point in points))
    order = []
    for repeat in range(1, repeats + 1):
        # Quality does not vary, so it is scored once.
        due = [index for index, point in enumerate(points) if repeat == 1 or point.get("text") is None]
        turns = servers if repeat % 2 else servers[::-1]
        by_server = [[index for index in due if points[index]["server"] == name] for name in turns]
        groups = by_server if restart == "repeat" else zip_longest(*by_server)
        order += [[index, repeat] for group in groups for index in group if index is not None]
    return order
