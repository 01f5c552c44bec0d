"""vllm-fleet status."""

import json

from vllm_fleet.cli import options
from vllm_fleet.contract.progress import AgentStatus, StudyProgress

_INTERNAL = AgentStatus.__required_keys__ - StudyProgress.__required_keys__


def command(
    inventory: options.Inventory = None,
    limit: options.Limit = None,
    extra_vars: options.ExtraVars = None,
    as_json: options.Json = False,
) -> None:
    """Show each host's progress and time left."""
    from vllm_fleet.cli.playbook import Target, run_playbook
    from vllm_fleet.contract.steps import SHOW_STATUS
    from vllm_fleet.control.messages import describe_progress

    outcome = run_playbook("playbooks/status.yml", Target(inventory, limit, extra_vars))
    documents = []
    lines = []
    for host, answer in outcome.of(SHOW_STATUS).items():
        progress = answer["progress"]
        shown = {key: value for key, value in progress.items() if key not in _INTERNAL}
        documents.append({"host": host, "study": answer["study"], **shown})
        lines.append(f"{host}: {answer['study']}: {describe_progress(progress)}")
        if progress["state"] != "not started":
            lines += [f"  {problem}" for problem in progress["problems"]]
        if progress["state"] == "unreachable":
            outcome.failures[host] = "unreachable"
    print(json.dumps(documents, indent=2) if as_json else "\n".join(lines))
    outcome.exit()
