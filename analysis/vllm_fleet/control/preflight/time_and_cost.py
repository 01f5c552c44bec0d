"""A study's assessment with its hours and cost, for which earlier studies on the controller are read."""

from pathlib import Path

from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.facts import HostFacts, Installed
from vllm_fleet.contract.plan import StudyAssessment
from vllm_fleet.plan.for_study import assess_study
from vllm_fleet.plan.likely_gains import likely_gains
from vllm_fleet.plan.time_and_cost import budget_of
from vllm_fleet.results.earlier_host_measurements import earlier_on
from vllm_fleet.sizing.host import host_from_facts
from vllm_fleet.study.schema import Study


def assess_with_budget(
    name: str, study: Study, facts: HostFacts, installed: Installed, paths: HostPaths
) -> StudyAssessment:
    earlier = earlier_on(host_from_facts(facts).describe(), Path(study.results_dir).expanduser())
    basis = "The memory's bandwidth is a guess from the number of cores."
    if study.bandwidth_gbs:
        basis = f"The memory reads {study.bandwidth_gbs:g} GB/s, as given."
    elif found := earlier.bandwidth:
        basis = f"The memory reads {found.gb_s:.0f} GB/s, as {found.source}."
        study = study.model_copy(update={"bandwidth_gbs": found.gb_s})
    assessment = assess_study(name, study, facts, installed, paths)
    plan = assessment["plan"]
    missing = assessment["missing"]
    if plan and plan["order"] and missing and not assessment["problems"]:
        assessment["budget"] = budget_of(study, plan, missing, earlier.records, basis)
        assessment["likely_gains"] = likely_gains(study, plan, facts)
    return assessment
