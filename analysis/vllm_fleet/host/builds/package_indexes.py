"""Where packages come from: each site or its mirror, and the day on which vLLM was released."""

from __future__ import annotations

import json
import os
import re
from datetime import date, timedelta

from vllm_fleet.common import web

# The variables that name mirrors. They come with the other download settings, as a URL may hold a password.
GITHUB_MIRROR = "FLEET_GITHUB_URL"
TORCH_MIRROR = "FLEET_TORCH_INDEX_URL"
GITHUB = "https://github.com"


def at_github_mirror(text: str) -> str:
    """A URL, or a requirement that has one."""
    return text.replace(f"{GITHUB}/", (os.environ.get(GITHUB_MIRROR) or GITHUB).rstrip("/") + "/")


def torch_index() -> str:
    return os.environ.get(TORCH_MIRROR) or "https://download.pytorch.org/whl/cpu"


def package_index() -> str:
    return (os.environ.get("UV_DEFAULT_INDEX") or "https://pypi.org/simple").rstrip("/")


def cutoff_for(version: str, project: str = "vllm") -> str | None:
    """A moment a day or two after this release reached the package index. None if the index does not say."""
    url = f"{package_index()}/{project}/"
    of_release = re.compile(rf"{project}-{re.escape(version)}(-|\.tar)")
    try:
        files = json.loads(web.get(url, accept="application/vnd.pypi.simple.v1+json")[0])["files"]
        released = min(file["upload-time"] for file in files if of_release.match(file["filename"]))
        return f"{date.fromisoformat(released[:10]) + timedelta(days=2)}T00:00:00Z"
    except (OSError, ValueError, LookupError, TypeError):
        return None
