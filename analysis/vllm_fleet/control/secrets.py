"""The token and the download settings. They reach hosts in one private file, and never enter a plan."""

import os
import re
from typing import Any
from urllib.parse import unquote

from vllm_fleet.study.schema import Study
from vllm_fleet.study.settings import SECRET_NAME


def secrets_of(study: Study) -> dict[str, Any]:
    token = (study.hf_token.get_secret_value() if study.hf_token else os.environ.get("HF_TOKEN", "")).strip()
    hidden = [token]
    for name, value in study.download_env.items():
        if SECRET_NAME.search(name):
            hidden.append(value)
        for credentials in re.findall(r"://(?:[^/@:]*:)?([^/@]+)@", value):
            hidden += [credentials, unquote(credentials)]
    return {"hf_token": token or None, "download_env": study.download_env, "hidden": sorted(set(filter(None, hidden)))}
