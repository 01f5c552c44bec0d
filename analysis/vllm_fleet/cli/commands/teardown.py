"""vllm-fleet teardown."""

from typing import Annotated

import typer

from vllm_fleet.cli import options


def command(
    inventory: options.Inventory = None,
    limit: options.Limit = None,
    extra_vars: options.ExtraVars = None,
    remove_results: Annotated[bool, typer.Option("--remove-results", help="Delete the hosts' results too.")] = False,
    remove_models: Annotated[bool, typer.Option("--remove-models", help="Delete downloaded models too.")] = False,
) -> None:
    """Remove what vllm-fleet put on the hosts, except results and models."""
    from vllm_fleet.cli.playbook import Target, run_playbook

    target = Target(inventory, limit, extra_vars).setting(remove_results=remove_results, remove_models=remove_models)
    run_playbook("playbooks/teardown.yml", target).exit()
