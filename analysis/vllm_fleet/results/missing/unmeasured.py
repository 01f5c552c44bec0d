"""Finds what the studies were to measure and lack, or have only in a damaged copy. No verdict may ignore these."""

from collections.abc import Iterator, Sequence

from vllm_fleet.common.group_by import group_by
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.native.study_file import HostStudy, Planned


class Unmeasured(Planned, frozen=True):
    """A host, a server or a load point that lacks a measurement. A label that is None matches any."""

    why: str
    study: str | None = None
    host: str | None = None
    cannot_work: bool = False  # Sizing or acceptance refused it, so it would win no ranking.
    is_single_run: bool = False  # One lost repeat, attempt or result. That could change a verdict, but bars no ranking.

    def __str__(self) -> str:
        place = [self.host, self.server, self.workload, self.load and str(self.load)]
        return f"{', '.join(part for part in place if part)}: {self.why}"


def find_unmeasured(runs: Sequence[Run], studies: Sequence[HostStudy]) -> list[Unmeasured]:
    """All that is lacking, with the single runs last."""
    by_host = group_by(runs, lambda run: (run.study, run.host.name))
    found = []
    for run in runs:
        if run.lost_result:
            found.append(_lost(run, f"{run.path.parent} is damaged. Collect it from the host again"))
    for study in studies:
        found += _lacking_on_host(study, by_host.get((study.study, study.host.name), []))
    return sorted(dict.fromkeys(found), key=lambda each: each.is_single_run)


def _lacking_on_host(study: HostStudy, runs: Sequence[Run]) -> Iterator[Unmeasured]:
    name = study.host.name
    if not (study.problems or study.skipped or study.planned or runs):
        yield Unmeasured(why="the host is in the study, and has no run", study=study.study, host=name)
    for problem in study.problems:
        yield Unmeasured(why=problem.rstrip("."), study=study.study, host=name)
    for skipped in study.skipped:
        why = f"it was skipped. {' '.join(skipped.reasons[:1])}".rstrip(". ")
        labels = skipped.model_dump(exclude={"reasons"})
        yield Unmeasured(why=why, study=study.study, host=name, cannot_work=True, **labels)
    by_key = group_by(runs, lambda run: run.key)
    refused = set()
    for each in study.planned:
        if any(run.bars_its_server for run in by_key.get(each.key, [])):
            refused.add(each.server)
    for repeats in group_by(study.planned, lambda each: (each.server, each.workload, each.load)).values():
        if repeats[0].server in refused:
            why = "it does not cope with the log's requests"
            labels = dict(repeats[0]) | {"workload": None, "load": None, "key": None}
            yield Unmeasured(why=why, study=study.study, host=name, cannot_work=True, **labels)
        else:
            yield from _lacking_at_point(study, repeats, by_key)
    for each in study.planned:
        attempts = by_key.get(each.key, [])
        numbers = {run.attempt for run in attempts if run.attempt}
        if len(numbers) < max(numbers, default=0):  # The lost attempt may have been a crash.
            remedy = "Collect it from the host again, or measure afresh under another fleet_study"
            yield _lost(attempts[0], f"an earlier attempt at repeat {attempts[0].repeat} is lost. {remedy}")


def _lacking_at_point(
    study: HostStudy, repeats: list[Planned], by_key: dict[str | None, list[Run]]
) -> Iterator[Unmeasured]:
    made = [by_key[each.key] for each in repeats if each.key in by_key]
    if not any(run.is_sound for attempts in made for run in attempts):
        why = "it was planned, and every run of it is invalid" if made else "it was planned, and has no run"
        if lower := repeats[0].passed_over_after:
            why = f"it was passed over, because {lower} clearly missed the study's SLO (fleet_stop_at_slo)"
        yield Unmeasured(why=why, study=study.study, host=study.host.name, **dict(repeats[0]))
    lacking = sum(each.key not in by_key and not each.passed_over_after for each in repeats)
    if made and lacking:
        count = f"{lacking} of its {lacking + len(made)} planned runs"
        yield _lost(made[0][0], f"it lacks {count}. Run the study again to make or fetch the rest")


def _lost(run: Run, why: str) -> Unmeasured:
    return Unmeasured(
        why=why,
        study=run.study,
        host=run.host.name,
        server=" / ".join(filter(None, (run.model_name, run.build))),
        model=run.model_name,
        build=run.build,
        variant=run.variant,
        workload=run.workload.name,
        load=run.load,
        is_single_run=True,
    )
