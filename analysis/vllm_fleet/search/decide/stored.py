"""Keeps a decision in its study's folder, and takes it up again."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.files import write_json
from vllm_fleet.contract.formats import DECISION_FORMAT
from vllm_fleet.migrations import read_stored
from vllm_fleet.results.native.decision import DECISION_FILE, Candidate, Decision


def store_decision(folder: Path, decision: Decision) -> None:
    write_json(folder / DECISION_FILE, decision.model_dump())


def stored_decision(folder: Path, requests: str) -> Decision:
    """Returns a new one unless there is one for these requests. The hosts then find the runs that still count."""
    with suppress(DamagedFile, ValueError):
        document = read_stored(DECISION_FORMAT, folder / DECISION_FILE)
        if document and (decision := Decision.model_validate(document)).requests == requests:
            return decision
    return Decision(requests=requests, has_ended=True)


def resumed(
    earlier: Decision, wanted: Sequence[Candidate], failures: Mapping[str, str], ids: Collection[str]
) -> Decision:
    """Returns the decision to go on with.

    `wanted` are the candidates of the hosts that were read just now, and `ids` are all models that were asked for.
    A host that was released counts with its runs, whether it is gone or left out. One that failed is still awaited.
    """
    read = {each.host for each in wanted}
    candidates = []
    for fresh in wanted:
        own = []
        for each in earlier.candidates:
            if (each.host, each.tuned_from or each.server, each.fingerprint) == (
                fresh.host,
                fresh.server,
                fresh.fingerprint,
            ):
                own.append(each)
        candidates += own or [fresh]
    if earlier.has_ended:  # What could not work may have been mended. A killed search keeps its place.
        for each in candidates:
            if each.refusal:
                each.refusal, each.starts, each.keys = None, 0, []
    away = {*earlier.released, *failures} - read
    candidates += [each for each in earlier.candidates if each.host in away and each.model_id in ids]
    is_continued = any(each.keys for each in candidates)
    return Decision(
        requests=earlier.requests,
        candidates=candidates,
        seconds=earlier.seconds if is_continued else 0,
        host_seconds=earlier.host_seconds if is_continued else {},
        released=[host for host in earlier.released if host in away or not earlier.has_ended],
        failed_hosts={host: cause for host, cause in failures.items() if host not in earlier.released},
    )
