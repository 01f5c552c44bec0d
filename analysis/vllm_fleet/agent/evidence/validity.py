"""The rules, fixed in advance, that turn a run's evidence into valid, suspect or invalid."""

import re
from collections.abc import Iterator
from typing import Any

from vllm_fleet.common.cpulists import parse_cpu_list

SOUND = ("valid", "suspect")
# Random tokens are turned into text and back, which changes their number a little.
_RETOKENISED_SHARE = 0.05
_NO_WORKERS = "No worker process was found, so the binding could not be checked."


def judge(record: dict[str, Any], result: dict[str, Any] | None) -> tuple[str, list[str]]:
    if record["failure"] or result is None:
        return "invalid", [(record["failure"] or {}).get("cause", "The client saved no result.")]
    if (kind := record["workload"]["kind"]) == "quality":
        return "valid", []  # Scores do not depend on what else the host was doing.
    invalid, suspect = (_serve_rules if kind == "serve" else _offline_rules)(record, result)
    if re.search(r"--load[-_]format[= ]dummy\b", " ".join(record["server"].get("argv") or [])):
        suspect.append("The weights were random (--load-format dummy), which changes how experts and replies behave.")
    return "invalid" if invalid else "suspect" if suspect else "valid", invalid + suspect


def _serve_rules(record: dict[str, Any], result: dict[str, Any]) -> tuple[list[str], list[str]]:
    evidence, prompts = record["evidence"], record["load"]["prompts"]
    invalid = list(_incomplete(record, result))
    finished = evidence["requests_finished"]
    if record["server"]["settings"] is not None:
        invalid += [*_warm_cache(evidence), *_broken_workers(record)]
        if not invalid and finished is not None and finished < prompts:
            invalid.append(f"Replies were cut short: the server finished only {finished} of {prompts} requests.")
        if (finished or 0) > prompts:
            invalid.append(f"Something else used the server: it finished {finished} requests, not {prompts}.")
        return invalid, [*_strained(record), *_doubtful_workers(record), *_disturbed(evidence)]
    # Somebody else's server. Its counters speak of this run only if they count just its requests.
    if finished not in (None, prompts):
        shared = f"The server counted {finished} requests, not {prompts}: it has other users, or several replicas."
        return invalid, [shared, *_strained(record)]
    return [*invalid, *_warm_cache(evidence)], list(_strained(record))


def _offline_rules(record: dict[str, Any], result: dict[str, Any]) -> tuple[list[str], list[str]]:
    prompts, workload, evidence = record["load"]["prompts"], record["workload"], record["evidence"]
    due, done = prompts * (workload["input_tokens"] + workload["output_tokens"]), result.get("total_num_tokens", 0)
    invalid = []
    if result.get("num_requests") != prompts or abs(done / due - 1) > _RETOKENISED_SHARE:
        invalid.append(
            f"The batch had {result.get('num_requests')} requests and {done} tokens, not {prompts} and {due}."
        )
    if not evidence.get("workers"):
        return invalid, [_NO_WORKERS]
    return [*invalid, *_broken_workers(record)], [*_doubtful_workers(record), *_disturbed(evidence)]


def explained_cache_hits(shared_prefixes: list[int], template_tokens: int, prompts: int) -> int:
    """The most hits that a workload can cause by itself, with any block size: each prompt but the first may reuse."""
    largest = sorted(shared_prefixes, reverse=True)[: prompts - 1]
    return sum(largest) + template_tokens * (prompts - 1)


def _incomplete(record: dict[str, Any], result: dict[str, Any]) -> Iterator[str]:
    prompts, workload = record["load"]["prompts"], record["workload"]
    completed, generated = result.get("completed", 0), result.get("total_output_tokens", 0)
    if completed != prompts:
        errors = [text.strip().splitlines()[-1][:200] for text in result.get("errors", []) if text.strip()]
        yield f"Only {completed} of {prompts} requests completed" + (f" ({errors[0]})." if errors else ".")
    elif not workload["natural_stop"] and generated != prompts * workload["output_tokens"]:
        yield f"Replies were cut short: {generated} tokens came back instead of {prompts * workload['output_tokens']}."


def _warm_cache(evidence: dict[str, Any]) -> Iterator[str]:
    if (evidence["prefix_cache_hits"] or 0) > evidence["explained_cache_hits"]:
        yield (
            f"The prefix cache was warm: {evidence['prefix_cache_hits']} prompt tokens came from it, and the "
            f"workload's own shared prefixes explain at most {evidence['explained_cache_hits']}."
        )


def _broken_workers(record: dict[str, Any]) -> Iterator[str]:
    evidence = record["evidence"]
    if evidence["restarted"]:
        yield "The server's workers restarted during the run."
    if evidence["extension_failed"]:
        yield "vLLM's compiled extension failed to load."
    yield from _wrong_binding(record)


def _wrong_binding(record: dict[str, Any]) -> Iterator[str]:
    binding, workers = record["server"]["settings"]["omp_threads_bind"], record["evidence"]["workers"]
    if binding in ("vllm", "nobind") or not workers:
        return
    for cpus in binding.split("|"):
        if not any(_is_bound(worker, set(parse_cpu_list(cpus))) for worker in workers):
            found = " and ".join(worker["computing"] for worker in workers)
            yield f"The binding is wrong: no worker kept to all of CPUs {cpus}; they computed on {found}."


def _is_bound(worker: dict[str, Any], cpus: set[int]) -> bool:
    masks = [set(parse_cpu_list(mask)) for mask in worker["thread_masks"]]
    covered = set().union(*(mask for mask in masks if mask <= cpus))
    return covered == cpus and set(parse_cpu_list(worker["computing"])) <= cpus


def _strained(record: dict[str, Any]) -> Iterator[str]:
    evidence, load = record["evidence"], record["load"]
    if evidence["prefix_cache_hits"] is None:
        yield "The server's metrics could not be read, so a warm cache cannot be ruled out."
    if evidence["preemptions"]:
        yield f"The KV cache ran out and {evidence['preemptions']} requests were preempted: raise fleet_kv_cache_gib."
    if load["shape"] == "concurrency" and load["prompts"] < 2 * load["value"]:
        yield f"{load['prompts']} prompts are too few for concurrency {load['value']}: use at least twice that."


def _doubtful_workers(record: dict[str, Any]) -> Iterator[str]:
    evidence, load = record["evidence"], record["load"]
    if not evidence["workers"]:
        yield _NO_WORKERS
    utilisation = evidence["worker_utilisation"]
    if load["shape"] != "rate" and evidence["worker_cores"] >= 8 and utilisation is not None and utilisation < 0.2:
        yield f"The workers used only {utilisation:.0%} of their cores: check the binding and fleet_preload."
    if evidence["numa_denied"]:
        yield "The kernel refused to place the workers' memory, so it may be on the wrong NUMA node."


def _disturbed(evidence: dict[str, Any]) -> Iterator[str]:
    other, window = evidence["other_load_cores"], evidence["window_seconds"]
    # The floor keeps a login or a timer from marking a run of a few seconds.
    if other > max(0.2, 0.01 * evidence["worker_cores"]) and other * window > 2:
        yield f"Other programs used {other:.1f} of the server's cores during the run."
    if evidence["steal_share"] > 0.05 and evidence["steal_share"] * window > 1:
        yield f"The hypervisor took {evidence['steal_share']:.0%} of the server's CPU time: a noisy neighbour."
    if (evidence["swapped_pages"] or 0) > 1000:
        yield f"The host swapped {evidence['swapped_pages']} pages during the run."
    if evidence["oom_kills"]:
        yield "The kernel killed a process for lack of memory during the run."
