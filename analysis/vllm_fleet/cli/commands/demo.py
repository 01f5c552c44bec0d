"""vllm-fleet demo."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Option("--dir", help="The one folder that it writes to.")] = Path("demo"),
) -> None:
    """Benchmark a small model on real vLLM on this machine, without systemd or root."""
    from vllm_fleet.cli.ansible.inventory_and_login import Target
    from vllm_fleet.cli.ansible.playbook import run_playbook
    from vllm_fleet.cli.this_machine import write_demo_inventory

    run_playbook("playbooks/site.yml", Target([str(path) for path in write_demo_inventory(folder.absolute())])).exit()
