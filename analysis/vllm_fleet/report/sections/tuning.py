"""What tuning found, for the report and the terminal."""

from collections.abc import Iterator, Sequence

from vllm_fleet.report.page import Block, Cell, Heading, Line, Paragraph, Row, Table
from vllm_fleet.report.text.formatting import first_few, format_number, number, plural
from vllm_fleet.results.native.tuning import Tuning

_SHOWS_NOTHING = 25  # The high end of an interval over its low end.


def tuning_line(tuning: Tuning) -> Line:
    within = f" within {tuning.slo}" if tuning.slo else ""
    spent = plural(tuning.runs, "run")
    if tuning.out_of_budget:
        spent += "; the budget ended the search"
    if tuning.verdict == "undecided":
        twice = 2 * (tuning.max_runs or tuning.runs)
        spent += f". To go on, run it again with `--max-runs {twice}`, and more minutes if you set any"
    return f"Tuning {tuning.model} on {tuning.host}{within}", f"{_outcome(tuning)} {spent}."


def trials_table(tuning: Tuning) -> Table:
    rows: list[Row] = [
        {
            "Knob": trial.knob,
            "Value": trial.value,
            tuning.unit.capitalize(): number(trial.output_throughput) or "",
            "Worth": Cell(f"{trial.gain:.2f}x", trial.gain) if trial.gain else "",
            "Outcome": trial.outcome,
            "Variant": trial.variant or "",
            "Note": trial.note,
        }
        for trial in tuning.trials
    ]
    return Table(rows)


def tuning_sections(tunings: Sequence[Tuning]) -> Iterator[Block]:
    for tuning in tunings:
        title, outcome = tuning_line(tuning)
        yield Heading(title)
        yield Paragraph(
            f"{outcome[0].upper()}{outcome[1:]} Each knob's worth is over the best settings until then, "
            "in one run or one head-to-head, so it has no interval, and the best trial is overstated: "
            "only the confirmation counts."
        )
        yield trials_table(tuning)


def _outcome(tuning: Tuning) -> str:
    check = tuning.confirmation
    if tuning.verdict == "failed":
        return f"nothing that was tried {'meets the SLO' if tuning.slo else 'works'}."
    lead = "undecided" if tuning.verdict == "undecided" else "no better than the start"
    if not check:
        return (
            f"{lead}: no trial so far beat the start."
            if tuning.verdict == "undecided"
            else f"{lead}, which no trial beat."
        )
    if check.winner is None:
        return f"{lead}: the best trial did not hold up on fresh repeats."
    kept = first_few((f"{trial.knob} {trial.value}" for trial in tuning.trials if trial.outcome == "kept"), 8, "; ")
    winner = format_number(check.winner)
    repeats = plural(check.repeats, "fresh repeat")
    if check.start is None:
        start = "misses the SLO or fails" if tuning.slo else "fails"
        return f"better with {kept}: {winner} {tuning.unit} on {repeats}, where the start {start}."
    interval = "too noisy to bound"
    if check.low and check.high and check.high < _SHOWS_NOTHING * check.low:
        interval = f"95% interval {check.low:.2f} to {check.high:.2f}"
    figures = f"{winner} against {format_number(check.start)} {tuning.unit}, {check.ratio:.2f}x ({interval})"
    if tuning.verdict == "better":
        lead = f"better with {kept}"
    elif tuning.verdict == "undecided":
        lead = f"undecided about {kept}"
    if check.together is False:
        repeats += ", paired start by start because the two could not be up together"
    return f"{lead}: {figures} on {repeats}."
