"""Plans again, once the builds have checked their servers' arguments or the host has counted the requests' tokens."""

from typing import cast

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import Preflight, Purpose, Replanned, Work
from vllm_fleet.contract.plan import Missing, ServingAssessment, SizedServing, SizedStudy, StudyAssessment
from vllm_fleet.control.events import Event
from vllm_fleet.control.ownership.manifest import units_of
from vllm_fleet.control.ownership.update_manifest import record_plan
from vllm_fleet.control.preflight.plan_host import read_and_assess
from vllm_fleet.control.progress_text import skipped_lines
from vllm_fleet.control.provision.drift import Drift, find_drift
from vllm_fleet.control.remote import Remote

_Assessment = StudyAssessment | ServingAssessment


def replan(remote: Remote, purpose: Purpose, stages: list[str], earlier: Preflight) -> Replanned:
    """Returns the new plan and what differs from it. Raises FleetError if nothing can run, or the claim is lost."""
    assessment = earlier["assessment"]
    before = earlier["work"]
    assert assessment and before
    is_claimed = not remote.check_mode
    problems = earlier["problems"]
    if is_claimed and _knows_more(before, stages):
        assessment, skipped = _reassess(remote, purpose, assessment, has_asked="builds" in stages)
        problems = problems + skipped
    plan = assessment["plan"]
    missing = assessment["missing"]
    assert plan and missing
    drift = find_drift(remote, plan, missing, is_claimed)
    if is_claimed and drift.unproved and {"agent", "units"} & set(stages):
        raise FleetError(f"The build {drift.unproved[0]} is not installed. Run it again, with the tag `builds` too.")
    work = work_for(plan, missing, drift)
    if not set(work["units"]) <= set(before["units"]):  # A server may fit now that its requests are counted.
        record_plan(remote, work)
    return {
        **earlier,
        "problems": list(dict.fromkeys(problems + drift.found["problems"])),
        "assessment": assessment,
        "work": work,
        "plan": drift.plan,
        "files": drift.files,
    }


def work_for(plan: SizedStudy | SizedServing, missing: Missing, drift: Drift) -> Work:
    return {
        "plan": plan,
        "missing": missing,
        "steps": drift.found["differences"],
        "units": units_of(drift.plan),
        "outside": drift.found["outside"],
    }


def _knows_more(work: Work, stages: list[str]) -> bool:
    """Whether the steps may have answered this plan's questions, or made or counted what it only guessed at."""
    if "models" in stages and "checkpoints" in work["steps"]:
        return True
    if "builds" in stages and "questions" in work["steps"]:
        return True
    subsets = cast(SizedStudy, work["plan"]).get("subsets", [])
    return "subsets" in stages and any("requests" in subset and not subset["sizing"] for subset in subsets)


def _reassess(remote: Remote, purpose: Purpose, before: _Assessment, has_asked: bool) -> tuple[_Assessment, list[str]]:
    """Returns the new assessment, and why further servers are skipped. It says only what is new."""
    assessment = read_and_assess(remote, purpose, has_asked)
    for warning in assessment["warnings"]:
        if warning not in before["warnings"]:
            remote.warn(warning)
    skipped = skipped_lines([each for each in assessment["skipped"] if each not in before["skipped"]])
    plan = assessment["plan"]
    if assessment["problems"] or not (plan and plan["servers"]):
        raise FleetError(" ".join(assessment["problems"] + skipped))
    for line in skipped:
        remote.emit(Event("problem", line, remote.name))
    return assessment, skipped
