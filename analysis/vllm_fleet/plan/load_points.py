"""What is measured on a host (server x workload x load)."""

import math
from collections.abc import Mapping
from itertools import product

from vllm_fleet.common.hashing import digest
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.plan import NamedServer, PlannedPoint
from vllm_fleet.contract.prompt_subsets import SubsetPlan
from vllm_fleet.contract.run_record import LoadPoint, WorkloadRecord
from vllm_fleet.kinds.base import ClientKind, EngineKind, ExpectedWork, SubsetFile
from vllm_fleet.plan.common_parts import Software
from vllm_fleet.plan.quality_checks import check_points
from vllm_fleet.plan.slices import slice_of, takes_slices
from vllm_fleet.study.workloads import Lengths, ReplayFile, Workload, ends_of
from vllm_fleet.upstream.bench_arguments import SAVE_WITHOUT_WARMUPS, TOKENIZER
from vllm_fleet.upstream.flags import MODEL, TRUST_REMOTE_CODE

_SMALL_VOCABULARY = 32000


class PointPlanner:
    """Plans each server under each of its workloads, at each load."""

    def __init__(self, software: Software, servers: Mapping[str, NamedServer], subsets: list[SubsetPlan]) -> None:
        self._study = software.study
        self._software = software
        self._servers = servers
        self._subsets = {(subset["workload"], subset["family"]): subset for subset in subsets}

    def points(self) -> list[PlannedPoint]:
        points: list[PlannedPoint] = []
        for name, workload in self._study.workloads.items():
            kind = workload.rules
            servers = [server for server in self._servers.values() if name in server["workloads"]]
            if workload.replays:
                assert isinstance(kind, ClientKind)
                for file, server in product(workload.replays, servers):
                    points.append(self._replay(kind, server, name, file))
                continue
            loads = workload.loads
            if self._study.stop_at_slo:
                loads.sort(key=lambda load: (load["shape"], load["value"]))
            for lengths, load, server in product(workload.lengths(name), loads, servers):
                if isinstance(kind, ClientKind) and takes_slices(self._study, kind):
                    point = self._with_client(kind, server, name, lengths, slice_of(load))
                    points.append({**point, "slice": {"number": 1, "drawn_from": load["prompts"], "together": False}})
                elif isinstance(kind, ClientKind):
                    points.append(self._with_client(kind, server, name, lengths, load))
                elif isinstance(kind, EngineKind):
                    points.append(self._with_own_engine(kind, server["name"], _describe(workload, lengths), load))
                else:
                    raise TypeError(f"the kind {kind.name} derives from neither ClientKind nor EngineKind")
        return points + check_points(self._software)

    def _with_client(
        self, kind: ClientKind, server: NamedServer, name: str, lengths: Lengths, load: LoadPoint
    ) -> PlannedPoint:
        model = self._software.models[server["model"]]
        subset = self._subsets.get((name, model["family"]))
        file = _subset_file(subset) if subset else None
        workload = _describe(self._study.workloads[name], lengths)
        if file and file.form == "rendered" and self._study.workloads[name].has_own_replies:
            workload["output_tokens"] = None
        if subset and "requests" in subset and (log := subset["requests"].get("log")):
            profile = log["profile"]
            if profile["arrivals"] or set(profile["reply_sources"]) != {"workload"}:  # More than a list of prompts.
                workload["log"] = digest(profile)
        warmup_argv = None
        if workload["warmups"]:
            tokens = self._warmup_tokens(server, name, lengths, subset)
            warmup_argv = self._client_argv(server, kind.warmup_arguments(workload, load, tokens))
        return {
            "server": server["name"],
            "unit": server["name"],
            "workload": workload,
            "load": load,
            "subset": file.path if file else None,
            "argv": self._client_argv(server, kind.client_arguments(workload, load, file)),
            "warmup_argv": warmup_argv,
            "chance_cache_hits": 0 if file else _random_cache_hits(kind, workload, load, model["vocab_size"]),
        }

    def _replay(self, kind: ClientKind, server: NamedServer, name: str, file: ReplayFile) -> PlannedPoint:
        """Return a point with the workload's own warm-up, and the file's requests in place of the workload's."""
        point = self._with_client(kind, server, name, self._study.workloads[name].lengths(name)[0], file.load)
        rows = self._software.staging.stage(file.path, file.replay["sha256"], "replay.jsonl", "replays")
        point["subset"] = None
        point["argv"] = self._client_argv(server, kind.replay_arguments(point["workload"], file.load, rows))
        point["chance_cache_hits"] = file.replay["reusable_tokens"]
        return point

    def _client_argv(self, server: NamedServer, arguments: list[str]) -> list[str]:
        """Return a client's command. The agent adds where to save, a fresh cache salt, and that the server is ready."""
        model = self._software.models[server["model"]]
        argv = [f"{self._software.client['venv']}/bin/vllm", "bench", "serve", "--base-url", server["url"]]
        argv += [MODEL, model["served_name"], TOKENIZER, model["path"]]
        if server["trust_remote_code"]:
            argv.append(TRUST_REMOTE_CODE)
        return [*argv, *arguments, *SAVE_WITHOUT_WARMUPS]

    def _warmup_tokens(self, server: NamedServer, name: str, lengths: Lengths, subset: SubsetPlan | None) -> int:
        """Return a length for warm-up prompts that is near that of the measured ones."""
        workload = self._study.workloads[name]
        if lengths.input_tokens:
            return workload.shared_prefix_tokens + sum(ends_of(lengths.input_tokens)) // 2
        sizing = subset.get("sizing") if subset else None
        tokens = sum(workload.token_range) // 2
        if sizing:
            tokens = sizing["usual_prompt"]
        if fitted := self._software.sized.fitted_named(server["name"]):
            beside_prompt = workload.rules.context_tokens(workload.dataset, 0, min(workload.longest_reply, 16))
            tokens = min(tokens, fitted.layout.max_model_len - beside_prompt)
        return max(tokens, 4)

    def _with_own_engine(
        self, kind: EngineKind, server: str, workload: WorkloadRecord, load: LoadPoint
    ) -> PlannedPoint:
        fitted = self._software.sized.fitted_named(server)
        assert fitted, "the schema gives a server behind a URL no such workload"
        engine = self._software.command(fitted).engine_argv(kind.command)
        return {
            "server": server,
            "unit": f"{server}-{digest({'server': server, 'workload': workload, 'load': load})}",
            "workload": workload,
            "load": load,
            "subset": None,
            "argv": engine + kind.engine_arguments(workload, load, str(self._software.paths.engine_result)),
        }


