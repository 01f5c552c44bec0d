"""The verdict of `compare`, for a terminal and as JSON."""

from vllm_fleet.common.values import printable
from vllm_fleet.compare.verdict import Judgement, name_pair
from vllm_fleet.report.page import Cell, Table
from vllm_fleet.report.terminal import table_text
from vllm_fleet.report.wording import ratio_cell


def verdict_text(outcome: Judgement) -> str:
    rows: dict[tuple[object, ...], dict[str, Cell | str | None]] = {}
    for check in outcome.checks:
        row = rows.setdefault((check.pair, check.load), {"Server": name_pair(check.pair), "Load": check.where})
        row.setdefault("Repeats", str(check.ratio.repeats))
        row[check.metric.label] = ratio_cell(check.ratio)
    parts = [
        "\n".join([outcome.verdict, *(printable(f"- {reason}") for reason in outcome.reasons)]),
        "Candidate over baseline, with 95% intervals:" if rows else "",
        table_text(Table(list(rows.values()))),
        "\n".join(printable(f"note: {note}") for note in outcome.notes),
    ]
    return "\n\n".join(part for part in parts if part)


def verdict_json(outcome: Judgement, tolerance: float) -> dict[str, object]:
    return {
        "verdict": outcome.verdict,
        "reasons": outcome.reasons,
        "tolerance_percent": tolerance,
        "repeats_needed": outcome.repeats_needed,
        "ratios": [
            {
                "server": name_pair(check.pair),
                "model": check.pair.candidate.example.model,
                "metric": check.metric,
                "load": vars(check.load) if check.load else None,
                **check.ratio.as_json(),
                "repeats": check.ratio.repeats,
                "regressed": check.regressed,
            }
            for check in outcome.checks
        ],
        "notes": outcome.notes,
    }
