"""Reads a host and makes the plan for it: for a study, or for servers that stay running."""

from vllm_fleet.contract.action_results import Purpose
from vllm_fleet.contract.facts import HostFacts, Installed
from vllm_fleet.contract.plan import ServingAssessment, StudyAssessment
from vllm_fleet.contract.progress import StudySummary, planned_run
from vllm_fleet.control.preflight.facts_from_lscpu_file import NOTHING_INSTALLED, assumed_paths, saved_facts
from vllm_fleet.control.preflight.read_host import read_host
from vllm_fleet.control.preflight.request_logs import keep_traffic, prepare_logs
from vllm_fleet.control.provision.shared_checkpoints import require_same_bytes
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.serve.current_servers import CurrentSet
from vllm_fleet.control.study.study_file import update_summary
from vllm_fleet.plan.for_serving import assess_serving
from vllm_fleet.plan.for_study import assess_study, study_ports
from vllm_fleet.plan.freed_memory import after_stopping
from vllm_fleet.study.servers import expand_servers, served_ports

_UNFINISHED = "The controller has not seen this host finish. Run the same command again."


def read_and_assess(remote: Remote, purpose: Purpose, has_asked: bool = False) -> StudyAssessment | ServingAssessment:
    """Reads the host and plans for it. A build's answer that may not last counts only if it `has_asked` just now."""
    study = remote.study
    ports = list(served_ports(study).values()) if purpose == "serve" else study_ports(study)
    facts, installed = read_host(remote, ports)
    require_same_bytes(remote, facts, may_write=purpose != "plan" and not remote.check_mode)
    if not has_asked:
        installed["answers"] = {key: answer for key, answer in installed["answers"].items() if answer["is_lasting"]}
    return assess(remote, purpose, facts, installed)


def assess(
    remote: Remote, purpose: Purpose, facts: HostFacts, installed: Installed
) -> StudyAssessment | ServingAssessment:
    prepare_logs(remote)
    if purpose == "serve":
        return _assess_serving(remote, facts, installed)
    if remote.study.pause_serving and installed["serving_ports"]:
        facts = after_stopping(facts, CurrentSet(remote).servers)  # As the study will find them.
    if purpose == "plan":
        # Late, because no other task needs the readers of results.
        from vllm_fleet.control.preflight.time_and_cost import assess_with_budget

        paths = assumed_paths(remote.study) if remote.study.lscpu else remote.paths
        return assess_with_budget(remote.name, remote.study, facts, installed, paths)
    assessment = assess_study(remote.name, remote.study, facts, installed, remote.paths)
    if purpose == "bench":
        update_summary(remote, _summary_of(assessment))
        keep_traffic(remote, assessment["logs"])
    return assessment


def assess_without_login(remote: Remote) -> StudyAssessment | ServingAssessment:
    assessment = assess(remote, "plan", saved_facts(remote.study), NOTHING_INSTALLED)
    assessment["warnings"].append(
        f"This plan is made from {remote.study.lscpu}, with no login. It assumes Ubuntu 24.04 and disk enough."
    )
    return assessment


def _assess_serving(remote: Remote, facts: HostFacts, installed: Installed) -> ServingAssessment:
    current = CurrentSet(remote)
    assessment = assess_serving(remote.name, remote.study, facts, installed, remote.paths, current.servers)
    if assessment["plan"] and not assessment["problems"]:
        assessment["problems"] = current.refusals(assessment["plan"])
        _heed_quality(remote, facts, assessment)
    return assessment


def _heed_quality(remote: Remote, facts: HostFacts, assessment: ServingAssessment) -> None:
    # Late, because no other task needs the readers of results.
    from vllm_fleet.control.preflight.quality_gate import QualityGate

    assert assessment["plan"]
    gate = QualityGate(remote.name, remote.study, facts)
    for server in expand_servers(remote.study):
        if server.name in assessment["plan"]["servers"]:
            ruling = gate.rule_on(server)
            if ruling.refusal:
                assessment["problems"].append(ruling.refusal)
            elif ruling.warning:
                assessment["warnings"].append(ruling.warning)


def _summary_of(assessment: StudyAssessment) -> StudySummary:
    summary: StudySummary = {
        "host": assessment["host"],
        "skipped": assessment["skipped"],
        "problems": assessment["problems"],
    }
    plan = assessment["plan"]
    if plan and plan["servers"] and not assessment["problems"]:
        summary["planned"] = [planned_run(plan, plan["points"][index], repeat, None) for index, repeat in plan["order"]]
        summary["workloads"] = list(dict.fromkeys(point["workload"]["name"] for point in plan["points"]))
        summary["problems"] = [_UNFINISHED]
    return summary
