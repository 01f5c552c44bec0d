"""vllm-fleet init."""

from pathlib import Path
from typing import Annotated

import typer

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.resources import resource

_FILES = {"inventory/hosts.yml": "hosts.yml.example", "inventory/group_vars/all.yml": "study.yml.example"}


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write them.")] = Path(),
) -> None:
    """Write a commented inventory and study to start from."""
    if present := [str(folder / name) for name in _FILES if (folder / name).exists()]:
        raise FleetError(f"{present[0]}: exists already, so nothing was written. Give another folder.")
    try:
        for name, template in _FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes((resource("templates/init") / template).read_bytes())
            print(f"Wrote {folder / name}")
    except OSError as error:
        raise FleetError(f"{error.filename}: cannot be written ({error.strerror}). Give another folder.") from None
    print(f"Add your hosts, then run `vllm-fleet plan` in {folder.absolute()}.")
