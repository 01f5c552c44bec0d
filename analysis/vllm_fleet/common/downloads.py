"""Downloads files, resuming where an earlier try stopped. huggingface_hub, pip and uv would each start again."""

import http.client
import os
import shutil
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import file_sha256

HUB = "https://huggingface.co"
_TRIES_WITHOUT_PROGRESS = 3


def fetch(url: str, target: Path, sha256: str | None, authorization: Mapping[str, str] | None = None) -> None:
    """`authorization` maps a URL to the header that its server, and no other, gets."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    opener = urllib.request.build_opener(_Authorise(authorization or {}))
    failures = 0
    furthest = _size(partial)
    while True:
        try:
            _continue(opener, at_mirror(url), partial)
            break
        except (OSError, ValueError, http.client.HTTPException) as error:
            if _size(partial) > furthest:
                furthest = _size(partial)
                failures = 0
            else:
                failures += 1
            if failures == _TRIES_WITHOUT_PROGRESS:
                raise FleetError(
                    f"the download of {target.name} failed ({error}). Check the URL, fleet_proxy and fleet_ca_bundle."
                ) from None
    if sha256 and (actual := file_sha256(partial)) != sha256:
        partial.unlink()
        raise FleetError(f"{target.name} has the checksum {actual}, not {sha256}. Check the URL and the checksum.")
    partial.replace(target)


class _Authorise(urllib.request.BaseHandler):
    def __init__(self, headers: Mapping[str, str]) -> None:
        self.headers = {urlsplit(url)[:2]: header for url, header in headers.items()}

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if header := self.headers.get(urlsplit(request.full_url)[:2]):
            request.add_unredirected_header("Authorization", header)
        return request

    https_request = http_request


def at_mirror(url: str) -> str:
    """A URL on the model hub, moved to the mirror that HF_ENDPOINT names."""
    if url.startswith(f"{HUB}/"):
        return (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/") + url.removeprefix(HUB)
    return url


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _continue(opener: urllib.request.OpenerDirector, url: str, partial: Path) -> None:
    have = _size(partial)
    try:
        reply = opener.open(urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {}), None, 300)
    except urllib.error.HTTPError as error:
        if error.code == http.client.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
        raise
    with reply, partial.open("ab" if reply.status == http.client.PARTIAL_CONTENT else "wb") as file:
        shutil.copyfileobj(reply, file)
        if reply.length:
            raise http.client.HTTPException(f"the connection closed {reply.length} bytes early")
