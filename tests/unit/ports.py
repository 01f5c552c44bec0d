"""Ports for the servers that tests start."""

import socket
from collections import deque

# Below those that the kernel gives to outgoing connections, one of which could take a port before its server does.
# They are ten apart, so that the spare ports of a study, 71 to 79 above its own, are no other test's.
_PORTS = range(12_000, 16_000, 10)
_MOST_HELD = 16
_held = deque()


def reserved_port():
    """A free port that no other test gets, in any process, until this one has reserved many more."""
    if len(_held) == _MOST_HELD:
        _held.popleft().close()
    for port in _PORTS:
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0vllm-fleet-test-port-{port}")  # The kernel frees such a name when its process ends.
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            _held.append(reservation)
            return port
    raise AssertionError("no port is free")
