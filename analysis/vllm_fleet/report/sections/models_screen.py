"""The first screen of a report in which different models had one workload."""

from collections.abc import Iterator
from dataclasses import replace

from vllm_fleet.compare.quality import limits
from vllm_fleet.compare.quality.task_scores import score_lead
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.group_findings import GroupFindings
from vllm_fleet.report.model_choice import ModelChoice
from vllm_fleet.report.page import Line
from vllm_fleet.report.sections.model_choice import choice_table
from vllm_fleet.report.sections.order import order_details, order_words
from vllm_fleet.report.sections.ranking_screen import cost_and_speed, lead_and_answer, question_words, ranking_screen
from vllm_fleet.report.sections.screen import REASONS_SHOWN, FirstScreen
from vllm_fleet.report.text.formatting import first_few
from vllm_fleet.report.text.quality import answer_lines
from vllm_fleet.report.text.rankings import why_undecided
from vllm_fleet.report.text.servers import server_words


def models_screen(choice: ModelChoice, findings: Findings) -> FirstScreen:
    options = findings.options
    models = list({id(each.of_model): each.of_model for each in choice.candidates}.values())
    table = choice_table(choice, findings.bars, options.currency)
    if len(models) == 1:
        return replace(ranking_screen(models[0], findings), table=table)
    winner = choice.winner
    asked = question_words(winner.of_model if winner else models[0], options, among_models=True)
    if options.min_score is None:
        details = list(_on_the_same_rows(choice, findings))
        for each in models[:REASONS_SHOWN]:
            own = ranking_screen(each, findings)
            details.append((f"For {each.group.family}", f"{own.lead}: {own.answer}"))
        return FirstScreen(asked, "No model is picked", _how_to_pick(choice, findings), False, details, table=table)
    if not winner:
        return FirstScreen(asked, "No recommendation", _why_none(models, findings), is_decided=False, table=table)

    each, capacity = winner.of_model, winner.capacity
    described = f"{each.group.family} on {server_words(capacity.series, each.group)}: "
    described += order_words(choice.order.best, options) if choice.order else cost_and_speed(capacity, each, options)
    lead, answer = lead_and_answer(described, choice.doubts, "Recommendation")
    details = list(answer_lines(capacity.series, each.group, findings.bars))
    details += _on_the_same_rows(choice, findings)
    if choice.order:
        # The table has the runner-up, with its model.
        details += [
            line for line in order_details(each, choice.order, choice.doubts, options) if line[0] != "Runner-up"
        ]
    elif choice.doubts:
        details.append(("How sure", f"not sure, because {why_undecided(choice.doubts)}."))
        details.append(("To decide it", f"{each.remedies.words(choice.doubts)}."))
    else:
        details.append(("How sure", "at 95% confidence, no other server that reaches the score is over 5% better."))
    is_decided = not (choice.doubts or (choice.order and choice.order.unconfirmed))
    return FirstScreen(asked, lead, answer, is_decided, details, table=table)


def _on_the_same_rows(choice: ModelChoice, findings: Findings) -> Iterator[Line]:
    """Each other model's score against that of the table's first row. In pairs, that is surer than two scores are."""
    first = choice.candidates[0]
    differences: dict[str, str] = {}
    for each in choice.candidates:
        old, new = (findings.bars.quality(one.capacity.series).check for one in (first, each))
        if old and new and each.of_model is not first.of_model:
            change = score_lead(old.scores, new.scores, each.of_model.group.workload.name)
            if change:
                differences.setdefault(each.of_model.group.family, limits.SCORE.figure(change))
    if differences:
        scores = first_few((f"{family} scores {figure}" for family, figure in differences.items()), separator="; ")
        yield "On the same rows", f"against {first.of_model.group.family}, {scores}."


def _how_to_pick(choice: ModelChoice, findings: Findings) -> str:
    words = "the cheapest is of no use unless it answers well enough."
    if any(findings.bars.score(each.capacity.series) for each in choice.candidates):
        return f"{words} Set fleet_min_score, or the report's --min-score, to the share of right replies that you need."
    if choice.candidates[0].capacity.series.kind.task is ModelTask.GENERATE:
        return f"{words} To have one picked, give your requests an `expected`, and set fleet_min_score."
    return words


def _why_none(models: list[GroupFindings], findings: Findings) -> str:
    score = f"{(findings.options.min_score or 0) * 100:g}% right replies"
    reasons = []
    for each in models:
        if each.servers.eligible:
            reasons.append(f"for {each.group.family}, {ranking_screen(each, findings).answer.removesuffix('.')}")
    if not reasons:
        return f"no server both passes the quality check and has {score}."
    return f"{first_few(reasons, separator='; ')}."
