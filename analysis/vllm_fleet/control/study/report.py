"""Writes the report of a host's study, with the options and prices in the variables of all the study's hosts."""

import fcntl
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import read_json, write_json
from vllm_fleet.common.hashing import digest
from vllm_fleet.common.run_folders import SUMMARY_FILE
from vllm_fleet.contract.action_results import Reported, ReportOptions, WrittenReport
from vllm_fleet.control.ansible.command_line import current_invocation
from vllm_fleet.control.ansible.processes import scratch_folder
from vllm_fleet.control.check_variables import report_options
from vllm_fleet.control.remote import Remote, host_folder, study_folder
from vllm_fleet.study.invocation import save_invocation
from vllm_fleet.study.schema import Study
from vllm_fleet.study.variables import load_without_suite

# Only these are read of a host outside the play's limit, whose other variables need not be valid now.
_READ_OF_ANY_HOST = (
    "fleet_preset",
    "fleet_study",
    "fleet_decided",
    "fleet_price_per_hour",
    "fleet_currency",
    "fleet_baseline",
    "fleet_slo",
    "fleet_target_rate",
    "fleet_min_score",
)
_READ_OF_THE_PLAYS_HOSTS = (*_READ_OF_ANY_HOST, "fleet_suite", "fleet_results_dir")


class _LastReport(TypedDict):
    report: WrittenReport
    hosts: list[str]  # Those that have been given it.


def write_report(remote: Remote) -> Reported:
    """Writes the report, unless another host of this task has just written it from the same results.

    Every host runs this, since `run_once` fails under the free strategy.
    """
    remote.skip_in_check_mode("No report is written in check mode.")
    folder = remote.study_folder
    if not folder.is_dir():
        return {"changed": False, "report": None}
    scratch = scratch_folder()
    with (scratch / f"{digest(str(folder))}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        note = scratch / digest([remote.play.batch, str(folder), _change_times(folder)])
        last: _LastReport | None = read_json(note)
        # A host that comes a second time is in a later task, whose variables may differ.
        if last and remote.name not in last["hosts"]:
            write_json(note, {**last, "hosts": [*last["hosts"], remote.name]})
            return {"changed": False, "report": last["report"]}
        reported = _write(remote, folder)
        write_json(note, {"report": reported["report"], "hosts": [remote.name]})
    return reported


def prices_of(studies: Mapping[str, Study]) -> dict[str, float]:
    return {host: study.price_per_hour for host, study in studies.items() if study.price_per_hour}


def _change_times(folder: Path) -> dict[str, int]:
    paths = [*folder.glob("*/runs"), *folder.glob(f"*/{SUMMARY_FILE}")]
    return {str(path): path.stat().st_mtime_ns for path in sorted(paths)}


def _write(remote: Remote, folder: Path) -> Reported:
    # Every other task would pay for scipy, pandas and matplotlib.
    from vllm_fleet.report import write
    from vllm_fleet.report.options import agreed_options

    # Hosts outside this play's limit may have results in the same study.
    with_results = [host for host in remote.play.inventory_hosts if host_folder(folder, host).is_dir()]
    measured = {host: _study_of(remote, host, _READ_OF_ANY_HOST) for host in with_results}
    options: dict[str, ReportOptions] = {
        host: report_options(study) for host, study in measured.items() if study.study == folder.name
    }
    for host in remote.play.batch:  # A later one may not have the facts yet that its variables use.
        study = _study_of(remote, host, _READ_OF_THE_PLAYS_HOSTS)
        if study_folder(study) == folder:
            options[host] = report_options(study)
    agreed = agreed_options(options, prices_of(measured), "hosts")
    invocation = current_invocation().model_copy(update={"hosts": sorted(remote.play.hosts)})
    save_invocation(folder, invocation)
    summary = write.write_report([folder], folder, replace(agreed, invocation=invocation))
    remote.say(f"{summary.headline}\n\nReport: {summary.path}")
    return {"changed": summary.changed, "report": {"path": str(summary.path), "headline": summary.headline}}


def _study_of(remote: Remote, host: str, names: tuple[str, ...]) -> Study:
    try:
        return load_without_suite(remote.play.variables_of(host, names), remote.overrides)
    except FleetError as error:
        raise FleetError(f"The report needs the variables of {host}. {error}") from None
