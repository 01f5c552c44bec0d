"""Reads the texts that come with the package: those of the quality checks, and those to calibrate on."""

from functools import cache
from pathlib import Path

import yaml

from vllm_fleet.contract.quality_check import CheckText


@cache
def our_texts(file_name: str) -> CheckText:
    texts: CheckText = yaml.safe_load(Path(__file__).with_name(file_name).read_text(encoding="utf-8"))
    return texts
