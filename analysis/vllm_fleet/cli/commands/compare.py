"""`vllm-fleet compare`."""

import json
from typing import Annotated

import typer

_EXIT_CODES = {"pass": 0, "regressed": 1, "inconclusive": 3, "not_comparable": 4}
_SIDE = "A result file or folder, or part of one: FOLDER:build=NAME."


def command(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=_SIDE)],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help=_SIDE)],
    tolerance: Annotated[float, typer.Option(metavar="PERCENT", help="The loss that is still acceptable.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdict, reasons and ratios as JSON.")] = False,
) -> None:
    """Judge whether a candidate regressed from a baseline.

    Exits 0 for pass, 1 for regressed, 3 for inconclusive and 4 for not comparable.
    """
    from vllm_fleet.compare.sides import compare_sides, read_side
    from vllm_fleet.report.verdict_view import verdict_json, verdict_text

    outcome = compare_sides(read_side(baseline), read_side(candidate), tolerance)
    print(json.dumps(verdict_json(outcome, tolerance), indent=2) if as_json else verdict_text(outcome))
    raise typer.Exit(_EXIT_CODES[outcome.verdict])
