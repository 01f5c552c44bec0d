"""What a group's requests were really like: their lengths, and what the user's file had that was not sent."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from vllm_fleet.compare.groups.series import Group, Series
from vllm_fleet.contract.metrics import ACCEPTANCE_RATE
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.contract.prompt_subsets import RowCounts
from vllm_fleet.contract.request_log import LogProfile, unproven_calls
from vllm_fleet.kinds.base import ClientKind
from vllm_fleet.kinds.online import RANDOM_SPECULATION
from vllm_fleet.prompts.row_tally import describe_rows
from vllm_fleet.report.page import Bullets, Line, Row, Table, WarningLine
from vllm_fleet.report.text.formatting import first_few, number
from vllm_fleet.report.text.traffic import traffic_lines

_FEW_AT_THEIR_CAP = 0.25
_HEADINGS = {"input": "In a request", "output": "In a reply"}


@dataclass(frozen=True)
class Spread:
    least: int
    median: int
    p95: int
    most: int


def length_spreads(group: Group) -> dict[str, Spread]:
    """Returns the spread of the `input` and `output` lengths in the run that sent most, as the server counted them."""
    detailed = [run.requests for run in group.series[0].runs if run.requests]
    if not detailed:
        return {}
    requests = max(detailed, key=lambda each: len(each.latencies))
    lengths: dict[str, Sequence[float]] = {"input": requests.input_lens}
    if isinstance(group.kind, ClientKind) and group.kind.streams:
        lengths["output"] = requests.output_lens
    spreads = {}
    for name, tokens in lengths.items():
        if len(tokens) and np.isfinite(tokens).all():
            spreads[name] = Spread(*map(round, np.percentile(tokens, [0, 50, 95, 100], method="nearest")))
    return spreads


def lengths_table(group: Group) -> Table:
    """Returns the table of the requests' lengths, which is empty unless they vary."""
    spreads = length_spreads(group)
    rows: list[Row] = []
    if any(spread.least < spread.most for spread in spreads.values()):
        for name, spread in spreads.items():
            cells = map(number, astuple(spread))
            rows.append(
                {"Tokens": _HEADINGS[name], **dict(zip(("Least", "Median", "p95", "Most"), cells, strict=True))}
            )
    return Table(rows)


def row_counts(group: Group) -> RowCounts | None:
    """Returns the row counts of the prompt file that lost most rows. Equal requests may come from unequal files."""
    counts = [run.rows for series in group.series for run in series.runs if run.rows]
    return max(counts, key=lambda rows: (sum(rows["left_out"].values()), sum(rows["altered"].values())), default=None)


def profile_of(group: Group) -> LogProfile | None:
    """Returns the profile of the log that the group's latest run was drawn from."""
    runs = [run for series in group.series for run in series.runs if run.profile]
    return max(runs, key=lambda run: run.started or "").profile if runs else None


def traffic_bullets(group: Group) -> Bullets:
    profile = profile_of(group)
    lines: list[Line] = list(traffic_lines(profile)) if profile else []
    if profile and profile["with_format"]:
        lines.append(("Formats", "Those requests are measured as free replies of their length."))
    accepted = [series.name for series in group.series if series.example.acceptance]
    if accepted:
        lines.append(("Acceptance", f"{first_few(accepted)} took real requests of each shape, as they were written."))
    return Bullets(lines)


def request_lines(group: Group, scope: str) -> Iterator[Line]:
    """Yields warnings of how a group's requests differed from real traffic."""
    dataset = dict(group.workload.definition).get("dataset")
    is_arm_recipe = dataset == "sharegpt" and group.kind.task is ModelTask.GENERATE  # It is a selection by design.
    rows = row_counts(group)
    if rows and not is_arm_recipe and (words := describe_rows(rows)):
        yield WarningLine(f"Not sent as written{scope}", f"{words}.")
    for series in group.series:
        if series.example.acceptance and (unproven := unproven_calls(series.example.acceptance)):
            yield WarningLine(f"Tools{scope}", f"{series.name} {unproven}.")
    learnt = [series.example.learnt for series in group.series if series.example.learnt]
    worst = max(learnt, key=lambda each: each["at_their_cap"], default=None)
    if worst and worst["at_their_cap"] > _FEW_AT_THEIR_CAP * worst["replies"]:
        yield WarningLine(
            f"Long replies{scope}",
            f"{worst['at_their_cap']} of the {worst['replies']} replies whose lengths were learnt from "
            f"{worst['server']} ran to their cap. If real ones are shorter, log them, or set output_tokens.",
        )
    speculating = [series.name for series in group.series if _speculates(series)]
    if speculating and dataset == "random":
        yield WarningLine(f"Speculation{scope}", f"{first_few(speculating)}: {RANDOM_SPECULATION}")


def _speculates(series: Series) -> bool:
    is_set = "speculative_config" in series.facts or "speculative" in series.facts.get("extra_args", "")
    return is_set or any(ACCEPTANCE_RATE in run.metrics for run in series.runs)
