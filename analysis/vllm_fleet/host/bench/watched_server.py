"""A running server as the quality check uses it."""

from __future__ import annotations

from collections.abc import Sequence

from vllm_fleet.contract.failure import RunFailed
from vllm_fleet.contract.invalid_run_reasons import Code
from vllm_fleet.host.acceptance.send_examples import Examiner
from vllm_fleet.host.acceptance.server_words import without_users_text
from vllm_fleet.host.bench.hang_watch import HangWatch
from vllm_fleet.upstream.requests import Body


class WatchedServer:
    def __init__(self, examiner: Examiner, watch: HangWatch) -> None:
        self._examiner = examiner
        self._watch = watch
        self.broken_rules = examiner.broken_rules

    def post(self, path: str, body: Body) -> tuple[int, str]:
        return self._watch.server.post(path, self._examiner.addressed(body), self._watch.timeouts["stall"])

    def post_all(self, bodies: Sequence[Body]) -> list[tuple[int, str]]:
        salt = {"cache_salt": self._watch.server.start_id}
        return self._watch.post_all([self._examiner.addressed({**body, **salt}) for body in bodies])

    def failure(self, body: Body, status: int, text: str) -> RunFailed:
        reason = Code.QUALITY_CHECK_FAILED.reason(status=status or "no reply", reply=without_users_text(text, body))
        if status >= 500:
            return RunFailed(reason, "Read the run's server.log.")
        return RunFailed(reason, "It needs vLLM's /tokenize and log-probabilities. Or set fleet_quality to false.")
