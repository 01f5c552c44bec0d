"""Ends a run whose server died or hung, or that outlasts its limit."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from vllm_fleet.contract.failure import RunFailed, last_lines
from vllm_fleet.contract.invalid_run_reasons import Code
from vllm_fleet.contract.plan import Timeouts
from vllm_fleet.contract.quality_check import REQUESTS_AT_ONCE
from vllm_fleet.contract.run_evidence import CounterName, Counters
from vllm_fleet.host.servers.running_server import RunningServer
from vllm_fleet.host.system.os_interface import Clock
from vllm_fleet.upstream.requests import Body, endpoint_of


class HangWatch:
    """A check that raises RunFailed. It is called about every second while a client runs."""

    def __init__(
        self, clock: Clock, server: RunningServer, timeouts: Timeouts, progress_counters: tuple[CounterName, ...]
    ) -> None:
        self._clock = clock
        self.server = server
        self.timeouts = timeouts
        self._progress_counters = progress_counters
        self._began = self._moved = self._checked = clock.monotonic()
        self._progress: Counters = {}

    def post_all(self, bodies: Sequence[Body]) -> list[tuple[int, str]]:
        """Sends requests to the model, several at a time, and watches meanwhile. Returns each status and text."""
        pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        try:
            replies = []
            for reply in [pool.submit(self._post_twice_at_most, body) for body in bodies]:
                while wait([reply], timeout=1).not_done:
                    self()
                replies.append(reply.result())
            return replies
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # A server that hangs is stopped, which ends the rest.

    def _post_twice_at_most(self, body: Body) -> tuple[int, str]:
        status, text = self.server.post(endpoint_of(body), body, self.timeouts["run"])
        if status == 200:
            return status, text
        return self.server.post(endpoint_of(body), body, self.timeouts["run"])  # One failure may be chance.

    def __call__(self) -> None:
        self.server.require_alive()
        moment = self._clock.monotonic()
        stall = self.timeouts["stall"]
        if moment - self._began > self.timeouts["run"]:
            raise RunFailed(Code.RUN_TIMEOUT.reason(seconds=self.timeouts["run"]), "Raise fleet_run_timeout.")
        # A scrape costs the server time, so there are only a few in each stall period.
        if moment - self._checked < stall / 4:
            return
        self._checked = moment
        counters = self.server.endpoint.counters(timeout=stall / 4)
        progress = {name: count for name, count in counters.items() if name in self._progress_counters}
        # Somebody else's server may keep its metrics to itself.
        cannot_tell = not progress and not self.server.supervisor
        if cannot_tell or (progress and progress != self._progress):
            self._progress = progress
            self._moved = moment
        elif self._clock.monotonic() - self._moved > stall:
            raise RunFailed(
                Code.SERVER_HUNG.reason(seconds=stall),
                "If the host is only slow, raise fleet_stall_timeout.",
                last_lines(self.server.log()),
            )
