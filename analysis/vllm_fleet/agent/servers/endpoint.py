"""Talks to a server."""

import http.client
import json
import re
import socket
import ssl
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

COUNTERS = {
    "vllm:prefix_cache_hits_total": "prefix_cache_hits",
    "vllm:prefix_cache_queries_total": "prefix_cache_queries",
    "vllm:num_preemptions_total": "preemptions",
    "vllm:prompt_tokens_total": "prompt_tokens",
    "vllm:generation_tokens_total": "generated_tokens",
    "vllm:request_success_total": "requests_finished",
}
_SAMPLE = re.compile(r"^(vllm:\w+)(\{.*\})? (\S+)$", re.MULTILINE)


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str | None = field(default=None, repr=False)
    ca_bundle: str | None = None

    @property
    def port(self) -> int | None:
        return urlsplit(self.url).port

    def is_open(self) -> bool:
        try:
            socket.create_connection((urlsplit(self.url).hostname, self.port or 80), timeout=2).close()
        except OSError:
            return False
        return True

    def request(self, path: str, body: Any = None, *, timeout: float) -> tuple[int, str]:
        """The status and text of the reply; status 0 if there was none. No proxy or redirect gets the key."""
        parts, headers = urlsplit(self.url), {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        try:
            with closing(self._connection(timeout)) as connection:
                payload = None if body is None else json.dumps(body)
                connection.request("POST" if payload else "GET", parts.path + path, payload, headers)
                reply = connection.getresponse()
                return reply.status, reply.read().decode(errors="replace")
        except (OSError, ValueError, http.client.HTTPException) as error:
            return 0, self.hide_key(str(error))

    def counters(self, timeout: float = 30) -> dict[str, int]:
        status, text = self.request("/metrics", timeout=timeout)
        return parse_counters(text) if status == 200 else {}

    def version(self) -> str | None:
        status, text = self.request("/version", timeout=30)
        found = re.search(r'"version":\s*"([\w.+-]+)"', text)
        return found[1] if status == 200 and found else None

    def hide_key(self, text: str) -> str:
        return text.replace(self.key, "***") if self.key else text

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        parts = urlsplit(self.url)
        if parts.scheme == "https":
            context = ssl.create_default_context(cafile=self.ca_bundle)
            return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=context)
        return http.client.HTTPConnection(parts.netloc, timeout=timeout)


def parse_counters(text: str) -> dict[str, int]:
    """Sums each counter over engines. A request counts as finished only if it ran to its end."""
    totals: dict[str, int] = {}
    for name, labels, value in _SAMPLE.findall(text):
        if name in COUNTERS and not re.search(r'finished_reason="(abort|error)"', labels):
            totals[COUNTERS[name]] = totals.get(COUNTERS[name], 0) + round(float(value))
    return totals
