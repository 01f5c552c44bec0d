"""vllm-fleet collect."""

from vllm_fleet.cli import options


def command(
    inventory: options.Inventory = None, limit: options.Limit = None, extra_vars: options.ExtraVars = None
) -> None:
    """Fetch the runs that have finished so far, and rebuild the report."""
    from vllm_fleet.cli.playbook import Target, run_playbook

    run_playbook("playbooks/collect.yml", Target(inventory, limit, extra_vars)).exit()
