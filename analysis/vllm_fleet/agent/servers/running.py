"""One start of a server: from launch, through its first real completion, to its death or stop."""

import json
import time
import uuid
from typing import Any

from vllm_fleet.agent.failure import RunFailed, ServerDown, last_lines
from vllm_fleet.agent.servers.endpoint import Endpoint
from vllm_fleet.agent.servers.supervisors import Supervisor
from vllm_fleet.agent.system import procfs
from vllm_fleet.upstream.logs import diagnose

_POLL_SECONDS = 0.25
_FIRST_PROMPT = "Name a colour."


class RunningServer:
    """Without a supervisor it is somebody else's, of which we see only the replies."""

    def __init__(self, endpoint: Endpoint, supervisor: Supervisor | None) -> None:
        self.endpoint, self.supervisor = endpoint, supervisor
        self.start_id = uuid.uuid4().hex[:12]
        self.pid: int | None = None
        self.startup_seconds: float | None = None
        self.template_tokens = 0
        self._essential: list[int] = []
        self._began = time.monotonic()
        self._oom_kills = procfs.vm_counters().get("oom_kill", 0)

    def require_free_port(self) -> None:
        """Whatever answered there would be taken for our server."""
        if self.endpoint.is_open():
            raise RunFailed(f"Port {self.endpoint.port} is in use by another program.", "Stop it, or set fleet_port.")

    def start(self, unit: dict[str, Any], timeout: float) -> None:
        assert self.supervisor
        self.pid = self.supervisor.start(unit)
        self._essential = [self.pid]
        while self.endpoint.request("/health", timeout=2)[0] != 200:
            self.require_alive()
            if time.monotonic() - self._began > timeout:
                raise RunFailed(
                    f"The server was not ready after {timeout:g} s.",
                    "If its log shows progress, raise fleet_start_timeout.",
                    last_lines(self.log()),
                )
            time.sleep(_POLL_SECONDS)
        self._essential += [member.pid for member in procfs.family(self.pid) if member.name.startswith("VLLM::")]

    def complete_once(self, model: str, needs_chat: bool, timeout: float) -> None:
        """/health generates nothing, and some models fail only at their first chat."""
        timeout = max(1, timeout - (time.monotonic() - self._began))
        common = {"model": model, "max_tokens": 12, "temperature": 0, "cache_salt": self.start_id}
        chat = {"messages": [{"role": "user", "content": _FIRST_PROMPT}]}
        status, text = self.endpoint.request("/v1/chat/completions", common | chat, timeout=timeout)
        if status != 200 and "chat template" in text and not needs_chat:
            status, text = self.endpoint.request("/v1/completions", common | {"prompt": _FIRST_PROMPT}, timeout=timeout)
        self.require_alive()
        if status != 200:
            raise self._refusal(status, self.endpoint.hide_key(text))
        try:
            reply = json.loads(text)
            parts = reply["choices"][0].get("message") or reply["choices"][0]
            # Includes our few words, so it bounds what the chat template puts before every prompt.
            self.template_tokens = reply["usage"]["prompt_tokens"]
        except (ValueError, LookupError, TypeError):
            raise RunFailed("The reply is not a completion in OpenAI's format.", "Check fleet_url.") from None
        if not any(parts.get(part) for part in ("content", "reasoning", "reasoning_content", "text")):
            raise RunFailed(
                "The server's first chat completion had neither text nor reasoning.",
                "Check the checkpoint, its chat template and fleet_dtype.",
            )
        self.startup_seconds = round(time.monotonic() - self._began, 2) if self.supervisor else None

    def require_alive(self) -> None:
        if not self.supervisor or all(map(procfs.process, self._essential)):
            return
        time.sleep(1)  # The survivors log the cause.
        raise self.death()

    def death(self) -> ServerDown:
        oom_killed = procfs.vm_counters().get("oom_kill", 0) > self._oom_kills
        signal = self.supervisor.fatal_signal() if self.supervisor else None
        return ServerDown(**diagnose(self.log(), signal=signal, oom_killed=oom_killed))

    def log(self) -> str:
        return self.endpoint.hide_key(self.supervisor.log()) if self.supervisor else ""

    def _refusal(self, status: int, text: str) -> RunFailed:
        cause = f"The server's first chat completion failed ({status or 'no reply'}: {text[:300]})."
        if not self.supervisor:
            return RunFailed(cause, "Check fleet_url, fleet_api_key and the model's served_name.")
        found = diagnose(f"{self.log()}\n{text}")
        template = "Give a model without a chat template one, with --chat-template in fleet_extra_args."
        return RunFailed(cause, template if "chat template" in text else found["remedy"], found["log_lines"])
