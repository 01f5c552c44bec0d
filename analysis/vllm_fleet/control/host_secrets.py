"""Keys and download settings. They reach hosts in one private file, and never enter a plan."""

import os
import re
from typing import Any
from urllib.parse import unquote

from vllm_fleet.study.schema import Study
from vllm_fleet.study.settings import SECRET_NAME


def secrets_of(study: Study) -> dict[str, Any]:
    token = (study.hf_token.get_secret_value() if study.hf_token else os.environ.get("HF_TOKEN", "")).strip()
    env, hidden = _download_env(study), [token]
    for name, value in env.items():
        if SECRET_NAME.search(name):
            hidden.append(value)
        for credentials in re.findall(r"://(?:[^/@:]*:)?([^/@]+)@", value):
            hidden += [credentials, unquote(credentials)]
    return {"hf_token": token or None, "download_env": env, "hidden": sorted(set(filter(None, hidden)))}


def secrets_for_host(study: Study, serving: bool = False) -> dict[str, Any]:
    """Only what the host will use: in a closed network it downloads nothing."""
    secrets = secrets_of(study)
    if study.closed_network:
        secrets |= {"hf_token": None, "download_env": {}, "hidden": []}
    return secrets | {"api_key": study.key if serving or study.url else None}


def _download_env(study: Study) -> dict[str, str]:
    """Each setting under every name by which Python, pip, uv and container engines know it."""
    settings = {
        ("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"): study.proxy,
        ("NO_PROXY", "no_proxy"): ",".join(study.no_proxy),
        ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"): study.ca_bundle,
        ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"): study.index_url,
        ("HF_ENDPOINT",): study.hub_url,
    }
    return {name: value for names, value in settings.items() if value for name in names} | study.download_env
