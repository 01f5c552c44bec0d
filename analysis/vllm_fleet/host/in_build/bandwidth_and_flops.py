"""Measures how fast some cores read memory and multiply matrices, all at once. It runs as the service account.

Each core has a process of its own, with one thread and memory on its own node, so no library's threading is measured.
"""

import gc
import json
import multiprocessing
import os
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from vllm_fleet.common.cpulists import parse_cpu_list
from vllm_fleet.contract.speed_estimates import Rates, RatesAsked

_MIB = 2**20
_READ = "read"
_WIDTH = 1024
_WINDOW_SECONDS = 0.15
_TRIALS = 3  # Of each operation. The first also chooses its kernel.
_QUIET_WINDOWS = 2
_PATIENCE_SECONDS = 3
_QUIET_SHARE = 0.85  # Of the cores' time, that the probe must have had.
_BEYOND_THE_CACHES = 8  # Times their size is read, so that next to nothing comes from them.
_LEAST_BYTES = 256 * _MIB
_LEAST_BYTES_A_CORE = 32 * _MIB
_UNKNOWN_CACHES = 512 * _MIB

_Operation = Callable[[], object]


@dataclass(frozen=True)
class _Window:
    rate: float  # For each second of CPU time, so that a moment's interruption does not lower it.
    share: float


def probe_from_standard_input() -> None:
    asked: RatesAsked = json.load(sys.stdin)
    gc.disable()  # The study waits for this process, most of whose time is torch's import.
    print(json.dumps(_measure(asked)), flush=True)
    os._exit(0)  # Without torch's slow farewell.


def cache_bytes(cpus: list[int], system: Path = Path("/sys/devices/system/cpu")) -> int:
    """Of all the caches that these CPUs use, each once."""
    caches = {}
    for cpu in cpus:
        for size in system.glob(f"cpu{cpu}/cache/index*/size"):
            sharers = size.with_name("shared_cpu_list").read_text()
            caches[size.parent.name, sharers] = int(size.read_text().strip().removesuffix("K")) * 1024
    return sum(caches.values()) or _UNKNOWN_CACHES


def _measure(asked: RatesAsked) -> Rates:
    import torch  # noqa: F401  Once, before the forks.

    cpus = parse_cpu_list(asked["cpus"])
    caches = cache_bytes(cpus)
    each_bytes = max(max(caches * _BEYOND_THE_CACHES, _LEAST_BYTES) // len(cpus), _LEAST_BYTES_A_CORE)
    if each_bytes * len(cpus) > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
        sys.exit("the host has too little memory to read beyond its caches")
    forks = multiprocessing.get_context("fork")
    workers = []
    for cpu in cpus:
        ours, theirs = forks.Pipe()
        forks.Process(target=_work, args=(theirs, cpu, each_bytes, asked["dtypes"]), daemon=True).start()
        theirs.close()
        workers.append(ours)
    for worker in workers:
        if failure := worker.recv():
            sys.exit(failure)
    read = _best_window(workers, _READ)
    products = {dtype: _best_window(workers, dtype) for dtype in asked["dtypes"]}
    for worker in workers:
        worker.send(None)
    fastest = max(products, key=lambda dtype: products[dtype].rate)
    return {
        **asked,
        "read_gb_s": round(read.rate / 1e9, 2),
        "matrix_gflop_s": round(products[fastest].rate / 1e9, 2),
        "matrix_dtype": fastest,
        "cache_bytes": caches,
        "disturbed": min(read.share, products[fastest].share) < _QUIET_SHARE,
    }


def _best_window(workers: list[Connection], job: str) -> _Window:
    windows: list[_Window] = []
    quiet: list[_Window] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while len(quiet) < _QUIET_WINDOWS and time.monotonic() < deadline:
        for worker in workers:
            worker.send(job)
        parts: list[_Window] = [worker.recv() for worker in workers]
        windows.append(_Window(sum(part.rate for part in parts), sum(part.share for part in parts) / len(parts)))
        quiet = [window for window in windows if window.share >= _QUIET_SHARE]
    if quiet:
        return max(quiet, key=lambda window: window.rate)
    return max(windows, key=lambda window: window.share)


def _work(parent: Connection, cpu: int, read_bytes: int, dtypes: list[str]) -> None:
    try:
        os.sched_setaffinity(0, [cpu])
        jobs = _jobs(read_bytes, dtypes)
    except Exception as error:  # Whatever torch raises, the parent says it.
        parent.send(f"{type(error).__name__}: {error}")
        return
    parent.send(None)
    while job := parent.recv():
        operation, amount = jobs[job]
        began = time.monotonic()
        cpu_began = time.process_time()
        done = 0
        while time.monotonic() - began < _WINDOW_SECONDS:
            operation()
            done += amount
        cpu_seconds = time.process_time() - cpu_began
        parent.send(_Window(done / cpu_seconds, cpu_seconds / (time.monotonic() - began)))


def _jobs(read_bytes: int, dtypes: list[str]) -> dict[str, tuple[_Operation, int]]:
    """Each operation, with the bytes that it reads or the operations that it does.

    torch gives float32 products to MKL, which on AMD has half the speed of vLLM's kernels. So each has a rival.
    """
    import torch

    torch.set_num_threads(1)
    rows = read_bytes // (4 * _WIDTH)
    weights = torch.ones((rows, _WIDTH), dtype=torch.float32)
    vector = torch.ones((_WIDTH,), dtype=torch.float32)
    readers: list[_Operation] = [partial(torch.mv, weights, vector), partial(torch.sum, weights)]
    jobs = {_READ: (_fastest(readers), rows * _WIDTH * 4)}
    for dtype in dtypes:
        square = torch.ones((_WIDTH, _WIDTH), dtype=getattr(torch, dtype))
        products: list[_Operation] = [partial(torch._int_mm if dtype == "int8" else torch.mm, square, square)]
        if dtype == "float32" and torch.backends.mkldnn.is_available():
            for_onednn = square.to_mkldnn()
            products.append(partial(torch.nn.functional.linear, for_onednn, for_onednn))
        jobs[dtype] = (_fastest(products), 2 * _WIDTH**3)
    return jobs


def _fastest(operations: list[_Operation]) -> _Operation:
    def least_seconds(operation: _Operation) -> float:
        return min(timeit.repeat(operation, timer=time.process_time, repeat=_TRIALS, number=1))

    return min(operations, key=least_seconds)
