"""The rules, fixed in advance, that turn a run's evidence into valid, suspect or invalid."""

from collections.abc import Iterator
from typing import Any

from vllm_fleet.cpulists import parse_cpu_list

SOUND = ("valid", "suspect")


def judge(record: dict[str, Any], result: dict[str, Any] | None) -> tuple[str, list[str]]:
    if record["failure"] or result is None:
        return "invalid", [(record["failure"] or {}).get("cause", "The client saved no result.")]
    invalid = [*_incomplete(record, result), *_contaminated(record, result), *_wrong_binding(record)]
    suspect = [*_strained(record), *_disturbed(record["evidence"])]
    return "invalid" if invalid else "suspect" if suspect else "valid", invalid + suspect


def explained_cache_hits(shared_prefixes: list[int], template_tokens: int, prompts: int) -> int:
    """The most hits that a workload can cause by itself, with any block size: each prompt but the first may reuse."""
    largest = sorted(shared_prefixes, reverse=True)[: prompts - 1]
    return sum(largest) + template_tokens * (prompts - 1)


def _incomplete(record: dict[str, Any], result: dict[str, Any]) -> Iterator[str]:
    prompts, workload, evidence = record["load"]["prompts"], record["workload"], record["evidence"]
    completed, generated = result.get("completed", 0), result.get("total_output_tokens", 0)
    if completed != prompts:
        errors = [text.strip().splitlines()[-1][:200] for text in result.get("errors", []) if text.strip()]
        yield f"Only {completed} of {prompts} requests completed" + (f" ({errors[0]})." if errors else ".")
    elif not workload["natural_stop"] and generated != prompts * workload["output_tokens"]:
        yield f"Replies were cut short: {generated} tokens came back instead of {prompts * workload['output_tokens']}."
    elif evidence["requests_finished"] is not None and evidence["requests_finished"] < prompts:
        yield f"Replies were cut short: the server finished only {evidence['requests_finished']} of {prompts} requests."


def _contaminated(record: dict[str, Any], result: dict[str, Any]) -> Iterator[str]:
    evidence, prompts = record["evidence"], record["load"]["prompts"]
    if (evidence["prefix_cache_hits"] or 0) > evidence["explained_cache_hits"]:
        yield (
            f"The prefix cache was warm: {evidence['prefix_cache_hits']} prompt tokens came from it, and the "
            f"workload's own shared prefixes explain at most {evidence['explained_cache_hits']}."
        )
    if (evidence["requests_finished"] or 0) > prompts:
        yield f"Something else used the server: it finished {evidence['requests_finished']} requests, not {prompts}."
    if evidence["restarted"]:
        yield "The server's workers restarted during the run."
    if evidence["extension_failed"]:
        yield "vLLM's compiled extension failed to load."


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
    if not evidence["workers"]:
        yield "No worker process was found, so the binding could not be checked."
    if evidence["preemptions"]:
        yield f"The KV cache ran out and {evidence['preemptions']} requests were preempted: raise fleet_kv_cache_gib."
    if load["shape"] == "concurrency" and load["prompts"] < 2 * load["value"]:
        yield f"{load['prompts']} prompts are too few for concurrency {load['value']}: use at least twice that."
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
