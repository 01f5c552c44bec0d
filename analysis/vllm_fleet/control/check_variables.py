"""Checks a host's variables, and the files that they name, without touching the host."""

import tempfile

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import Checked, Escalation, NotSelected, ReportOptions, StudyFile
from vllm_fleet.control.ansible.tags import PROVISIONING, selected_stages
from vllm_fleet.control.preflight.facts_from_lscpu_file import saved_machine
from vllm_fleet.control.remote import Remote
from vllm_fleet.control.select_hosts import is_selected, require_matching_patterns
from vllm_fleet.study.controller_files import controller_file
from vllm_fleet.study.package_pins import read_pins
from vllm_fleet.study.schema import PRIVATE, Study
from vllm_fleet.study.servers import require_something_to_run, require_something_to_serve
from vllm_fleet.study.types import is_url

_AS_ROOT: Escalation = {"become": True, "become_user": "root"}


def check_variables(remote: Remote, purpose: str | None, stages: list[str]) -> Checked | NotSelected:
    """Checks what the selected stages need. Without a purpose, as for `status`, there need be nothing to run."""
    selected = selected_stages(remote.play)
    if purpose == "bench":
        stages = [*stages, "collect"]
    if not set(selected) & {*PROVISIONING, purpose}:
        purpose = None
    has_work = purpose is not None or bool(set(selected) & set(stages))
    if not has_work or not is_selected(remote):
        return {"chosen": False, "purpose": None, **remote.play.escalation}
    # These only look at a host, or stop its work. Whatever else changes one needs all of its variables right.
    is_lenient = not purpose and set(stages) <= {"status", "cancel", "collect", "report"}
    study = _place_alone(remote) if is_lenient else remote.study
    if purpose == "bench" and "bench" not in selected:
        purpose = "provision"  # Nothing is launched, so the study's results must not be marked unfinished.
    if _removes_or_restarts(study, purpose, stages):
        require_matching_patterns(remote)
    if purpose == "serve" and study.serve_state == "removed":
        purpose = None
    if purpose == "serve":
        require_something_to_serve(study)
    elif purpose:
        require_something_to_run(study)
    if purpose:
        _check_files(study)
    if purpose == "plan" and study.lscpu:
        saved_machine(study)
    escalation = _AS_ROOT if study.supervisor == "systemd" else remote.play.escalation
    return {
        **escalation,
        "chosen": True,
        "purpose": purpose,
        "stages": selected,
        "folder": str(remote.study_folder),
        "host_folder": str(remote.folder),
        "serve_batch": study.serve_batch,
    }


def hand_over_study(remote: Remote, folder: str) -> StudyFile:
    """Leaves the host's variables in a command's private folder, without those that only hold a secret."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, delete=False) as file:
        file.write(remote.study.model_dump_json(exclude=PRIVATE, exclude_unset=True))
    return {"study_file": file.name}


def report_options(study: Study) -> ReportOptions:
    return {
        "baseline": study.baseline,
        "slo": study.slo,
        "target_rate": study.target_rate,
        "currency": study.currency,
        "min_score": study.min_score,
    }


def _removes_or_restarts(study: Study, purpose: str | None, stages: list[str]) -> bool:
    if purpose == "serve" or set(stages) & {"cancel", "prune", "teardown"}:
        return True
    # Also `provision`, because only a search's first playbook is given the user's limit.
    return study.pause_serving and purpose in ("provision", "bench")


def _place_alone(remote: Remote) -> Study:
    """Returns where the study is. It warns of any other bad variable, which may be a misspelt fleet_root."""
    place = remote.place
    try:
        _ = remote.study
    except FleetError as error:
        remote.warn(f"{' '.join(str(error).splitlines())} Going on with the study {place.study} in {place.host_root}.")
    return place


def _check_files(study: Study) -> None:
    for name, build in study.builds.items():
        if build.packages:
            read_pins(controller_file(build.packages, "fleet_packages"))
        if build.origin == "custom" and build.installs_wheel and not is_url(build.source):
            controller_file(build.source, f"fleet_builds.{name}.source (fleet_vllm_source)")
    for name, workload in study.workloads.items():
        if workload.source and not is_url(workload.source):
            controller_file(workload.source, f"fleet_workloads.{name}.source")
