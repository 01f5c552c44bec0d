"""What each host serves, as the controller last saw it, so that a `serve` of some keeps the others in rotation."""

from collections.abc import Collection
from pathlib import Path
from typing import TypedDict

from vllm_fleet.common.files import read_json, write_json
from vllm_fleet.contract.replay import Routing
from vllm_fleet.control.remote import host_folder


class Backend(TypedDict):
    """One served server."""

    host: str
    server: str
    model: str  # The name in its replies and its metrics.
    address: str  # With the port.
    port: int
    is_public: bool  # It listens on the network, and has a key.
    slo: str | None  # The limits on the times that its requests have.
    routing: Routing
    highest_rate: float | None  # That one such host was counted to carry, in requests as vLLM's metrics count them.


def remember(folder: Path, host: str, backends: list[Backend]) -> None:
    path = _file_of(folder, host)
    if backends:
        write_json(path, backends)
    else:
        path.unlink(missing_ok=True)


def remembered(folder: Path, hosts: Collection[str]) -> list[Backend]:
    return [backend for host in hosts for backend in _read(_file_of(folder, host))]


def _file_of(folder: Path, host: str) -> Path:
    return host_folder(folder / "hosts", f"{host}.json")


def _read(path: Path) -> list[Backend]:
    backends: list[Backend] | None = read_json(path)
    return backends or []
