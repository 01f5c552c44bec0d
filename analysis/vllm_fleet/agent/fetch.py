"""Downloads a file, resuming where an earlier try stopped."""

import http.client
import os
import shutil
import urllib.error
import urllib.request
from pathlib import Path

from vllm_fleet.errors import FleetError
from vllm_fleet.hashing import file_sha256

_HUB = "https://huggingface.co"
_TRIES = 3


def fetch(url: str, target: Path, sha256: str | None) -> None:
    if url.startswith(f"{_HUB}/"):
        url = os.environ.get("HF_ENDPOINT", _HUB).rstrip("/") + url.removeprefix(_HUB)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    for tries_left in reversed(range(_TRIES)):
        try:
            _continue(url, partial)
            break
        except (OSError, http.client.HTTPException) as error:
            if not tries_left:
                raise FleetError(
                    f"the download failed ({error}). Check the URL and fleet_download_env, or give a file's path."
                ) from None
    if sha256 and (actual := file_sha256(partial)) != sha256:
        partial.unlink()
        raise FleetError(f"the download has the checksum {actual}, not {sha256}. Check the URL and the checksum.")
    partial.replace(target)


def _continue(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        reply = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as error:
        if error.code == http.client.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
        raise
    with reply, partial.open("ab" if reply.status == http.client.PARTIAL_CONTENT else "wb") as file:
        shutil.copyfileobj(reply, file)
        if reply.length:
            raise http.client.HTTPException(f"the connection closed {reply.length} bytes early")
