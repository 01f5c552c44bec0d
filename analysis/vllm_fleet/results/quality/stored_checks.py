"""Finds the quality checks of a study and of its searches, which make none of their own for most servers."""

from contextlib import suppress
from pathlib import Path

from vllm_fleet.common.run_folders import RECORD_FILE, is_search_of
from vllm_fleet.results.json_documents import read_documents
from vllm_fleet.results.measurement import Run, UnreadableError
from vllm_fleet.results.native.reader import read_run


def checks_of_study(folder: Path) -> list[Run]:
    searches = [each for each in sorted(folder.parent.glob("*")) if is_search_of(each.name, folder.name)]
    checks = []
    for study in (folder, *searches):
        for path in sorted(study.glob(f"*/runs/*quality_concurrency*/{RECORD_FILE}")):
            with suppress(UnreadableError):  # That study's own report names it.
                checks.append(read_run(path, read_documents(path)[0], {}))
    return [check for check in checks if check.own_scores and check.is_sound]


def checks_behind_searches(runs: list[Run]) -> list[Run]:
    """For the runs of searches, the checks of the studies that they began from, unless those are among the runs."""
    examples = {run.study: run for run in runs if run.study}
    checks = {}
    for name, run in examples.items():
        results = run.path.absolute().parent.parent.parent.parent.parent  # Above STUDY/HOST/runs/RUN/FILE.
        for study in sorted(results.glob("*")):
            if is_search_of(name, study.name):
                checks.update({check.identity: check for check in checks_of_study(study)})
    known = {run.identity for run in runs if run.own_scores}
    return [check for identity, check in checks.items() if identity not in known]
