"""Decides, before any host is changed, what each can do, and lists the problems of all."""

from ansible.errors import AnsibleError

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.steps import PREFLIGHT, Preflight, PreflightState, Problems
from vllm_fleet.control.host_reading import read_facts, read_installed
from vllm_fleet.control.messages import WARNING_PREFIX, skipped_lines, unreachable
from vllm_fleet.control.purposes import PURPOSES
from vllm_fleet.control.remote import Refusal, Remote


def preflight(remote: Remote, purpose: str) -> Preflight:
    aim = PURPOSES[purpose]
    try:
        if aim.is_under_way(remote):
            return {"state": "running", "problems": [], "assessment": None}
        facts = read_facts(remote, aim.ports(remote.study))
        assessment = aim.assess(remote, facts, read_installed(remote, facts))
    except (FleetError, AnsibleError) as error:
        problem = str(error) if isinstance(error, FleetError) else unreachable(error)
        aim.note(remote, {"problems": [problem]})
        return {"state": "refused", "problems": [problem], "assessment": None}
    state: PreflightState = "ready"
    if assessment["problems"] or assessment["plan"] is None:
        state = "refused"
    elif not assessment["plan"]["servers"]:
        state = "idle"
    problems = assessment["problems"] + skipped_lines(assessment["skipped"])
    return {"state": state, "problems": problems, "assessment": assessment}


def list_problems(remote: Remote, purpose: str) -> Problems:
    outcomes = {host: remote.answer_of(PREFLIGHT, host) for host in remote.play_hosts}
    for host, outcome in outcomes.items():
        for warning in outcome["assessment"]["warnings"] if outcome["assessment"] else []:
            remote.say(f"{WARNING_PREFIX}{host}: {warning}")
    problems = [f"{host}: {problem}" for host, outcome in outcomes.items() for problem in outcome["problems"]]
    if problems and PURPOSES[purpose].all_or_nothing:
        raise Refusal("\n  ".join(["Nothing was changed, because of these problems:", *problems]))
    if problems:
        remote.say("\n  ".join(["Preflight found these problems. Whatever can run goes on without them.", *problems]))
    elif all(outcome["state"] == "idle" for outcome in outcomes.values()):
        raise FleetError("fleet_only_models and fleet_only_precisions leave nothing to run. Check their spelling.")
    return {"problems": problems}
