"""What the server and host did during a run: two snapshots, so nothing is sampled while it is measured."""

import os
import time
from dataclasses import dataclass
from typing import Any

from vllm_fleet.agent.servers.endpoint import COUNTERS
from vllm_fleet.agent.system import procfs
from vllm_fleet.common.cpulists import format_cpu_list

_GIB = 2**30
# A thread that did this share of the busiest one's work is computing, not housekeeping.
_COMPUTE_SHARE = 0.25


@dataclass(frozen=True)
class Snapshot:
    at: float
    counters: dict[str, int]
    workers: dict[int, dict[int, tuple[float, list[int]]]]
    worker_seconds: float
    our_seconds: float
    agent_seconds: float
    cpus: dict[int, tuple[float, float]]
    vm: dict[str, int]


def snapshot(counters: dict[str, int], server_pid: int | None, client_pid: int | None) -> Snapshot:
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


def counted_between(before: Snapshot, after: Snapshot) -> dict[str, Any]:
    """All that can be known of a server on another machine."""
    changes = {name: _change(before.counters, after.counters, name) for name in COUNTERS.values()}
    return {**changes, "window_seconds": round(after.at - before.at, 2)}


def between(before: Snapshot, after: Snapshot, measured_seconds: float | None, by_node: bool = True) -> dict[str, Any]:
    """`by_node` walks the workers' page tables, which would stall them if they were still at work."""
    workers = [_worker(pid, before.workers.get(pid, {}), threads, by_node) for pid, threads in after.workers.items()]
    cores = {cpu for worker in workers for cpu in worker["computing"]} or set(after.cpus)
    window = after.at - before.at
    busy = {cpu: after.cpus[cpu][0] - before.cpus[cpu][0] for cpu in after.cpus.keys() & before.cpus.keys()}
    stolen = sum(after.cpus[cpu][1] - before.cpus[cpu][1] for cpu in cores & busy.keys())
    worker_seconds = after.worker_seconds - before.worker_seconds
    # Each is an upper bound: what strangers ran anywhere, and what anything but the workers ran on their cores.
    other_seconds = min(
        sum(busy.values()) - (after.our_seconds - before.our_seconds),
        sum(busy[cpu] for cpu in cores & busy.keys()) - worker_seconds,
    )
    vm = {name: after.vm[name] - before.vm[name] for name in after.vm}
    return {
        **counted_between(before, after),
        "restarted": before.workers.keys() != after.workers.keys(),
        "workers": [{**worker, "computing": format_cpu_list(worker["computing"])} for worker in workers],
        "worker_cores": len(cores),
        "worker_utilisation": round(worker_seconds / measured_seconds / len(cores), 3)
        if workers and measured_seconds
        else None,
        "other_load_cores": round(max(0.0, other_seconds) / window, 3),
        "steal_share": round(stolen / window / len(cores), 4),
        "swapped_pages": vm["pswpin"] + vm["pswpout"] if "pswpin" in vm else None,
        "oom_kills": vm.get("oom_kill"),
        "agent_cores": round((sum(os.times()[:2]) - before.agent_seconds) / window, 4),
    }


def _change(before: dict[str, int], after: dict[str, int], name: str) -> int | None:
    return after[name] - before[name] if name in before and name in after else None


def _worker(
    pid: int, before: dict[int, Any], after: dict[int, tuple[float, list[int]]], by_node: bool
) -> dict[str, Any]:
    nodes = procfs.bytes_per_node(pid) if by_node else {}
    work = {thread: seconds - before.get(thread, (0.0,))[0] for thread, (seconds, _) in after.items()}
    least = _COMPUTE_SHARE * max(work.values(), default=0)
    return {
        "computing": sorted({cpu for thread, (_, cpus) in after.items() if work[thread] >= least for cpu in cpus}),
        "thread_masks": sorted({format_cpu_list(cpus) for _, cpus in after.values()}),
        "peak_rss_gib": round(procfs.peak_rss_bytes(pid) / _GIB, 3) or None,
        "node_memory_gib": {node: round(size / _GIB, 3) for node, size in nodes.items()} or None,
    }
