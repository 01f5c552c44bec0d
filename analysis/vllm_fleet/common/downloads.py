"""Downloads files, resuming where an earlier try stopped. huggingface_hub, pip and uv would each start again."""

from __future__ import annotations

import os
import socket
import ssl
import time
from collections.abc import Mapping
from email.message import Message
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from vllm_fleet.common import web
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import file_sha256

HUB = "https://huggingface.co"
_SILENCE_SECONDS = 300


def fetch(
    url: str, target: Path, sha256: str | None, authorization: Mapping[str, str] | None = None, mode: int = 0o666
) -> None:
    """`authorization` maps a URL to the header that its server, and no other, gets."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        transfer = _Transfer(at_mirror(url), target, bool(sha256), authorization or {}, mode)
        transfer.complete()
    except (OSError, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.TOO_MANY_REQUESTS:
            raise FleetError(
                f"the download of {target.name} failed, because its server limits the rate of requests (HTTP 429). "
                "Run it again later, and it resumes. The model hub allows more with a token."
            ) from None
        remedy = "Check the URL, fleet_proxy and fleet_ca_bundle."
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            remedy = (
                "If your network has a CA of its own, name the file of trusted CAs on the machine that downloads, "
                "as in `-e fleet_ca_bundle=/etc/ssl/certs/ca-certificates.crt`."
            )
        raise FleetError(f"the download of {target.name} failed ({web.cause_of(error)}). {remedy}") from None
    transfer.version.unlink(missing_ok=True)
    if sha256 and (actual := file_sha256(transfer.partial)) != sha256:
        transfer.partial.unlink()
        raise FleetError(f"{target.name} has the checksum {actual}, not {sha256}. Check the URL and the checksum.")
    transfer.partial.replace(target)


def hub_url() -> str:
    return (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")


def at_mirror(url: str) -> str:
    """A URL on the model hub, moved to the mirror that HF_ENDPOINT names."""
    if url.startswith(f"{HUB}/"):
        return hub_url() + url.removeprefix(HUB)
    return url


class _Transfer:
    def __init__(self, url: str, target: Path, is_checked: bool, authorization: Mapping[str, str], mode: int) -> None:
        self._url = url
        self._mode = mode
        self._is_checked = is_checked
        self._header = {urlsplit(each)[:2]: header for each, header in authorization.items()}.get(urlsplit(url)[:2])
        self.partial = target.with_name(f".{target.name}.partial")
        self.version = target.with_name(f".{target.name}.version")  # The server's name for what `partial` begins.

    def complete(self) -> None:
        failures = 0
        furthest = self._size()
        while True:
            try:
                return self._continue()
            except HTTPError as error:
                if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE or not self._size():
                    raise
                self.partial.unlink()  # The server has less of it than we do.
            except (web.CutShort, URLError, socket.timeout):
                failures = 0 if self._size() > furthest else failures + 1
                furthest = max(furthest, self._size())
                if failures == web.TRIES_WITHOUT_PROGRESS:
                    raise
                time.sleep(failures)

    def _size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _continue(self) -> None:
        headers = {}
        version = self.version.read_text() if self.version.exists() else ""
        # With neither a version nor a checksum, nothing would show that two different files were spliced.
        if self._size() and (version or self._is_checked):
            headers["Range"] = f"bytes={self._size()}-"
            if version:
                headers["If-Range"] = version
        with web.open_url(self._url, self._header, headers, _SILENCE_SECONDS) as reply:
            if reply.status != HTTPStatus.PARTIAL_CONTENT:
                self.partial.touch(self._mode)
                self.partial.write_bytes(b"")
                self.version.touch(self._mode)
                self.version.write_text(_version_of(reply.headers))
            with self.partial.open("ab") as file:
                file.writelines(web.chunks_of(reply))


def _version_of(headers: Message) -> str:
    tag = headers.get("ETag", "")
    return tag if tag.startswith('"') else headers.get("Last-Modified", "")  # A weak tag is no use for a range.
