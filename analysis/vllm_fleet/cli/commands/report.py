"""`vllm-fleet report`."""

from pathlib import Path
from typing import Annotated

import typer

from vllm_fleet.cli import options


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Result files or folders, of any tool.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the report into.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="SELECTION", help="What to compare against, such as arm1 or build=0.30.0.")
    ] = None,
    slo: options.Slo = None,
    prices: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Hourly prices by host name: CSV, YAML or JSON.")
    ] = None,
    target_rate: Annotated[
        float | None, typer.Option(metavar="N", help="Requests a second for which to count the hosts needed.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print report.json instead of the headline.")] = False,
) -> None:
    """Write a report: Markdown, HTML, CSV and JSON."""
    from vllm_fleet.compare.prices import read_prices
    from vllm_fleet.report.write import write_report

    hourly = read_prices(prices) if prices else None
    summary = write_report(paths, out, baseline=baseline, slo=slo, prices=hourly, target_rate=target_rate)
    if as_json:
        print((out / "report.json").read_text(encoding="utf-8"), end="")
    else:
        print(f"{summary.headline}\n\nReport: {summary.path}")
