"""vllm-fleet cancel."""

from vllm_fleet.cli import options


def command(
    inventory: options.Inventory = None, limit: options.Limit = None, extra_vars: options.ExtraVars = None
) -> None:
    """Stop the study on each host. Finished runs are kept."""
    from vllm_fleet.cli.playbook import Target, run_playbook
    from vllm_fleet.contract.steps import CANCEL_STUDY

    outcome = run_playbook("playbooks/cancel.yml", Target(inventory, limit, extra_vars))
    for host, answer in outcome.of(CANCEL_STUDY).items():
        print(f"{host}: {'cancelled' if answer['changed'] else 'no study was running'}")
    outcome.exit()
