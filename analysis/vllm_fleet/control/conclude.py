"""The end of a playbook: the report, and whether anything failed."""

from pathlib import Path
from typing import Any

from vllm_fleet.common.errors import FleetError
from vllm_fleet.control.remote import Remote, plain
from vllm_fleet.study.variables import load_study

_PRICE = "fleet_price_per_hour"


def report(remote: Remote) -> dict[str, Any]:
    """One report for each study among the play's hosts."""
    if remote.check_mode:
        return {"skipped": True, "msg": "No report is written in check mode."}
    from vllm_fleet.report.write import write_report  # Every other step would pay for pandas and matplotlib.

    hostvars = remote.task_vars["hostvars"]
    studies = {
        (checked := plain(hostvars[host]["checked"]))["folder"]: checked
        for host in remote.task_vars["ansible_play_hosts"]
    }
    written = []
    for folder, options in ((Path(name), options) for name, options in studies.items() if Path(name).is_dir()):
        # Hosts outside this play's limit may have results in the same study.
        priced = [
            host for host in remote.task_vars["groups"]["all"] if (folder / host).is_dir() and _PRICE in hostvars[host]
        ]
        prices = {str(host): load_study({_PRICE: plain(hostvars[host][_PRICE])}).price_per_hour for host in priced}
        summary = write_report(
            [folder],
            folder,
            prices={host: price for host, price in prices.items() if price} or None,
            **{name: options[name] for name in ("baseline", "slo", "target_rate")},
        )
        remote.say(f"{summary.headline}\n\nReport: {summary.path}")
        written.append(summary)
    return {
        "changed": any(summary.changed for summary in written),
        "reports": [{"path": str(summary.path), "headline": summary.headline} for summary in written],
    }


def verdict(remote: Remote, outcomes: list[dict[str, Any]]) -> dict[str, Any]:
    problems = list(dict.fromkeys(problem for outcome in outcomes for problem in outcome.get("problems", [])))
    if problems:
        raise FleetError("\n".join(problems))
    return {}
