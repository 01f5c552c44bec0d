"""Talks to a server on loopback."""

import http.client
import json
import re
import socket
from typing import Any

COUNTERS = {
    "vllm:prefix_cache_hits_total": "prefix_cache_hits",
    "vllm:prefix_cache_queries_total": "prefix_cache_queries",
    "vllm:num_preemptions_total": "preemptions",
    "vllm:prompt_tokens_total": "prompt_tokens",
    "vllm:generation_tokens_total": "generated_tokens",
    "vllm:request_success_total": "requests_finished",
}
_SAMPLE = re.compile(r"^(vllm:\w+)(\{.*\})? (\S+)$", re.MULTILINE)


def port_is_open(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def request(port: int, path: str, body: Any = None, *, timeout: float) -> tuple[int, str]:
    """The status and text of the reply; status 0 if there was none."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    try:
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)
    finally:
        connection.close()


def parse_counters(text: str) -> dict[str, int]:
    """Sums each counter over engines. A request counts as finished only if it ran to its end."""
    totals: dict[str, int] = {}
    for name, labels, value in _SAMPLE.findall(text):
        if name in COUNTERS and not re.search(r'finished_reason="(abort|error)"', labels):
            totals[COUNTERS[name]] = totals.get(COUNTERS[name], 0) + round(float(value))
    return totals


def counters(port: int, timeout: float = 30) -> dict[str, int]:
    status, text = request(port, "/metrics", timeout=timeout)
    return parse_counters(text) if status == 200 else {}
