"""The first screen of a report on an upgrade."""

from vllm_fleet.compare.quality.task_scores import ReplyChanges
from vllm_fleet.compare.verdict.explanations import drift_warnings
from vllm_fleet.compare.verdict.upgrades import Upgrade
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.sections.screen import REASONS_SHOWN, FirstScreen
from vllm_fleet.report.text.commands import Commands
from vllm_fleet.report.text.formatting import first_few, plural, sentence
from vllm_fleet.report.text.workloads import without_acronyms, workload_words
from vllm_fleet.results.find_files import CHANGED_REPLIES
from vllm_fleet.results.native.upgrade_runs import is_of_upgrade_check

_VERDICTS = {
    "pass": "Build {new} is within {tolerance} of {old}, or better",
    "regressed": "Build {new} is worse than {old}",
    "inconclusive": "These runs do not show that build {new} is as good as {old}",
    "not_comparable": "Builds {new} and {old} have too little in common to be judged",
}
_BUILDS_IN_SERVICE = ("old", "current", "baseline", "before", "stable")


def is_an_upgrade(upgrade: Upgrade) -> bool:
    """Whether one build is to replace the other. Two builds of one version are rivals, unless their names say so."""
    if upgrade.baseline.lower() in _BUILDS_IN_SERVICE or not upgrade.coverage.pairs:
        return True
    for pair in upgrade.coverage.pairs:
        versions = {side.facts.get("vLLM") for side in pair.sides}
        if len(versions) > 1 or None in versions:
            return True
    return False


def _build_words(name: str, upgrade: Upgrade, side: int) -> str:
    versions = sorted({pair.sides[side].facts.get("vLLM", "") for pair in upgrade.coverage.pairs} - {""})
    return f"{name} (vLLM {first_few(versions)})" if versions and versions != [name] else name


def upgrade_screen(upgrade: Upgrade, findings: Findings) -> FirstScreen:
    outcome = upgrade.outcome
    old = _build_words(upgrade.baseline, upgrade, 0)
    new = _build_words(upgrade.candidate, upgrade, 1)
    tolerance = f"{outcome.thresholds.tolerance:g}%"
    hosts = first_few(upgrade.hosts) or "these hosts"
    question = f"Can build {new} replace {old} on {hosts}, with at most {tolerance} lost?"
    if len(findings.groups) == 1:
        group = findings.groups[0].group
        question += f" It served {group.family} with {workload_words(group)}."
    words = _VERDICTS[outcome.verdict].format(old=old, new=new, tolerance=tolerance)
    if models := [pair.candidate.example.model or pair.group.family for pair in upgrade.coverage.pairs]:
        words += f", serving {first_few(models)}"
    drift = list(drift_warnings(upgrade.coverage.pairs)) if outcome.checks else []
    reasons = [sentence(without_acronyms(reason)) for reason in outcome.reasons if reason not in drift]
    details = [("Also" if index else "Why", reason) for index, reason in enumerate(reasons[:REASONS_SHOWN])]
    details += [("Not in turns", sentence(words)) for words in drift]
    runs = [run for pair in upgrade.coverage.pairs for run in pair.candidate.runs]
    are_builds_of_one_study = upgrade.coverage.pairs and all(pair.took_turns for pair in upgrade.coverage.pairs)
    if outcome.repeats_may_decide and are_builds_of_one_study and not is_of_upgrade_check(runs[0]):
        check = Commands(findings.options, runs).check_upgrade(upgrade.baseline, upgrade.candidate)
        details.append(("To decide it", f"{check}."))
    if others := [each for each in findings.upgrades if each is not upgrade and each.outcome.verdict != "pass"]:
        verdicts = (f"{each.candidate} against {each.baseline} is {each.outcome.words}" for each in others)
        details.append(("Other builds", f"{first_few(verdicts, separator='; ')}."))
    if more := len(reasons[REASONS_SHOWN:]):
        details.append(("More", f"{plural(more, 'further point')} under the upgrade's heading below."))
    gaps = [pair.quality for pair in upgrade.coverage.pairs]
    if gaps and not any(gaps):
        details.append(("Quality", "not compared."))
    elif gaps and all(gap and gap.verdict == "pass" for gap in gaps):
        details.append(("Quality", "the candidate passes the check against the baseline."))
    replies = {pair.candidate.example.scores: gap.changes for pair in upgrade.coverage.pairs if (gap := pair.quality)}
    changes = ReplyChanges([each for changed in replies.values() for each in changed.pairs])
    if changes.pairs:
        details.append(("Replies", f"{changes}." + (f" They are in {CHANGED_REPLIES}." if changes.changed else "")))
    answer = f"{outcome.words}. {words}."
    return FirstScreen(question, "Verdict", answer, outcome.verdict == "pass", details, upgrade=upgrade)
