"""vllm-fleet init."""

from pathlib import Path
from typing import Annotated

import typer

from vllm_fleet.common.collection_files import resource
from vllm_fleet.common.errors import FleetError

_STUDY = {"inventory/hosts.yml": "hosts.yml.example", "inventory/group_vars/vllm_hosts.yml": "study.yml.example"}
# A repository may have these already, and then it keeps its own. By each, what to do about that.
_WAY_IN = {
    "site.yml": "Add `- ansible.builtin.import_playbook: vllm_fleet.cpu.site` to it, or run that playbook by its name.",
    "ansible.cfg": "If it names another inventory, add `-i inventory/hosts.yml` to your commands.",
}


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write them.")] = Path(),
) -> None:
    """Write a commented inventory and study to start from, with a site.yml and an ansible.cfg."""
    if present := [str(folder / name) for name in _STUDY if (folder / name).exists()]:
        raise FleetError(f"{present[0]}: exists already, so nothing was written. Give another folder.")
    for name, template in _STUDY.items():
        _write(folder / name, template)
    for name, advice in _WAY_IN.items():
        if (folder / name).exists():
            print(f"Kept your {folder / name}. {advice}")
        else:
            _write(folder / name, f"{name}.example")
    print(f"Add your hosts, then run `vllm-fleet decide` or `vllm-fleet plan` in {folder.absolute()}.")


def _write(path: Path, template: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((resource("templates/init") / template).read_bytes())
    except OSError as error:
        raise FleetError(f"{error.filename}: cannot be written ({error.strerror}). Give another folder.") from None
    print(f"Wrote {path}")
