"""vllm-fleet status."""

import json

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options
from vllm_fleet.contract.progress import AgentStatus, StudyProgress

_INTERNAL = AgentStatus.__required_keys__ - StudyProgress.__required_keys__


@takes_ansible_options
def command(target: Target, as_json: options.Json = False) -> None:
    """Show each host's progress, and what it serves. Exits 1 if something should be serving and is not."""
    from vllm_fleet.cli.ansible.playbook import run_playbook
    from vllm_fleet.contract.action_results import READ_STATUS
    from vllm_fleet.control.progress_text import describe_progress, describe_server, only_serves

    outcome = run_playbook("playbooks/status.yml", target)
    documents = []
    lines = []
    for host, answer in outcome.of(READ_STATUS).items():
        progress = answer["progress"]
        shown = {key: value for key, value in progress.items() if key not in _INTERNAL}
        documents.append({"host": host, "study": answer["study"], **shown, "serving": answer["serving"]})
        lines.append(f"{host}:" if only_serves(answer) else f"{host}: {answer['study']}: {describe_progress(progress)}")
        if progress["state"] != "not started" and progress["state"] != "unreachable":  # The latter is a failure.
            lines += [f"  {problem}" for problem in progress["problems"]]
        lines += [f"  {describe_server(server)}" for server in answer["serving"]]
    print(json.dumps(documents, indent=2) if as_json else "\n".join(lines))
    outcome.exit()
