"""vllm-fleet run."""

import json

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options


@takes_ansible_options
def command(
    target: Target,
    model: options.Models = None,
    precision: options.Precisions = None,
    suite: options.Suite = None,
    pause_serving: options.PauseServing = False,
    redo: options.Redo = None,
    as_json: options.Json = False,
) -> None:
    """Provision, bench, collect and report. Run it again to reattach or resume."""
    from vllm_fleet.cli.ansible.playbook import run_playbook

    target = target.asked_by("run", options.words(suite=suite, pause_serving=pause_serving), model, precision)
    target = target.setting(
        only_models=model, only_precisions=precision, suite=suite, pause_serving=pause_serving, redo=redo
    )
    outcome = run_playbook("playbooks/site.yml", target)
    if as_json:
        print(json.dumps({"reports": outcome.reports, "failures": outcome.failures}, indent=2))
    outcome.exit(with_reports=not as_json)
