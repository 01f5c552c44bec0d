"""Runs `vllm bench throughput`, which loads an engine of its own, and watches its workers until it ends."""

import time
from typing import Any

from vllm_fleet.agent.evidence import snapshots
from vllm_fleet.agent.failure import RunFailed, last_lines
from vllm_fleet.agent.servers.running import RunningServer
from vllm_fleet.agent.system import procfs

_POLL_SECONDS = 0.1
# Nothing says when the batch will end, so snapshots are taken all along: ever more rarely, to cost next to nothing.
_SHARE_OF_TIME_BETWEEN_SNAPSHOTS = 0.05


def run_batch(engine: RunningServer, unit: dict[str, Any], timeouts: dict[str, int]) -> dict[str, Any]:
    """Return the evidence, whose window includes loading the model."""
    assert engine.supervisor
    engine.pid, began = engine.supervisor.start(unit), time.monotonic()
    due, limit = began, timeouts["start"] + timeouts["run"]
    first, found, most_threads = None, dict[str, Any](), 0
    while procfs.process(engine.pid):
        if (moment := time.monotonic()) - began > limit:
            remedy = "If its log shows progress, raise fleet_run_timeout."
            raise RunFailed(f"The batch was not done after {limit} s.", remedy, last_lines(engine.log()))
        if moment >= due:
            due = moment + (moment - began) * _SHARE_OF_TIME_BETWEEN_SNAPSHOTS
            latest = snapshots.snapshot({}, engine.pid, None)
            if first is None or latest.workers.keys() - first.workers.keys():
                first = latest
            elif latest.workers and (threads := sum(map(len, latest.workers.values()))) >= most_threads:
                # With fewer threads than before, the workers may be shutting down.
                found, most_threads = snapshots.between(first, latest, None, by_node=False), threads
        time.sleep(_POLL_SECONDS)
    return found
