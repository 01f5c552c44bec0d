"""Talks to a server over HTTP."""

from __future__ import annotations

import http.client
import json
import re
import socket
import ssl
from contextlib import closing
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from vllm_fleet.common.secrets import hide
from vllm_fleet.contract.run_evidence import Counters
from vllm_fleet.gate import DRAINING
from vllm_fleet.upstream.counters import COPY_HEADER, parse_counters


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

    def is_up(self) -> bool:
        """Whether it is healthy, or fails its health check only because it is being drained."""
        status, text = self.request("/health", timeout=2)
        return status == 200 or text == DRAINING

    def request(
        self, path: str, body: object = None, *, timeout: float, copy: int | None = None, most_bytes: int | None = None
    ) -> tuple[int, str]:
        """The status and text of the reply; status 0 if there was none. No proxy or redirect gets the key.

        After `most_bytes` it hangs up, which ends the request.
        """
        parts = urlsplit(self.url)
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        if copy is not None:
            headers[COPY_HEADER] = str(copy)
        try:
            with closing(self._connection(timeout)) as connection:
                payload = None if body is None else json.dumps(body)
                connection.request("POST" if payload else "GET", parts.path + path, payload, headers)
                with connection.getresponse() as reply:
                    return reply.status, reply.read(most_bytes).decode(errors="replace")
        except (OSError, ValueError, http.client.HTTPException) as error:
            return 0, hide(str(error), [self.key or ""])

    def counters(self, timeout: float = 30) -> Counters:
        status, text = self.request("/metrics", timeout=timeout)
        return parse_counters(text) if status == 200 else {}

    def version(self) -> str | None:
        status, text = self.request("/version", timeout=30)
        found = re.search(r'"version":\s*"([\w.+-]+)"', text)
        return found[1] if status == 200 and found else None

    def max_model_len(self, model: str) -> int | None:
        _, text = self.request("/v1/models", timeout=30)
        try:
            return next(int(each["max_model_len"]) for each in json.loads(text)["data"] if each["id"] == model)
        except (ValueError, LookupError, TypeError, StopIteration):
            return None

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        parts = urlsplit(self.url)
        if parts.scheme == "https":
            context = ssl.create_default_context(cafile=self.ca_bundle)
            return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=context)
        return http.client.HTTPConnection(parts.netloc, timeout=timeout)
