"""Chooses a report's first screen: that of a decision, of an upgrade, of a tuning, of several models or of one."""

from collections.abc import Sequence

from vllm_fleet.compare.verdict.upgrades import leading_upgrade
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.sections.decision_screen import decision_screen
from vllm_fleet.report.sections.models_screen import models_screen
from vllm_fleet.report.sections.ranking_screen import ranking_screen
from vllm_fleet.report.sections.screen import REASONS_SHOWN, FirstScreen
from vllm_fleet.report.sections.tuning import tuning_line
from vllm_fleet.report.sections.upgrade_screen import is_an_upgrade, upgrade_screen
from vllm_fleet.report.text.formatting import first_few
from vllm_fleet.results.native.tuning import Tuning


def first_screen_of(findings: Findings) -> FirstScreen:
    if findings.standings:
        return decision_screen(findings.standings, findings.options)
    if any(map(is_an_upgrade, findings.upgrades)):
        return upgrade_screen(leading_upgrade(findings.upgrades), findings)
    if findings.results.tunings:
        return _tuning(findings.results.tunings)
    if not findings.groups:
        return FirstScreen(
            "How fast does each server run?", "No answer", "there is no usable serving run.", is_decided=False
        )
    first, *others = findings.leading_groups
    if choice := findings.model_choice:
        screen = models_screen(choice, findings)
        others = [each for each in others if all(each is not one.of_model for one in choice.candidates)]
    else:
        screen = ranking_screen(first, findings)
    if others:
        titles = first_few((each.group.title for each in others), separator="; ")
        screen.details.append(("Also measured", f"{titles}. Each has its own answer below, which may differ."))
    return screen


def _tuning(tunings: Sequence[Tuning]) -> FirstScreen:
    """Returns the confirmed result as the answer, because a ranking of the trials would overstate the best."""
    first, *others = map(tuning_line, tunings[:REASONS_SHOWN])
    return FirstScreen(
        "Which settings give the most throughput?", *first, tunings[0].verdict in ("better", "no better"), others
    )
