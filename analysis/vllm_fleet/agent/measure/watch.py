"""Ends a run whose server died or hung, or that outlasts its limit."""

import time

from vllm_fleet.agent.failure import RunFailed, ServerDown, last_lines
from vllm_fleet.agent.servers.running import RunningServer


class Watch:
    def __init__(self, server: RunningServer, timeouts: dict[str, int]) -> None:
        self.server, self.timeouts = server, timeouts
        self._began = self._moved = self._checked = time.monotonic()
        self._counters: dict[str, int] = {}

    def __call__(self) -> None:
        self.server.require_alive()
        moment, stall = time.monotonic(), self.timeouts["stall"]
        if moment - self._began > self.timeouts["run"]:
            raise RunFailed(f"The run took more than {self.timeouts['run']} s.", "Raise fleet_run_timeout.")
        # A scrape costs the server time, so there are only a few in each stall period.
        if moment - self._checked < stall / 4:
            return
        self._checked = moment
        counters = self.server.endpoint.counters(timeout=stall / 4)
        # Somebody else's server may keep its metrics to itself.
        if (counters and counters != self._counters) or not (counters or self.server.supervisor):
            self._counters, self._moved = counters, moment
        elif time.monotonic() - self._moved > stall:
            raise ServerDown(
                f"The server hung: it processed no token for {stall} s.",
                "If the host is only slow, raise fleet_stall_timeout.",
                last_lines(self.server.log()),
            )
