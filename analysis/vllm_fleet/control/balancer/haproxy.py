"""The HAProxy configuration for the served hosts, with the routing that their count assumed."""

import re
from collections.abc import Sequence

from vllm_fleet.common.group_by import group_by
from vllm_fleet.contract.replay import CONVERSATION_HEADER
from vllm_fleet.control.balancer.served_hosts import Backend

PORT_OFFSET = 80  # So that the balancer can run on a host that serves, too.
_HEAD = """\
# Written by `vllm-fleet serve`, which replaces it.
defaults
    mode http
    timeout connect 5s
    timeout client 10m
    timeout server 10m
    option http-server-close
    option redispatch
"""


def haproxy_config(backends: Sequence[Backend]) -> str:
    lines = [_HEAD]
    taken: set[int] = set()
    for number, (model, own) in enumerate(group_by(backends, lambda each: each["model"]).items(), 1):
        port = min(each["port"] for each in own) + PORT_OFFSET
        while port in taken:  # Two models that different hosts serve on one port.
            port += 1
        taken.add(port)
        lines.append(f"listen {number}-{_as_name(model)}")
        if all(each["is_public"] for each in own):
            lines.append(f"    bind :{port}")
        else:
            lines.append(
                "    # A server listens only on its own host. To reach it from here, set fleet_listen and a key."
            )
            lines.append(f"    bind 127.0.0.1:{port}")
        lines.append("    balance leastconn")
        if any(each["routing"] == "conversations" for each in own):
            lines.append(f"    # The count assumes that clients name each conversation in {CONVERSATION_HEADER}.")
            lines.append("    stick-table type binary len 20 size 1m expire 1h")
            lines.append(f"    stick on req.fhdr({CONVERSATION_HEADER}),sha1")
        lines.append("    option httpchk GET /health")
        lines.append("    default-server check inter 1s fall 2 rise 2")
        for place, each in enumerate(own, 1):
            lines.append(f"    server {place}-{_as_name(each['host'])} {_as_name(each['address'], also='[]')}")
        lines.append("")
    return "\n".join(lines)


def _as_name(text: str, also: str = "") -> str:
    return re.sub(rf"[^A-Za-z0-9_.:{re.escape(also)}-]", "_", text)