def _subset_file(subset: SubsetPlan) -> SubsetFile:
    """Return a subset's path and form. Until the host has read the rows, the form is a guess, and no run is made."""
    if "recipe" in subset:
        return SubsetFile(subset["path"], "sharegpt")
    if sizing := subset["sizing"]:
        return SubsetFile(subset["path"], sizing["form"])
    generates = ModelTask(subset["requests"]["task"]) is ModelTask.GENERATE
    return SubsetFile(subset["path"], "rendered" if generates else "texts")


def _random_cache_hits(kind: ClientKind, workload: WorkloadRecord, load: LoadPoint, vocab_size: int) -> int:
    expected = ExpectedWork.of(workload, load)
    texts = expected.texts or 1
    return kind.shared_tokens(workload) * (texts - 1) + expected.input_span[1] * chance_duplicates(texts, vocab_size)


def _describe(workload: Workload, lengths: Lengths) -> WorkloadRecord:
    """Return the workload as its records give it."""
    has_replies = workload.rules.task is ModelTask.GENERATE
    described: WorkloadRecord = {
        "name": lengths.name,
        "kind": workload.kind,
        "dataset": workload.dataset,
        "input_tokens": lengths.input_tokens if isinstance(lengths.input_tokens, int) else None,
        "output_tokens": lengths.output_tokens if has_replies and isinstance(lengths.output_tokens, int) else None,
        "natural_stop": workload.natural_stop,
        "sampling": workload.sampling,
        "seed": workload.seed,
        "warmups": workload.warmups,
    }
    if isinstance(lengths.input_tokens, str):
        described["input_range"] = list(ends_of(lengths.input_tokens))
    if isinstance(lengths.output_tokens, str):
        described["output_range"] = list(ends_of(lengths.output_tokens))
    if workload.shared_prefix_tokens:
        described["shared_prefix_tokens"] = workload.shared_prefix_tokens
    if workload.batch_size:
        described["batch_size"] = workload.batch_size
    return described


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
