"""The tables of what was measured: hosts, builds, and each group's figures."""

from collections.abc import Iterator

from vllm_fleet.compare.like_work import differing
from vllm_fleet.compare.series import Group, Point, Series
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.page import Block, Cell, Heading, Paragraph, Table
from vllm_fleet.report.wording import SUSPECT_MARK, number, percent, plural, some
from vllm_fleet.results.measurement import Load, MeasuredHost

_OFFLINE = {
    "throughput": (
        "Offline throughput",
        "From vllm bench throughput. Tokens are input plus output, and the files do not give the lengths, "
        "so the rows are not ranked.",
        {
            "Requests": "num_requests",
            "Tokens": "total_num_tokens",
            "Seconds": "elapsed_time",
            "Req/s": "requests_per_second",
            "Total tok/s": "tokens_per_second",
        },
    ),
    "latency": (
        "Offline latency",
        "From vllm bench latency: seconds for one batch. The files do not give the batch or the lengths, "
        "so the rows are not ranked.",
        {
            "Iterations": "iterations",
            "Mean s": "avg_latency",
            "Median s": "p50_latency",
            "p90 s": "p90_latency",
            "p99 s": "p99_latency",
        },
    ),
}


def hosts_section(findings: Findings) -> Iterator[Block]:
    builds: dict[MeasuredHost, dict[tuple[str | None, ...], None]] = {}
    for run in findings.results.runs:
        build = (run.build, *(run.facts.get(key) for key in ("vLLM", "build source", "torch", "transformers")))
        builds.setdefault(run.host, {})[build] = None
    hosts = findings.hosts
    yield Heading("Hosts")
    yield Table(
        [
            {
                "Host": host.name,
                "CPU": host.cpu,
                "Architecture": host.architecture,
                "Physical cores": number(host.physical_cores),
                "NUMA nodes": number(host.numa_nodes),
                "Memory GiB": number(round(host.memory_gib) if host.memory_gib else None),
                "Features": " ".join(host.features) if host.features else None,
                "OS": host.os,
                "Price an hour": number(findings.question.prices.get(host.name or "")),
            }
            for host in hosts
        ]
    )
    columns = ("Build", "vLLM", "Source", "torch", "transformers")
    if rows := [(host, build) for host in hosts for build in sorted(builds.get(host, ()), key=str) if any(build)]:
        yield Table([{"Host": host.name, **dict(zip(columns, build, strict=True))} for host, build in rows])
    if any(run.imported for run in findings.results.runs):
        yield Paragraph(
            "For other tools' files, a folder's name stands for the host, and the workload is inferred from the token "
            "counts. Such files do not say whether each run had a fresh server or a warm cache."
        )


def workloads_section(findings: Findings) -> Iterator[Block]:
    """Why the groups of one family are kept apart."""
    families: dict[str, list[Group]] = {}
    for each in findings.groups:
        families.setdefault(each.group.family, []).append(each.group)
    apart = {family: groups for family, groups in families.items() if len(groups) > 1}
    if apart:
        yield Heading("Not compared with each other")
    for family, groups in apart.items():
        keys = differing(group.description for group in groups)
        yield Paragraph(f"{family} has {plural(len(groups), 'workload')}, which differ in {some(keys, 8)}.")
        yield Table(
            [{"Workload": group.title, **{key: group.description.get(key) for key in keys}} for group in groups]
        )


def describe_workload(group: Group) -> Paragraph:
    parts = "; ".join(
        f"{key} {value[:12] if key.endswith('sha256') else value}" for key, value in group.workload.definition
    )
    precisions = some((series.precision for series in group.series if series.precision), 6)
    models = some((series.example.model or "unknown" for series in group.series), 6)
    offline = " From vllm bench throughput, with no server; total tokens are input plus output." * group.is_offline
    return Paragraph(
        f"Model: {models}{f' ({precisions})' if precisions else ''}. Workload: {parts}. Load: {group.pattern}.{offline}"
    )


def measurements_table(group: Group, findings: Findings) -> Table:
    tail = "p95" if all("p95_ttft_ms" in series.example.metrics for series in group.series) else "p99"
    return Table(
        [_row(group, series, point, tail, findings) for series in group.series for point in series.points.values()]
    )


def load_cell(group: Group, load: Load) -> Cell:
    return Cell(group.name_load(load), load.value)


def _row(group: Group, series: Series, point: Point, tail: str, findings: Findings) -> dict[str, Cell | str | None]:
    output, cores = point.mean("output_throughput"), series.example.host.physical_cores
    tokens_in, tokens_out = point.per_request("total_input_tokens"), point.per_request("total_output_tokens")
    links = [findings.link(run, f"{index}{'*' * (run.status == 'suspect')}") for index, run in enumerate(point.runs, 1)]
    shared = f"as {plural(point.repeats, 'repeat')}" if point.repeats < len(point.runs) else ""
    return {
        "Server": series.name + SUSPECT_MARK * point.suspect,
        "Load": load_cell(group, point.load),
        "Prompts": number(point.load.prompts),
        "Output tok/s": number(output),
        "Total tok/s": number(point.mean("tokens_per_second")),
        "Spread": percent(point.spread("output_throughput")),
        "Per core": number(output / cores if output and cores else None),
        "Req/s": number(point.mean("request_throughput")),
        "TTFT median ms": number(point.mean("median_ttft_ms")),
        f"TTFT {tail} ms": number(point.mean(f"{tail}_ttft_ms")),
        "TPOT median ms": number(point.mean("median_tpot_ms")),
        f"TPOT {tail} ms": number(point.mean(f"{tail}_tpot_ms")),
        "Tokens in": Cell(f"{tokens_in:.1f}", tokens_in) if tokens_in else None,
        "Tokens out": Cell(f"{tokens_out:.1f}", tokens_out) if tokens_out else None,
        "Runs": Cell(shared, links=links),
    }


def offline_sections(findings: Findings) -> Iterator[Block]:
    for kind, (title, explanation, columns) in _OFFLINE.items():
        if runs := [
            run for run in findings.results.runs if run.imported and run.kind == kind and run.status != "invalid"
        ]:
            yield Heading(title)
            yield Paragraph(explanation)
            yield Table(
                [
                    {
                        "Host": run.host.name,
                        "Model": run.model,
                        **{name: number(run.metrics.get(key)) for name, key in columns.items()},
                        "File": Cell(links=[findings.link(run)]),
                    }
                    for run in runs
                ]
            )
