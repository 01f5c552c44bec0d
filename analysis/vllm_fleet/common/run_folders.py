"""The folders of runs, on a host and on the controller. Each appears whole, and never changes."""

import os
import re
import shutil
from pathlib import Path

from vllm_fleet.common.files import PRIVATE_FILE, PRIVATE_FOLDER, close_to_others, sync_folder, write_synced

RECORD_FILE = "record.json"
RESULT_FILE = "result.json"
CHECKSUMS_FILE = "checksums.json"  # Of the run's other files, as the agent wrote them.
SERVING_FOLDER = "_serving"  # Beside the studies, none of which can have this name.
TRAFFIC_NAME = re.compile(r"traffic-[0-9a-f]+\.npz")  # In a study's folder.
SUMMARY_FILE = "study.json"  # Beside the folder of runs, on the controller.
# The builds' names in an upgrade check's study, the same on every host whatever version it has now.
BASELINE = "current"
CANDIDATE = "candidate"
_LONGEST_STUDY_NAME = 63
_LONGEST_BEFORE_A_SUFFIX = 54


def search_study_name(study: str, suffix: str) -> str:
    """The name of the study in which a search keeps its runs."""
    return f"{study[: min(_LONGEST_BEFORE_A_SUFFIX, _LONGEST_STUDY_NAME - 1 - len(suffix))]}-{suffix}"


def is_search_of(name: str, study: str) -> bool:
    """Whether `decide`, `tune`, `capacity` or `check-upgrade` gives this name to a search of that study."""
    suffixes = re.findall(r"-(?=(decide|tune|capacity|to-.+)$)", name)
    return name != study and any(search_study_name(study, suffix) == name for suffix in suffixes)


def write_run(runs: Path, run_id: str, files: dict[str, bytes]) -> None:
    temporary = runs / f".{run_id}.{os.getpid()}"
    temporary.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    try:
        for name, content in files.items():
            (temporary / name).touch(PRIVATE_FILE)
            write_synced(temporary / name, content)
        sync_folder(temporary)
        temporary.rename(runs / run_id)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    sync_folder(runs)


def run_folders(runs: Path) -> list[Path]:
    """Without those that are still being written."""
    return sorted(folder for folder in runs.glob("*") if folder.is_dir() and not folder.name.startswith("."))


def close_results(study_folder: Path) -> None:
    """Close each host's folder on the controller to other users, as earlier releases did not. Reports stay open."""
    for summary in study_folder.glob(f"*/{SUMMARY_FILE}"):
        close_to_others(summary.parent)
