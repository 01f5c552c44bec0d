"""The tables of what was measured: hosts, builds, and each group's figures."""

from collections.abc import Iterator

from vllm_fleet.common.group_by import group_by
from vllm_fleet.compare.groups.same_workload import differing
from vllm_fleet.compare.groups.series import Group, Point, Series
from vllm_fleet.contract import metrics
from vllm_fleet.kinds import KINDS
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.page import Block, Cell, Heading, Paragraph, Row, Table
from vllm_fleet.report.text.formatting import first_few, mark_suspect, number, percent, plural
from vllm_fleet.report.text.requests import profile_of, row_counts
from vllm_fleet.report.text.servers import own_settings_words
from vllm_fleet.report.text.workloads import workload_words
from vllm_fleet.results.measurement import Load, MeasuredHost

_BUILD_COLUMNS = ("Build", "vLLM", "Source", "torch", "transformers")


def hosts_section(findings: Findings) -> Iterator[Block]:
    builds: dict[MeasuredHost, set[tuple[str | None, ...]]] = {}
    for run in findings.results.runs:
        build = (run.build, *(run.facts.get(key) for key in ("vLLM", "build source", "torch", "transformers")))
        builds.setdefault(run.host, set()).add(build)
    host_rows: list[Row] = []
    build_rows: list[Row] = []
    for host in findings.hosts:
        host_rows.append(_host_row(host, findings.price_of(host)))
        for each in sorted(filter(any, builds.get(host, ())), key=str):
            build_rows.append({"Host": host.name, **dict(zip(_BUILD_COLUMNS, each, strict=True))})
    yield Heading("Hosts")
    yield Table(host_rows)
    yield Table(build_rows)
    if any(run.imported for run in findings.results.runs):
        yield Paragraph(
            "For other tools' files, a folder's name stands for the host, and the workload is inferred from the token "
            "counts. Such files do not say whether each run had a fresh server or a warm cache."
        )


def _host_row(host: MeasuredHost, price: float | None) -> Row:
    return {
        "Host": host.name,
        "CPU": host.cpu,
        "Architecture": host.architecture,
        "Physical cores": number(host.physical_cores),
        "NUMA nodes": number(host.numa_nodes),
        "Memory GiB": number(round(host.memory_gib) if host.memory_gib else None),
        "Features": " ".join(host.features or ()) or None,
        "OS": host.os,
        "Price an hour": number(price),
    }


def workloads_section(findings: Findings) -> Iterator[Block]:
    """Yields the section on how the workloads of one model differ, which is why they are not compared."""
    families = group_by((each.group for each in findings.groups), lambda group: group.model)
    apart = {family: groups for family, groups in families.items() if len(groups) > 1}
    if apart:
        yield Heading("Not compared with each other")
    for family, groups in apart.items():
        keys = differing(group.description for group in groups)
        yield Paragraph(f"{family} has {plural(len(groups), 'workload')}, which differ in {first_few(keys, 8)}.")
        rows: list[Row] = []
        for group in groups:
            rows.append({"Workload": group.title, **{key: group.description.get(key) for key in keys}})
        yield Table(rows)


def describe_workload(group: Group) -> Paragraph:
    precisions = first_few((series.precision for series in group.series if series.precision), 6)
    models = first_few((series.example.model or "unknown" for series in group.series), 6)
    model = f"{models} ({precisions})" if precisions else models
    sentences = [f"The model is {model}.", f"The requests are {workload_words(group)}.", group.kind.remark]
    if profile_of(group):
        sentences.append("They are a sample of this traffic.")
    elif rows := row_counts(group):
        sentences.append(f"They come from the first {plural(rows['read'], 'row')} of their file.")
    return Paragraph(" ".join(filter(None, sentences)))


def servers_table(group: Group) -> Table:
    """Returns the table of our own servers' models and settings. Other tools' files do not give them."""
    rows: list[Row] = []
    for series in group.series:
        run = series.example
        if run.imported:
            continue
        settings = ", ".join(own_settings_words(run)) or "none"
        rows.append(
            {
                "Server": series.name,
                "Model": run.model,
                "Revision": run.facts.get("model revision"),
                "Precision": series.precision,
                "Your own settings": settings if run.server_command else None,
            }
        )
    return Table(rows)


def measurements_table(group: Group, findings: Findings) -> Table:
    latencies = group.kind.latencies
    tail = 95
    if latencies and any(latencies[0].percentile(95) not in series.example.metrics for series in group.series):
        tail = 99
    times = []
    for latency in latencies:
        times += [latency.median, latency.percentile(tail)]
    points = [(series, point) for series in group.series for point in series.points.values()]
    shares = [metrics.ACCEPTANCE_RATE]
    has_cache_hits = any(point.average(metrics.CACHE_HIT_RATE) for _, point in points)
    if has_cache_hits or "shared_prefix_tokens" in group.description:
        shares.insert(0, metrics.CACHE_HIT_RATE)
    rows = []
    for series, point in points:
        row = _speed_row(group, series, point)
        for metric in (metrics.REQUEST_THROUGHPUT, *times):
            row[metric.heading] = number(point.reported(metric))
        for metric in (metrics.INPUT_TOKENS, metrics.OUTPUT_TOKENS):
            tokens = point.per_request(metric)
            row[metric.heading] = Cell(f"{tokens:.1f}", tokens) if tokens else None
        for metric in shares:
            share = point.average(metric)
            row[metric.heading] = None if share is None else percent(share / 100)
        rows.append(row | {"Runs": _runs_cell(point, findings)})
    return Table(rows)


def load_cell(group: Group, load: Load) -> Cell:
    return Cell(group.name_load(load), load.value)


def _speed_row(group: Group, series: Series, point: Point) -> Row:
    kind = group.kind
    speed = point.reported(kind.lead)
    cores = series.example.host.physical_cores
    return {
        "Server": mark_suspect(series.name, point.suspect),
        "Load": load_cell(group, point.load),
        "Prompts": number(point.load.prompts),
        **{metric.heading: number(point.reported(metric)) for metric in (kind.lead, *kind.beside_lead)},
        "Steady": number(steady) if (steady := point.mean(kind.lead)) != speed else None,
        "Spread": percent(point.spread(kind.lead)),
        "Per core": number(speed / cores if speed and cores else None),
    }


def _runs_cell(point: Point, findings: Findings) -> Cell:
    links = []
    for index, run in enumerate(point.runs, 1):
        links.append(findings.link(run, f"{index}*" if run.status == "suspect" else str(index)))
    return Cell(f"as {plural(point.repeats, 'repeat')}" if point.repeats < len(point.runs) else "", links=links)


def unranked_sections(findings: Findings) -> Iterator[Block]:
    """Yields the tables of other tools' runs that do not say what they measured."""
    for kind in KINDS.values():
        runs = [run for run in findings.results.runs if run.imported and run.kind is kind and run.is_sound]
        if not (runs and kind.unranked):
            continue
        rows: list[Row] = []
        for run in runs:
            figures = {metric.heading: number(run.metrics.get(metric)) for metric in kind.unranked.columns}
            rows.append(
                {"Host": run.host.name, "Model": run.model, **figures, "File": Cell(links=[findings.link(run)])}
            )
        yield Heading(kind.unranked.title)
        yield Paragraph(kind.unranked.explanation)
        yield Table(rows)
