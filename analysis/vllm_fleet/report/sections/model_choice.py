"""The table of models on the first screen, and its part of report.json."""

from vllm_fleet.compare.ranking.quality_bars import QualityBars
from vllm_fleet.report.model_choice import Candidate, ModelChoice
from vllm_fleet.report.page import Cell, Row, Table, without_uniform_columns
from vllm_fleet.report.text.formatting import HOURS_A_MONTH, money, number
from vllm_fleet.report.text.quality import score_words

_ROWS_SHOWN = 12


def choice_table(choice: ModelChoice, bars: QualityBars, currency: str | None) -> Table:
    shown = _best_of_each_model_first(choice.candidates)
    rows = [_row(each, bars, currency) for each in choice.candidates if each in shown]
    return Table(without_uniform_columns(rows, ["Build", "Settings"]))


def candidate_json(candidate: Candidate, bars: QualityBars) -> dict[str, object]:
    series = candidate.capacity.series
    count = candidate.count
    score = bars.score(series)
    return {
        "family": candidate.of_model.group.family,
        **series.labels.as_json(),
        "quality": bars.quality(series).state,
        "score": vars(score.right) if score else None,
        "requests_per_second": candidate.requests_a_second or None,
        "hosts": count.recommended if count else None,
        "cost_per_month": count.hourly_cost * HOURS_A_MONTH if count and count.hourly_cost else None,
        "excluded": candidate.why_excluded,
    }


def _best_of_each_model_first(candidates: list[Candidate]) -> list[Candidate]:
    """Those for which there is room, with at least one of each model."""
    best = list({id(each.of_model): each for each in reversed(candidates)}.values())
    return best + [each for each in candidates if each not in best][: max(_ROWS_SHOWN - len(best), 0)]


def _row(candidate: Candidate, bars: QualityBars, currency: str | None) -> Row:
    capacity = candidate.capacity
    series = capacity.series
    score = bars.score(series)
    row: Row = {
        "Model": candidate.of_model.group.family,
        "Precision": series.precision if _dtypes_differ(candidate) else series.labels.precision,
        "Host": series.labels.host,
        "Build": series.labels.build,
        "Settings": series.labels.variant,
        "Score": Cell(score_words(score), score.right.value) if score else None,
    }
    if count := candidate.count:
        row["Hosts"] = Cell(str(count.enough or f"about {count.needed}"), count.recommended)
        row["Monthly cost"] = _monthly(count.hourly_cost, currency)
    elif not (candidate.of_model.host_counts or candidate.of_model.uncounted or candidate.why_excluded):
        row["Requests/s a host"] = number(candidate.requests_a_second or None)
        row["Monthly cost a host"] = _monthly(capacity.price, currency)
    row["Note"] = _note(candidate, bars)
    return row


def _note(candidate: Candidate, bars: QualityBars) -> str:
    series = candidate.capacity.series
    if why := candidate.why_excluded:
        return why
    if uncounted := candidate.of_model.uncounted.get(candidate.capacity):
        return uncounted.why
    if not candidate.requests_a_second:
        return "not within the SLO"
    if series in candidate.of_model.servers.doubts and bars.doubt_about_quality(series):
        return f"quality {bars.quality(series).state}"
    return ""


def _dtypes_differ(candidate: Candidate) -> bool:
    return len({series.example.dtype for series in candidate.of_model.group.series}) > 1


def _monthly(hourly: float | None, currency: str | None) -> Cell | None:
    return Cell(money(hourly * HOURS_A_MONTH, currency), hourly) if hourly else None
