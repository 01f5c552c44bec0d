"""`vllm-fleet report`."""

from dataclasses import replace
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
    currency: Annotated[
        str | None, typer.Option(metavar="CODE", help="The prices' currency, such as EUR or $.")
    ] = None,
    target_rate: Annotated[
        float | None, typer.Option(metavar="N", help="Requests a second for which to count the hosts needed.")
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of right replies below which a server cannot win.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Use none of the options kept with the study.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print report.json instead of the headline.")] = False,
) -> None:
    """Write a report: Markdown, HTML, CSV and JSON. An option that is left out is as in the study's own report."""
    from vllm_fleet.compare.prices import read_prices
    from vllm_fleet.report.options import Options, ReportCommand
    from vllm_fleet.report.saved_options import read_saved_options
    from vllm_fleet.report.write import write_report
    from vllm_fleet.study.slo import parse_slo

    given = {
        "baseline": baseline,
        "slo": slo,
        "prices": prices,
        "currency": prices,
        "target_rate": target_rate,
        "min_score": min_score,
    }
    chosen = read_saved_options(paths, [name for name, value in given.items() if value is not None])
    if forget:
        chosen = Options(invocation=chosen.invocation)
    own = options.words(
        out=out,
        baseline=baseline,
        slo=slo,
        prices=prices,
        currency=currency,
        target_rate=target_rate,
        min_score=min_score,
        forget=forget,
    )
    chosen = replace(chosen, report_command=ReportCommand(paths, own))
    if baseline is not None:
        chosen = replace(chosen, baseline=baseline, baseline_is_saved=False)
    if slo is not None:
        chosen = replace(chosen, slo=parse_slo(slo))
    if prices is not None:
        listed = read_prices(prices)
        chosen = replace(chosen, prices=listed.hourly, currency=listed.currency, price_source=listed.source)
    if currency is not None:
        chosen = replace(chosen, currency=currency)
    if target_rate is not None:
        chosen = replace(chosen, target_rate=target_rate)
    if min_score is not None:
        chosen = replace(chosen, min_score=min_score)
    summary = write_report(paths, out, chosen)
    if as_json:
        print((out / "report.json").read_text(encoding="utf-8"), end="")
    else:
        print(f"{summary.headline}\n\nReport: {summary.path}")
