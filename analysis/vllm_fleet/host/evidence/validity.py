"""The rules, fixed in advance, that turn a run's evidence into valid, suspect or invalid."""

from __future__ import annotations

import math
from collections.abc import Iterator

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.contract.invalid_run_reasons import Code, Effect, Reason, effect_of
from vllm_fleet.contract.run_evidence import Evidence, WorkerEvidence
from vllm_fleet.contract.run_record import OpenRecord, Status
from vllm_fleet.host.evidence.hardware_utilization import beyond_ceiling
from vllm_fleet.kinds import KINDS
from vllm_fleet.kinds.base import ClientKind, ExpectedWork, Figures, ResultJson, WorkloadKind
from vllm_fleet.upstream.flags import has_random_weights

_OTHER_WORK_SHARE = 0.05
_WORST_CORE_SHARE = 0.1
# A forked worker still shares some of its parent's memory, which may be on any node.
_OFF_NODE_SHARE = 0.1
_OFF_NODE_GIB = 1


def judge(record: OpenRecord, result: ResultJson | None) -> list[Reason]:
    """The reasons against a run that reached its end. Those that make it invalid come first."""
    if result is None:
        return [Code.NO_RESULT.reason()]
    kind = KINDS[record["workload"]["kind"]]
    if not isinstance(kind, WorkloadKind):
        return []  # A check's answers do not depend on what else the host was doing.
    expected = ExpectedWork.of_record(record)
    reading = kind.read(result, expected)
    reasons = [*reading.faults, *_wrong_work(kind, expected, reading.figures, result)]
    if not isinstance(kind, ClientKind):
        reasons += _engine_rules(record)
    elif record["server"]["settings"] is None:
        reasons += _url_rules(record, expected.texts or 0)
    else:
        reasons += _own_server_rules(record, expected.texts or 0, is_complete=not reasons)
    reasons += _misread_requests(record["evidence"], expected)
    if status_of(reasons) != "invalid":
        reasons += beyond_ceiling(record, reading.figures)
    if has_random_weights(record["server"]["argv"] or []):
        reasons.append(Code.RANDOM_WEIGHTS.reason())
    return sorted(reasons, key=lambda reason: effect_of(reason) is Effect.SUSPECT)


def status_of(reasons: list[Reason]) -> Status:
    if any(effect_of(reason) is not Effect.SUSPECT for reason in reasons):
        return "invalid"
    return "suspect" if reasons else "valid"


def _own_server_rules(record: OpenRecord, sent: int, is_complete: bool) -> Iterator[Reason]:
    evidence = record["evidence"]
    finished = evidence["requests_finished"]
    yield from _warm_cache(evidence)
    yield from _broken_workers(record)
    # A restart resets the counters.
    if is_complete and not evidence["restarted"] and finished is not None and finished < sent:
        yield Code.REQUESTS_UNFINISHED.reason(finished=finished, sent=sent)
    if finished and finished > sent:
        yield Code.OTHER_REQUESTS.reason(finished=finished, sent=sent)
    yield from _doubtful_load(record)
    yield from _doubtful_workers(record)
    yield from _disturbed(evidence)
    if evidence["compiled_files"]:
        yield Code.COMPILED.reason(kernels=evidence["compiled_files"])


def _url_rules(record: OpenRecord, sent: int) -> Iterator[Reason]:
    """The rules for somebody else's server, whose counters speak of this run only if they count just its requests."""
    finished = record["evidence"]["requests_finished"]
    if finished is None or finished == sent:
        yield from _warm_cache(record["evidence"])
    else:
        yield Code.SHARED_SERVER.reason(finished=finished, sent=sent)
    yield from _doubtful_load(record)


def _engine_rules(record: OpenRecord) -> list[Reason]:
    evidence = record["evidence"]
    if not evidence["workers"]:
        return [*_preempted(evidence), Code.NO_WORKERS.reason()]
    return [*_broken_workers(record), *_preempted(evidence), *_doubtful_workers(record), *_disturbed(evidence)]


def explained_cache_hits(shared_prefixes: list[int], template_tokens: int, prompts: int) -> int:
    """The most hits that a workload can cause by itself, with any block size: each prompt but the first may reuse."""
    largest = sorted(shared_prefixes, reverse=True)[: prompts - 1]
    return sum(largest) + template_tokens * (prompts - 1)


def _misread_requests(evidence: Evidence, expected: ExpectedWork) -> Iterator[Reason]:
    """The signs that the server took the requests for others than the workload's, or may have."""
    if "chat_prompt_tokens" in evidence:
        tokens = evidence["chat_prompt_tokens"]
        sent = expected.input_total
        if tokens is None:
            yield Code.TEMPLATE_UNKNOWN.reason()
        elif tokens and sent and tokens != sent:
            code = Code.OTHER_TEMPLATE if abs(tokens / sent - 1) > _OTHER_WORK_SHARE else Code.SIMILAR_TEMPLATE
            yield code.reason(tokens=tokens, sent=sent)
    if "max_model_len" in evidence:
        limit = evidence["max_model_len"]
        shortest, longest = expected.input_span
        if limit is None and shortest < longest:
            yield Code.CONTEXT_UNKNOWN.reason()
        elif limit and longest > limit:
            yield Code.CONTEXT_TOO_SHORT.reason(limit=limit, tokens=longest)


