"""Reads the options that a study's last report was made with, from its report.json."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from vllm_fleet.common.run_folders import SUMMARY_FILE
from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.contract.action_results import ReportOptions
from vllm_fleet.contract.formats import REPORT_FORMAT
from vllm_fleet.migrations import NewerFormat, NotMigrated, migrate
from vllm_fleet.report.options import Options, agreed_options
from vllm_fleet.results.find_files import REPORT_JSON
from vllm_fleet.results.json_documents import read_documents
from vllm_fleet.results.measurement import UnreadableError
from vllm_fleet.study.invocation import saved_invocation


class _SavedOptions(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    baseline: str | None = None
    slo: str | None = None
    prices: dict[str, PositiveFloat] = {}
    price_source: str | None = None
    target_rate: PositiveFloat | None = None
    currency: str | None = None
    min_score: float | None = Field(None, ge=0, le=1)


def read_saved_options(paths: Sequence[Path], given: Collection[str] = ()) -> Options:
    """Returns the options of the reports in these folders or, where there is none, of the studies just below.

    The options that are `given` anew are left unset, so that the studies need not agree on them.
    """
    found, conflicts = _read_all(paths)
    kept = {name: _SavedOptions(**each.model_dump(exclude=set(given))) for name, each in found.items()}
    prices: dict[str, float] = {}
    for host in sorted({host for each in kept.values() for host in each.prices}):
        listed = {each.prices[host] for each in kept.values() if host in each.prices}
        if len(listed) == 1:
            prices[host] = listed.pop()
        else:
            conflicts.append(f"The price of {host} differs between studies, so none is used. Give --prices.")
    by_study: dict[str, ReportOptions] = {
        name: {
            "baseline": each.baseline,
            "slo": each.slo,
            "target_rate": each.target_rate,
            "currency": each.currency,
            "min_score": each.min_score,
        }
        for name, each in kept.items()
    }
    options = agreed_options(by_study, prices, "studies")
    conflicts += options.conflicts
    sources = {each.price_source for each in kept.values() if each.prices}
    if len(sources) == 1:
        options = replace(options, price_source=sources.pop())
    if len(kept) == 1:
        options = replace(options, invocation=saved_invocation(Path(next(iter(kept)))))
    return replace(options, conflicts=conflicts, baseline_is_saved=True)


def _read_all(paths: Sequence[Path]) -> tuple[dict[str, _SavedOptions], list[str]]:
    """Returns the options by folder, and a sentence for each report that cannot be read."""
    kept = {}
    damaged = []
    for folder in sorted({folder for path in paths for folder in _reported_folders(path)}):
        path = folder / REPORT_JSON
        try:
            document = read_documents(path)[0]
            if dig(document, "format") == REPORT_FORMAT:
                kept[os.path.relpath(folder)] = _SavedOptions.model_validate(migrate(REPORT_FORMAT, document, path))
        except NewerFormat as error:
            damaged.append(str(error))
        except (UnreadableError, ValidationError, NotMigrated):
            damaged.append(f"{path} is damaged, so its SLO and prices are lost. Give them again.")
    return kept, damaged


def _reported_folders(path: Path) -> list[Path]:
    if (path / REPORT_JSON).is_file():
        return [path]
    studies = {summary.parents[1] for summary in path.glob(f"*/*/{SUMMARY_FILE}")}
    return [study for study in studies if (study / REPORT_JSON).is_file()]
