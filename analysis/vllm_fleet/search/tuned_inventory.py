"""Stores what tuning found, and writes the winners as an inventory."""

from collections.abc import Mapping
from pathlib import Path

from vllm_fleet.common.files import write_atomically, write_json
from vllm_fleet.results.find_files import TUNED_FILE
from vllm_fleet.results.load import load_results
from vllm_fleet.results.native.tuning import Tuning
from vllm_fleet.search.inventory_text import inventory_text
from vllm_fleet.study.settings import Settings

_HEADER = "# Written by vllm-fleet tune. Name it after your inventory: -i inventory/hosts.yml -i tuned.yml\n"


def store_tuning(host_folder: Path, tuning: Tuning) -> None:
    write_json(host_folder / f"tuning-{tuning.model}.json", tuning.model_dump())


def write_tuned_inventory(study_folder: Path, earlier: Mapping[str, Mapping[str, Settings]]) -> Path | None:
    """Write `tuned.yml` from every tuning in the folder, and return its path, or None if all failed.

    So tunings of one host or model at a time add up. `earlier` is each host's fleet_tuned.
    """
    by_host: dict[str, dict[str, object]] = {}
    for tuning in load_results([study_folder]).tunings:
        if tuning.verdict != "failed":
            kept: dict[str, object] = {
                model: settings.concealed().model_dump(exclude_unset=True)
                for model, settings in earlier.get(tuning.host, {}).items()
            }
            by_host.setdefault(tuning.host, kept)[tuning.model] = tuning.settings
    if not by_host:
        return None
    hosts = {host: {"fleet_tuned": models} for host, models in by_host.items()}
    write_atomically(study_folder / TUNED_FILE, (_HEADER + inventory_text({"hosts": hosts})).encode())
    return study_folder / TUNED_FILE
