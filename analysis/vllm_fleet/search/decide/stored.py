"""Keeps a decision in its study's folder, and takes it up again."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.files import write_json
from vllm_fleet.common.group_by import group_by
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


def resumed(earlier: Decision, wanted: Sequence[Candidate], failures: Mapping[str, str], terms: str) -> Decision:
    """Returns the decision to go on with. `wanted` are the candidates of the hosts that were read just now.

    A host that could not be read counts with its runs. So does a released one that is left out, while the terms
    under which it fell behind still hold.
    """
    candidates = []
    for fresh in wanted:
        candidates += _kept_of(fresh, earlier) or [fresh]
    away = set(failures)
    if earlier.terms == terms:
        away |= set(earlier.released) - {each.host for each in wanted}
    for host in sorted(away):
        candidates += _of_an_unread_host(host, earlier, wanted)
    is_continued = any(each.keys for each in candidates)
    return Decision(
        requests=earlier.requests,
        terms=terms,
        candidates=candidates,
        seconds=earlier.seconds if is_continued else 0,
        host_seconds=earlier.host_seconds if is_continued else {},
        released=[host for host in earlier.released if host in away or not earlier.has_ended],
        failed_hosts={host: cause for host, cause in failures.items() if host not in earlier.released},
    )


def _kept_of(fresh: Candidate, earlier: Decision) -> list[Candidate]:
    """The same server, and what tuning made of it. A killed search keeps its place, and any other retries refusals."""
    kept = []
    for each in earlier.candidates:
        is_of_that_server = each.host == fresh.host and fresh.server in (each.server, each.tuned_from)
        if not is_of_that_server or each.fingerprint != fresh.fingerprint:
            continue
        if each.refusal and earlier.has_ended:
            each = each.model_copy(update={"refusal": None, "starts": 0, "keys": []})
        kept.append(each)
    return kept


def _of_an_unread_host(host: str, earlier: Decision, wanted: Sequence[Candidate]) -> list[Candidate]:
    """Its candidates of the models that are still wanted, and an unmeasured one for each model that is new."""
    stored = [each for each in earlier.candidates if each.host == host]
    if not stored:
        return []
    candidates = []
    for model_id, same in group_by(wanted, lambda each: each.model_id).items():
        unmeasured = same[0].model_copy(update={"host": host, "price": stored[0].price, "fingerprint": ""})
        candidates += [each for each in stored if each.model_id == model_id] or [unmeasured]
    return candidates
