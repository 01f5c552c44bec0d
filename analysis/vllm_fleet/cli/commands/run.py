"""vllm-fleet run."""

from vllm_fleet.cli import options


def command(
    inventory: options.Inventory = None,
    limit: options.Limit = None,
    extra_vars: options.ExtraVars = None,
    model: options.Models = None,
    precision: options.Precisions = None,
) -> None:
    """Provision, bench, collect and report. Run it again to reattach or resume."""
    from vllm_fleet.cli.playbook import Target, run_playbook

    target = Target(inventory, limit, extra_vars).setting(only_models=model, only_precisions=precision)
    run_playbook("site.yml", target).exit()
