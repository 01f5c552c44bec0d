"""One start of a server: from launch, through its first real completion, to its death or stop."""

import json
import time
import uuid
from typing import Any

from vllm_fleet.agent import api, procfs
from vllm_fleet.agent.diagnosis import diagnose
from vllm_fleet.agent.failure import RunFailed, last_lines
from vllm_fleet.agent.files import read_if_present
from vllm_fleet.agent.supervisors import Supervisor
from vllm_fleet.hostpaths import HostPaths

_POLL_SECONDS = 0.25
_LOG_BYTES = 4 * 2**20
_FIRST_PROMPT = "Name a colour."


class RunningServer:
    def __init__(self, server: dict[str, Any], port: int, supervisor: Supervisor, paths: HostPaths) -> None:
        self.server, self.port, self.supervisor, self.paths = server, port, supervisor, paths
        self.start_id = uuid.uuid4().hex[:12]
        self.pid = 0
        self.startup_seconds: float | None = None
        self.template_tokens = 0
        self._essential: list[int] = []
        self._oom_kills = procfs.vm_counters().get("oom_kill", 0)

    def start(self, model_id: str, timeout: float) -> None:
        self.paths.server_log.unlink(missing_ok=True)
        # Whatever answered there would be measured in our server's name.
        if api.port_is_open(self.port):
            raise RunFailed(f"Port {self.port} is in use by another program.", "Stop it, or set fleet_port.")
        began = time.monotonic()
        self.pid = self.supervisor.start(self.server)
        self._essential = [self.pid]
        while api.request(self.port, "/health", timeout=2)[0] != 200:
            self.require_alive()
            if time.monotonic() - began > timeout:
                raise RunFailed(
                    f"The server was not ready after {timeout:g} s.",
                    "If its log shows progress, raise fleet_start_timeout.",
                    last_lines(self.log()),
                )
            time.sleep(_POLL_SECONDS)
        self._essential += [member.pid for member in procfs.family(self.pid) if member.name.startswith("VLLM::")]
        self._complete_once(model_id, max(1, timeout - (time.monotonic() - began)))
        self.startup_seconds = round(time.monotonic() - began, 2)

    def require_alive(self) -> None:
        if all(map(procfs.process, self._essential)):
            return
        time.sleep(1)  # The survivors log the cause.
        oom_killed = procfs.vm_counters().get("oom_kill", 0) > self._oom_kills
        raise RunFailed(**diagnose(self.log(), signal=self.supervisor.fatal_signal(), oom_killed=oom_killed))

    def log(self) -> str:
        return (read_if_present(self.paths.server_log, _LOG_BYTES) or b"").decode(errors="replace")

    def _complete_once(self, model_id: str, timeout: float) -> None:
        """/health generates nothing, and some models fail only at their first chat."""
        chat = {
            "model": model_id,
            "messages": [{"role": "user", "content": _FIRST_PROMPT}],
            "max_tokens": 12,
            "temperature": 0,
            "cache_salt": self.start_id,
        }
        status, text = api.request(self.port, "/v1/chat/completions", chat, timeout=timeout)
        self.require_alive()
        if status != 200:
            found = diagnose(f"{self.log()}\n{text}")
            raise RunFailed(
                f"The server's first chat completion failed ({status or 'no reply'}: {text[:300]}).",
                "Give a model without a chat template one, with --chat-template in fleet_extra_args."
                if "chat template" in text
                else found["remedy"],
                found["log_lines"],
            )
        reply = json.loads(text)
        message = reply["choices"][0]["message"]
        if not any(message.get(part) for part in ("content", "reasoning", "reasoning_content")):
            raise RunFailed(
                "The server's first chat completion had neither text nor reasoning.",
                "Check the checkpoint, its chat template and fleet_dtype.",
            )
        # Includes our few words, so it bounds what the chat template puts before every prompt.
        self.template_tokens = reply["usage"]["prompt_tokens"]
