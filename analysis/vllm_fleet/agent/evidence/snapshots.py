"""What the server and host did during a run: two snapshots, so nothing is sampled while it is measured."""

import os
import time
from dataclasses import dataclass

from vllm_fleet.agent.system import procfs
from vllm_fleet.common.cpulists import format_cpu_list, parse_cpu_list
from vllm_fleet.contract.evidence import CounterName, Counters, Evidence, WorkerEvidence

_GIB = 2**30
# A thread that did this share of the busiest one's work is computing, not housekeeping.
_COMPUTE_SHARE = 0.25

_Threads = dict[int, tuple[float, list[int]]]  # Each thread's CPU seconds, and the CPUs that it may use.


@dataclass(frozen=True)
class Snapshot:
    at: float
    counters: Counters
    workers: dict[int, _Threads]
    worker_seconds: float
    our_seconds: float
    agent_seconds: float
    cpus: dict[int, tuple[float, float]]
    vm: dict[str, int]


def snapshot(counters: Counters, server_pid: int | None, client_pid: int | None) -> Snapshot:
    server = procfs.family(server_pid) if server_pid else []
    workers = [member for member in server if member.name.startswith("VLLM::Worker")]
    # Some versions compute in the engine's own process.
    workers = workers or [member for member in server if member.name.startswith("VLLM::Engine")]
    ours = [*server, *(procfs.family(client_pid) if client_pid else [])]
    agent_seconds = sum(os.times()[:2])
    return Snapshot(
        at=time.monotonic(),
        counters=counters,
        workers={worker.pid: procfs.threads(worker.pid) for worker in workers},
        worker_seconds=sum(worker.cpu_seconds for worker in workers),
        our_seconds=agent_seconds + sum(member.cpu_seconds + member.reaped_cpu_seconds for member in ours),
        agent_seconds=agent_seconds,
        cpus=procfs.cpu_seconds(),
        vm=procfs.vm_counters(),
    )


def counted_between(before: Snapshot, after: Snapshot) -> Evidence:
    """All that can be known of a server on another machine."""

    def change(name: CounterName) -> int | None:
        if name in before.counters and name in after.counters:
            return after.counters[name] - before.counters[name]
        return None

    return {
        "window_seconds": round(after.at - before.at, 2),
        "prefix_cache_hits": change("prefix_cache_hits"),
        "prefix_cache_queries": change("prefix_cache_queries"),
        "preemptions": change("preemptions"),
        "prompt_tokens": change("prompt_tokens"),
        "generated_tokens": change("generated_tokens"),
        "requests_finished": change("requests_finished"),
    }


def between(before: Snapshot, after: Snapshot, measured_seconds: float | None, by_node: bool = True) -> Evidence:
    """`by_node` walks the workers' page tables, which would stall them if they were still at work."""
    workers = [_worker(pid, before.workers.get(pid, {}), threads, by_node) for pid, threads in after.workers.items()]
    cores = {cpu for worker in workers for cpu in parse_cpu_list(worker["computing"])} or set(after.cpus)
    window = after.at - before.at
    busy = {cpu: after.cpus[cpu][0] - before.cpus[cpu][0] for cpu in after.cpus.keys() & before.cpus.keys()}
    stolen = sum(after.cpus[cpu][1] - before.cpus[cpu][1] for cpu in cores & busy.keys())
    worker_seconds = after.worker_seconds - before.worker_seconds
    utilisation = round(worker_seconds / measured_seconds / len(cores), 3) if workers and measured_seconds else None
    # Each is an upper bound: what strangers ran anywhere, and what anything but the workers ran on their cores.
    other_seconds = min(
        sum(busy.values()) - (after.our_seconds - before.our_seconds),
        sum(busy[cpu] for cpu in cores & busy.keys()) - worker_seconds,
    )
    vm = {name: after.vm[name] - before.vm[name] for name in after.vm}
    return {
        **counted_between(before, after),
        "restarted": before.workers.keys() != after.workers.keys(),
        "workers": workers,
        "worker_cores": len(cores),
        "worker_utilisation": utilisation,
        "other_load_cores": round(max(0.0, other_seconds) / window, 3),
        "steal_share": round(stolen / window / len(cores), 4),
        "swapped_pages": vm["pswpin"] + vm["pswpout"] if "pswpin" in vm else None,
        "oom_kills": vm.get("oom_kill"),
        "agent_cores": round((sum(os.times()[:2]) - before.agent_seconds) / window, 4),
    }


def _worker(pid: int, before: _Threads, after: _Threads, by_node: bool) -> WorkerEvidence:
    nodes = procfs.bytes_per_node(pid) if by_node else {}
    work = {thread: seconds - before.get(thread, (0.0,))[0] for thread, (seconds, _) in after.items()}
    least = _COMPUTE_SHARE * max(work.values(), default=0)
    return {
        "computing": format_cpu_list(
            cpu for thread, (_, cpus) in after.items() if work[thread] >= least for cpu in cpus
        ),
        "thread_masks": sorted({format_cpu_list(cpus) for _, cpus in after.values()}),
        "peak_rss_gib": round(procfs.peak_rss_bytes(pid) / _GIB, 3) or None,
        "node_memory_gib": {node: round(size / _GIB, 3) for node, size in nodes.items()} or None,
    }
