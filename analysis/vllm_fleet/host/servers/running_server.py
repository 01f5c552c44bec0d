"""One start of a server: from launch, through its first real request, to its death or stop."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence

from vllm_fleet.common.secrets import hide
from vllm_fleet.contract.failure import RunFailed, last_lines
from vllm_fleet.contract.invalid_run_reasons import Code
from vllm_fleet.contract.run_evidence import Evidence
from vllm_fleet.contract.starts import Step
from vllm_fleet.host.servers.endpoint import Endpoint
from vllm_fleet.host.servers.supervisors import Supervisor
from vllm_fleet.host.system.os_interface import Machine
from vllm_fleet.kinds.base import ServerKind
from vllm_fleet.upstream.logs import diagnose, notable_lines

_POLL_SECONDS = 0.25


class RunningServer:
    """A server from its start to its end. Without a supervisor it is somebody else's, and we see only its replies."""

    def __init__(
        self, machine: Machine, endpoint: Endpoint, supervisor: Supervisor | None, hidden: Sequence[str]
    ) -> None:
        """`hidden` are the secrets that its log and its errors must not show."""
        self._clock = machine.clock
        self._proc = machine.proc
        self.endpoint = endpoint
        self.supervisor = supervisor
        self.start_id = uuid.uuid4().hex[:12]
        self.pid: int | None = None
        self.startup_seconds: float | None = None
        self.template_tokens = 0
        self.has_read_examples = False
        self.warm_for: set[Step] = set()
        self._hidden = [*hidden, endpoint.key or ""]
        self._essential: list[int] = []
        self._began = self._clock.monotonic()
        self._oom_kills = self._proc.vm_counters().get("oom_kill", 0)

    def start(self, timeout: float) -> None:
        assert self.supervisor
        if self.endpoint.is_open():  # Whatever answers there would be taken for our server.
            raise RunFailed(Code.PORT_IN_USE.reason(port=self.endpoint.port or 0), "Stop it, or set fleet_port.")
        self.wait_until_up(self.supervisor.start(), timeout)

    def wait_until_up(self, pid: int, timeout: float) -> None:
        self.pid = pid
        self._essential = [pid]
        while not self.endpoint.is_up():
            self.require_alive()
            if self._clock.monotonic() - self._began > timeout:
                raise RunFailed(
                    Code.START_TIMEOUT.reason(seconds=timeout),
                    "If its log shows progress, raise fleet_start_timeout.",
                    last_lines(self.log()),
                )
            self._clock.sleep(_POLL_SECONDS)
        self._essential += [member.pid for member in self._proc.family(pid) if member.name.startswith("VLLM::")]

    def require_ready(self, kind: ServerKind, model: str, needs_chat: bool, timeout: float) -> None:
        """Raise RunFailed unless it answers a request of this kind within `timeout` of its start."""
        timeout = max(1, timeout - (self._clock.monotonic() - self._began))
        self.template_tokens = kind.first_request(self, model, needs_chat, timeout)
        self.startup_seconds = round(self._clock.monotonic() - self._began, 2) if self.supervisor else None

    def post(
        self, path: str, body: Mapping[str, object], timeout: float, most_bytes: int | None = None
    ) -> tuple[int, str]:
        status, text = self.endpoint.request(path, body, timeout=timeout, most_bytes=most_bytes)
        self.require_alive()
        return status, text if status == 200 else self.without_secrets(text)

    def without_secrets(self, text: str) -> str:
        return hide(text, self._hidden)

    def require_alive(self) -> None:
        if not self.supervisor or all(map(self._proc.is_running, self._essential)):
            return
        self._clock.sleep(1)  # The survivors log the cause.
        raise self.death()

    def death(self) -> RunFailed:
        oom_killed = self._proc.vm_counters().get("oom_kill", 0) > self._oom_kills
        signal = self.supervisor.fatal_signal() if self.supervisor else None
        found = diagnose(self._raw_log(), self._hidden, signal=signal, oom_killed=oom_killed)
        return RunFailed(Code.SERVER_DIED.reason(diagnosis=found["cause"]), found["remedy"], found["log_lines"])

    def log(self) -> str:
        return hide(self._raw_log(), self._hidden)

    def evidence_in_log(self) -> Evidence:
        return notable_lines(self._raw_log(), self._hidden)

    def refusal(self, request: str, status: int, text: str) -> RunFailed:
        cause = Code.FIRST_REQUEST_FAILED.reason(request=request, status=status or "no reply", reply=text[:300])
        if not self.supervisor:
            return RunFailed(cause, "Check fleet_url, fleet_api_key and the model's served_name.")
        found = diagnose(f"{self._raw_log()}\n{text}", self._hidden)
        template = "Give a model without a chat template one, with --chat-template in fleet_extra_args."
        return RunFailed(cause, template if "chat template" in text else found["remedy"], found["log_lines"])

    def _raw_log(self) -> str:
        return self.supervisor.log() if self.supervisor else ""
