"""Runs a `vllm bench` command that loads an engine of its own, and watches its workers until it ends."""

import time

from vllm_fleet.agent.evidence import snapshots
from vllm_fleet.agent.servers.running import RunningServer
from vllm_fleet.agent.system import procfs
from vllm_fleet.contract.evidence import Evidence
from vllm_fleet.contract.failure import RunFailed, last_lines
from vllm_fleet.contract.plan import Timeouts

_POLL_SECONDS = 0.1
# Nothing says when the batch will end, so snapshots are taken all along: ever more rarely, to cost next to nothing.
_SHARE_OF_TIME_BETWEEN_SNAPSHOTS = 0.05


def run_engine(engine: RunningServer, timeouts: Timeouts) -> Evidence:
    """Return the evidence, whose window includes loading the model."""
    assert engine.supervisor
    engine.pid = engine.supervisor.start()
    began = next_snapshot = time.monotonic()
    limit = timeouts["start"] + timeouts["run"]
    first = None
    found: Evidence = {"workers": []}
    most_threads = 0
    while procfs.process(engine.pid):
        if (moment := time.monotonic()) - began > limit:
            remedy = "If its log shows progress, raise fleet_run_timeout."
            raise RunFailed(f"The batch was not done after {limit} s.", remedy, last_lines(engine.log()))
        if moment >= next_snapshot:
            next_snapshot = moment + (moment - began) * _SHARE_OF_TIME_BETWEEN_SNAPSHOTS
            latest = snapshots.snapshot({}, engine.pid, None)
            if first is None or latest.workers.keys() - first.workers.keys():
                first = latest
            elif latest.workers and (threads := sum(map(len, latest.workers.values()))) >= most_threads:
                # With fewer threads than before, the workers may be shutting down.
                found = snapshots.between(first, latest, None, by_node=False)
                most_threads = threads
        time.sleep(_POLL_SECONDS)
    return found
