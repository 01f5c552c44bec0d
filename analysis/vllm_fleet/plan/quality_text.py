"""The fixed text that each server scores, and the questions that it answers."""

from pathlib import Path
from typing import Any

import yaml

from vllm_fleet.common.hashing import digest


def quality_point(server: str) -> dict[str, Any]:
    text = yaml.safe_load(Path(__file__).with_name("quality.yml").read_text(encoding="utf-8"))
    return {
        "server": server,
        "unit": server,
        "workload": {"name": "quality", "kind": "quality", "subset_sha256": digest(text)},
        "load": {"shape": "concurrency", "value": 1, "prompts": len(text["passages"]) + len(text["questions"])},
        "subset": None,
        "argv": None,
        "text": text,
    }
