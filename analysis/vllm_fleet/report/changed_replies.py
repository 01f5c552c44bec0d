"""The private file with each reply that differs from the reference's, side by side."""

from vllm_fleet.compare.quality.gap import QualityGap
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.text.quality import checked_name
from vllm_fleet.results.measurement import Run

_RIGHT = {True: "right", False: "wrong", None: None}


def changed_replies(findings: Findings) -> list[dict[str, object]]:
    """Returns the rows of each server against its reference, and of each upgrade, those that turned wrong first."""
    compared: dict[tuple[str, str], QualityGap] = {}

    def add(old: Run | None, new: Run | None, gap: QualityGap | None) -> None:
        if old and new and gap:
            compared.setdefault((checked_name(old), checked_name(new)), gap)

    for quality in findings.qualities:
        add(quality.reference, quality.check, quality.gap)
    for upgrade in findings.upgrades:
        for pair in upgrade.coverage.pairs:
            add(pair.baseline.example, pair.candidate.example, pair.quality)
    rows: list[dict[str, object]] = []
    for (reference, server), gap in compared.items():
        for old, new in sorted(gap.changes.changed, key=lambda pair: not (pair[0].is_right and not pair[1].is_right)):
            rows.append(
                {
                    "reference": reference,
                    "server": server,
                    "question": new.question,
                    "expected": new.expected,
                    "reference_reply": old.text,
                    "reply": new.text,
                    "was": _RIGHT[old.is_right],
                    "is": _RIGHT[new.is_right],
                }
            )
    return rows
