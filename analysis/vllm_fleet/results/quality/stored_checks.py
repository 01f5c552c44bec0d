"""Finds the quality checks of a study and of its searches, which make none of their own for most servers."""

from contextlib import suppress
from pathlib import Path

from vllm_fleet.common.run_folders import RECORD_FILE, SEARCHES, search_study_name
from vllm_fleet.results.json_documents import read_documents
from vllm_fleet.results.measurement import Run, UnreadableError
from vllm_fleet.results.native.reader import read_run


def checks_of_study(folder: Path) -> list[Run]:
    checks = []
    for study in (folder, *(folder.with_name(search_study_name(folder.name, search)) for search in SEARCHES)):
        for path in sorted(study.glob(f"*/runs/*quality_concurrency*/{RECORD_FILE}")):
            with suppress(UnreadableError):  # That study's own report names it.
                checks.append(read_run(path, read_documents(path)[0], {}))
    return [check for check in checks if check.own_scores and check.is_sound]


def checks_behind_searches(runs: list[Run]) -> list[Run]:
    """For the runs of searches, the checks of the studies that they began from, unless those are among the runs."""
    searched = {
        run.path.absolute().parents[3] for run in runs if not run.imported and len(run.path.absolute().parents) > 4
    }
    known = {run.identity for run in runs if run.own_scores}
    checks = {}
    for folder in sorted(searched):
        search = folder.name.rpartition("-")[2]
        if search not in SEARCHES:
            continue
        for study in folder.parent.iterdir():
            if search_study_name(study.name, search) == folder.name and study != folder:
                checks.update({check.identity: check for check in checks_of_study(study)})
    return [check for identity, check in checks.items() if identity not in known]