def _wrong_work(kind: WorkloadKind, expected: ExpectedWork, figures: Figures, result: ResultJson) -> Iterator[Reason]:
    if reason := kind.shortfall(figures, expected) or kind.deviation(figures, expected):
        if errors := [text.strip() for text in result.get("errors", []) if text.strip()]:
            reason["details"]["client_error"] = errors[0].splitlines()[-1][:200]
        yield reason


def _warm_cache(evidence: Evidence) -> Iterator[Reason]:
    hits = evidence["prefix_cache_hits"] or 0
    if hits > evidence["explained_cache_hits"]:
        yield Code.WARM_CACHE.reason(hits=hits, explained=evidence["explained_cache_hits"])


def _broken_workers(record: OpenRecord) -> Iterator[Reason]:
    evidence = record["evidence"]
    if evidence["restarted"]:
        yield Code.WORKERS_RESTARTED.reason()
    if evidence["extension_failed"]:
        yield Code.EXTENSION_FAILED.reason()
    yield from _wrong_binding(record)


def _wrong_binding(record: OpenRecord) -> Iterator[Reason]:
    settings = record["server"]["settings"]
    assert settings, "only our own servers have workers"
    binding = settings["omp_threads_bind"]
    workers = record["evidence"]["workers"]
    if binding in ("vllm", "nobind") or not workers:
        return
    for cpus in binding.split("|"):
        if not any(_is_bound(worker, set(parse_cpu_list(cpus))) for worker in workers):
            found = " and ".join(worker["computing"] for worker in workers)
            yield Code.WRONG_BINDING.reason(cpus=cpus, found=found)


def _is_bound(worker: WorkerEvidence, cpus: set[int]) -> bool:
    masks = [set(parse_cpu_list(mask)) for mask in worker["thread_masks"]]
    covered = set().union(*(mask for mask in masks if mask <= cpus))
    return covered == cpus and set(parse_cpu_list(worker["computing"])) <= cpus


def _doubtful_load(record: OpenRecord) -> Iterator[Reason]:
    evidence = record["evidence"]
    load = record["load"]
    if evidence["prefix_cache_hits"] is None:
        yield Code.NO_METRICS.reason()
    yield from _preempted(evidence)
    if load["shape"] == "concurrency" and load["prompts"] < 2 * load["value"]:
        yield Code.FEW_PROMPTS.reason(prompts=load["prompts"], concurrency=load["value"])


def _preempted(evidence: Evidence) -> Iterator[Reason]:
    if evidence["preemptions"]:
        yield Code.PREEMPTED.reason(requests=evidence["preemptions"])


def _doubtful_workers(record: OpenRecord) -> Iterator[Reason]:
    evidence = record["evidence"]
    load = record["load"]
    if not evidence["workers"]:
        yield Code.NO_WORKERS.reason()
    utilisation = evidence["worker_utilisation"]
    if load["shape"] != "rate" and evidence["worker_cores"] >= 8 and utilisation is not None and utilisation < 0.2:
        yield Code.IDLE_WORKERS.reason(percent=100 * utilisation)
    if evidence["numa_denied"]:
        yield Code.NUMA_DENIED.reason()
    for worker in evidence["workers"]:
        yield from _memory_off_node(worker)


def _memory_off_node(worker: WorkerEvidence) -> Iterator[Reason]:
    by_node = worker["node_memory_gib"]
    if not by_node or not worker["nodes"]:
        return
    total = sum(by_node.values())
    remote = sum(size for node, size in by_node.items() if node not in worker["nodes"])
    if remote > max(_OFF_NODE_GIB, _OFF_NODE_SHARE * total):
        yield Code.REMOTE_MEMORY.reason(cpus=worker["computing"], gib=remote, total_gib=total)


def seconds_disturbed(evidence: Evidence) -> float:
    """For how long, up to the end of this slice, other work has taken its cores without a break."""
    if any(_contention(evidence, math.inf)):
        return round(evidence.get("disturbed_before_seconds", 0) + evidence["window_seconds"], 2)
    return 0


def _contention(evidence: Evidence, seconds: float) -> Iterator[Reason]:
    other = evidence["other_load_cores"]
    worst_other = evidence["worst_core_other_load"] or 0
    worst_steal = evidence["worst_core_steal_share"]
    # The floors, in seconds, keep a login or a timer from marking a short run.
    if other > max(0.2, 0.01 * evidence["worker_cores"]) and other * seconds > 2:
        yield Code.OTHER_LOAD.reason(cores=other)
    elif worst_other > _WORST_CORE_SHARE and worst_other * seconds > 2:
        yield Code.OTHER_LOAD_ON_A_CORE.reason(percent=100 * worst_other)
    if evidence["steal_share"] > 0.05 and evidence["steal_share"] * seconds > 1:
        yield Code.STEAL.reason(percent=100 * evidence["steal_share"])
    elif worst_steal > _WORST_CORE_SHARE and worst_steal * seconds > 2:
        yield Code.STEAL_ON_A_CORE.reason(percent=100 * worst_steal)


def _disturbed(evidence: Evidence) -> Iterator[Reason]:
    yield from _contention(evidence, evidence.get("disturbed_before_seconds", 0) + evidence["window_seconds"])
    if (swapped := evidence["swapped_pages"] or 0) > 1000:
        yield Code.SWAPPED.reason(pages=swapped)
    if evidence["oom_kills"]:
        yield Code.OOM_KILL.reason()
