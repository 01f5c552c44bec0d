"""How near each server came to its hardware's ceiling: a line at the top of the report, and a table for each group."""

from collections.abc import Iterator

from vllm_fleet.compare.groups.series import Group, Point, Series
from vllm_fleet.compare.hardware_utilization import CeilingShares, ceiling_shares_at
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.page import Block, Cell, Heading, Line, Paragraph, Row, Table
from vllm_fleet.report.sections.measurements import load_cell
from vllm_fleet.report.text.formatting import first_few, mark_suspect, number

_GROUPS_TOLD = 4
_HEADINGS = {"decoding": "Decoding", "prompts": "Prompts", "overall": "Whole run"}
_LIMITS = {"memory": "memory bandwidth", "matrix": "arithmetic"}
_EXPLANATION = (
    "The ceiling is the speed at which the server's own cores would do nothing but read the model and multiply. "
    "Each share names the limit that binds. Prompts have no share where requests queued."
)
_ABOVE = (
    "A server can pass its ceiling, which is shown as all of it, if the weights partly stay in the CPU's caches, if "
    "requests favour the same experts, or if the kernels for quantised weights outrun 16-bit arithmetic."
)


def ceiling_lines(findings: Findings) -> Iterator[Line]:
    """Yields a line for each group's fastest server, at its best load."""
    for each in findings.leading_groups[:_GROUPS_TOLD]:
        leader = each.fastest.leader if each.fastest else None
        if not (leader and leader.point and (found := ceiling_shares_at(leader.point))):
            continue
        shares = []
        for phase, share in found.shares.items():
            scope = "over the whole run" if phase == "overall" else f"for {phase}"
            shares.append(f"{_share_words(share['share'])} {scope} ({_LIMITS[share['binds']]} binds)")
        words = f"at {leader.point.load}, {leader.series.name} reaches {' and '.join(shares)}."
        if found.likely_cause:
            words += f" There is room, and the likely cause is that {found.likely_cause}."
            words += "" if found.host_was_busy else " Try `vllm-fleet tune`."
        if found.rates["disturbed"]:
            words += " The host was busy while its ceiling was measured, so this is rough."
        yield f"Share of the hardware's ceiling{findings.scope_of(each)}", words


def ceiling_section(group: Group) -> Iterator[Block]:
    """Yields the table of shares, unless no run has a ceiling."""
    if not any(run.ceiling for series in group.series for run in series.runs):
        return
    known = []
    unknown: dict[str, list[str]] = {}  # The servers' names, by why they have no shares.
    for series in group.series:
        for point in series.points.values():
            if found := ceiling_shares_at(point):
                known.append((series, point, found))
            else:
                unknown.setdefault(_why_unknown(point), []).append(series.name)
    yield Heading("Share of the hardware's ceiling", 3)
    if known:
        yield Paragraph(_EXPLANATION)
        yield Table([_row(group, *each) for each in known])
    if any(share["share"] > 1 for _, _, ceiling in known for share in ceiling.shares.values()):
        yield Paragraph(_ABOVE)
    if any(ceiling.likely_cause and not ceiling.host_was_busy for _, _, ceiling in known):
        yield Paragraph("`vllm-fleet tune` tries the settings behind these causes.")
    if disturbed := [series.name for series, _, ceiling in known if ceiling.rates["disturbed"]]:
        yield Paragraph(f"The host was busy while the ceiling of {first_few(disturbed)} was measured, so it is rough.")
    for why, names in unknown.items():
        yield Paragraph(f"Shares are missing for {first_few(names)}, because {why}.")


def _row(group: Group, series: Series, point: Point, ceiling: CeilingShares) -> Row:
    shares: Row = dict.fromkeys(_HEADINGS.values())
    for phase, share in ceiling.shares.items():
        shares[_HEADINGS[phase]] = Cell(f"{_share_words(share['share'])} of {_LIMITS[share['binds']]}", share["share"])
    return {
        "Server": mark_suspect(series.name, point.suspect),
        "Load": load_cell(group, point.load),
        "Cores": number(ceiling.cores),
        "Read GB/s": number(ceiling.rates["read_gb_s"]),
        "Matrix GFLOP/s": number(ceiling.rates["matrix_gflop_s"]),
        **shares,
        "Likely cause of the room left": ceiling.likely_cause,
    }


def _share_words(share: float) -> str:
    return "all" if share > 1 else f"{share:.0%}"


def _why_unknown(point: Point) -> str:
    ceiling = point.runs[-1].ceiling
    if ceiling is None:
        return "no ceiling was measured with those runs"
    return ceiling["why_unknown"] or "the result does not tell when the server was at work"
