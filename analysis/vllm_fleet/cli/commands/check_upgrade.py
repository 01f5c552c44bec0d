"""vllm-fleet check-upgrade."""

import re
import sys
from dataclasses import replace
from typing import Annotated

import typer

from vllm_fleet.cli import options
from vllm_fleet.cli.ansible.inventory_and_login import Target
from vllm_fleet.cli.ansible.options import takes_ansible_options
from vllm_fleet.common.errors import FleetError


@takes_ansible_options
def command(
    target: Target,
    to: Annotated[str, typer.Option(metavar="VERSION", help="The candidate: a version, or a build of fleet_builds.")],
    model: options.Models = None,
    build: Annotated[str | None, typer.Option(help="The current build, if the study has several.")] = None,
    tolerance: options.Tolerance = 5,
    max_repeats: Annotated[int, typer.Option(min=2, max=100, help="The budget, in repeats a side.")] = 20,
    max_minutes: options.MaxMinutes = None,
    pause_serving: options.PauseServing = False,
    redo: options.Redo = None,
    as_json: options.Json = False,
    markdown: options.Markdown = False,
) -> None:
    """Install a candidate beside the current build, measure them in turns, and judge it. Run it again to resume.

    Exits 0 for pass, 1 for regressed, 3 for inconclusive and 4 for not comparable.
    """
    from vllm_fleet.cli.search.measure_upgrade import UpgradeCheck
    from vllm_fleet.cli.search.run_on_hosts import Search
    from vllm_fleet.cli.verdict_output import exit_with_verdict, require_one_format
    from vllm_fleet.common.run_folders import BASELINE
    from vllm_fleet.compare.verdict.metric_checks import Thresholds
    from vllm_fleet.control.check_variables import report_options
    from vllm_fleet.control.study.report import prices_of
    from vllm_fleet.report.options import agreed_options
    from vllm_fleet.report.write import write_results
    from vllm_fleet.results.native.upgrade_runs import study_suffix
    from vllm_fleet.search.upgrade_builds import upgrade_builds_on

    require_one_format(as_json, markdown)
    Thresholds(tolerance)  # Refuses a bad one before anything is installed.
    if not re.fullmatch(r"\w[\w.-]{0,39}", to, re.ASCII):
        raise FleetError(f"--to {to!r}: give a full version, or the name of a build in fleet_builds.")
    target = target.setting(only_models=model, pause_serving=pause_serving)
    search = Search(target, study_suffix(to), None)
    builds = [upgrade_builds_on(host, each.study, each.facts, to, build) for host, each in search.hosts.items()]
    check = UpgradeCheck(search, builds, tolerance, max_repeats, max_minutes)
    with search.keeping_pause():
        look = check.run(redo)

    folder = next((each.folder for each in search.hosts.values() if each.folder.is_dir()), None)
    report = None
    if folder:
        check.keep_terms(folder)
        studies = {host: each.study for host, each in search.hosts.items()}
        wishes = {host: report_options(study) for host, study in studies.items()}
        chosen = agreed_options(wishes, prices_of(studies), "hosts")
        chosen = replace(
            chosen, thresholds=look.outcome.thresholds, baseline=f"build={BASELINE}", baseline_is_saved=True
        )
        report = write_results(check.results, folder, chosen).path
        print(f"Report: {report}", file=sys.stderr)
    repeats = look.repeats if look.outcome.checks else None
    exit_with_verdict(look.outcome, as_json, markdown, {"repeats": repeats, "report": report and str(report)})
