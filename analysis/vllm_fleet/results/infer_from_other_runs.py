"""Fills in what is known of a run only from the other runs and the plans that were read with it."""

from vllm_fleet.common.group_by import group_by
from vllm_fleet.common.local_model_revision import sampled_revision
from vllm_fleet.results.measurement import Run
from vllm_fleet.results.native.study_file import HostStudy
from vllm_fleet.results.run_times import split_by_occasion, started_at


def link_runs(runs: list[Run], studies: list[HostStudy]) -> None:
    ours = [run for run in runs if not run.imported]
    _number_occasions(ours)
    _mark_retries(ours)
    _mark_dropped(ours, studies)
    _share_scores(ours)
    _complete_revisions(ours)


def _number_occasions(runs: list[Run]) -> None:
    """Tells apart studies of one name. A study never makes one attempt twice, so that shows a second study."""
    for same_name in group_by(runs, lambda run: (run.study, run.host.name)).values():
        for number, occasion in enumerate(split_by_occasion(same_name, lambda run: (run.key, run.attempt))):
            for run in occasion:
                run.occasion = number


def _mark_retries(runs: list[Run]) -> None:
    for attempts in group_by(runs, lambda run: (run.study, run.host.name, run.occasion, run.key)).values():
        sound = [run.attempt or 0 for run in attempts if run.is_sound]
        for run in attempts:
            if run.status == "suspect" and (run.attempt or 0) < max(sound):
                run.mark("invalid", "it was suspect, and was measured again")
                run.set_aside = True
            run.retried = bool(sound) and not run.is_sound


def _mark_dropped(runs: list[Run], studies: list[HostStudy]) -> None:
    planned = {(study.study, study.host.name, each.key) for study in studies for each in study.planned}
    by_server = group_by(runs, lambda run: (run.study, run.host.name, run.model_name, run.build, run.variant))
    for same in by_server.values():
        keys = {run: (run.study, run.host.name, run.key) for run in same}
        still_planned = not planned.isdisjoint(keys.values())
        for run, key in keys.items():
            run.dropped = still_planned and key not in planned


def _share_scores(runs: list[Run]) -> None:
    """Gives each run its server's quality scores: the latest of its own study, and else the nearest in time.

    A study checks a server again when its rows or the check change, and keeps the server's other runs.
    """
    all_checks = [run for run in runs if run.scores and run.is_sound]
    checks = group_by(all_checks, lambda run: (run.host.name, run.fingerprint))
    for run in runs:
        scored = checks.get((run.host.name, run.fingerprint))
        if not scored or run.scores:
            continue
        if own := [check for check in scored if (check.study, check.occasion) == (run.study, run.occasion)]:
            run.scores = max(own, key=lambda check: (not check.dropped, started_at(check))).scores
        else:
            distances = [(check.study != run.study, abs(started_at(check) - started_at(run))) for check in scored]
            run.scores = scored[distances.index(min(distances))].scores


def _complete_revisions(runs: list[Run]) -> None:
    """Gives a run whose revision hashes only a sample of the weights the whole revision of its repeats.

    Otherwise it could be grouped with a fine-tune that has the same sample.
    """
    for repeats in group_by(runs, lambda run: (run.study, run.host.name, run.fingerprint)).values():
        by_revision = group_by(repeats, lambda run: run.facts.get("model revision", ""))
        for revision in by_revision:
            if sampled_revision(revision) != revision:
                for run in by_revision.get(sampled_revision(revision), []):
                    run.facts = {**run.facts, "model revision": revision}
