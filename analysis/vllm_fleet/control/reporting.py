"""Writes the report of each study among the play's hosts, with the options and prices in their variables."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from vllm_fleet.contract.steps import CHECK_VARIABLES, Reported, ReportOptions, WrittenReport
from vllm_fleet.control.check_variables import report_options
from vllm_fleet.control.remote import Remote, host_folder, plain
from vllm_fleet.study.schema import Study
from vllm_fleet.study.slo import parse_slo
from vllm_fleet.study.variables import load_study

# Only these are read of a host outside the play's limit, whose other variables need not be valid now.
_READ_OF_ANY_HOST = (
    "fleet_preset",
    "fleet_study",
    "fleet_price_per_hour",
    "fleet_baseline",
    "fleet_slo",
    "fleet_target_rate",
)
_Option = TypeVar("_Option", str, float)


def report(remote: Remote) -> Reported:
    remote.skip_in_check_mode("No report is written in check mode.")
    from vllm_fleet.report.write import write_report  # Every other step would pay for pandas and matplotlib.

    checked = {host: remote.answer_of(CHECK_VARIABLES, host) for host in remote.play_hosts}
    reports: list[WrittenReport] = []
    changed = False
    for folder in dict.fromkeys(Path(answer["folder"]) for answer in checked.values()):
        if not folder.is_dir():
            continue
        measured = _hosts_with_results(remote, folder)
        wishes = {host: report_options(study) for host, study in measured.items() if study.study == folder.name}
        wishes |= {host: each["report_options"] for host, each in checked.items() if Path(each["folder"]) == folder}
        options, conflicts = agreed_options(wishes)
        prices = {host: study.price_per_hour for host, study in measured.items() if study.price_per_hour}
        summary = write_report([folder], folder, prices=prices or None, conflicts=conflicts, **options)
        remote.say(f"{summary.headline}\n\nReport: {summary.path}")
        reports.append({"path": str(summary.path), "headline": summary.headline})
        changed = changed or summary.changed
    return {"changed": changed, "reports": reports}


def agreed_options(by_host: Mapping[str, ReportOptions]) -> tuple[ReportOptions, list[str]]:
    """Each option on which the hosts that set it agree, and a sentence for each on which they do not."""
    conflicts: list[str] = []

    def agreed(variable: str, values: Mapping[str, _Option | None]) -> _Option | None:
        hosts_by_value: dict[_Option, list[str]] = {}
        for host, value in sorted(values.items()):
            if value is not None:
                hosts_by_value.setdefault(value, []).append(host)
        if len(hosts_by_value) <= 1:
            return next(iter(hosts_by_value), None)
        sides = "; ".join(f"{value} on {', '.join(hosts)}" for value, hosts in hosts_by_value.items())
        conflicts.append(f"{variable} differs between hosts ({sides}), so none is used. Give them all the same.")
        return None

    options: ReportOptions = {
        "baseline": agreed("fleet_baseline", {host: each["baseline"] for host, each in by_host.items()}),
        "slo": agreed("fleet_slo", _one_spelling_each({host: each["slo"] for host, each in by_host.items()})),
        "target_rate": agreed("fleet_target_rate", {host: each["target_rate"] for host, each in by_host.items()}),
    }
    return options, conflicts


def _one_spelling_each(slos: Mapping[str, str | None]) -> dict[str, str | None]:
    """Two SLOs that differ only in order or units are one."""
    spellings: dict[frozenset[object], str] = {}
    return {
        host: slo and spellings.setdefault(frozenset(parse_slo(slo).objectives), slo)
        for host, slo in sorted(slos.items())
    }


def _hosts_with_results(remote: Remote, folder: Path) -> dict[str, Study]:
    """Hosts outside this play's limit may have results in the same study."""
    studies = {}
    for host in map(str, remote.task_vars["groups"]["all"]):
        if host_folder(folder, host).is_dir():
            variables = remote.task_vars["hostvars"][host]
            wanted = {name: plain(variables[name]) for name in _READ_OF_ANY_HOST if name in variables}
            studies[host] = load_study(wanted, remote.overrides)
    return studies
