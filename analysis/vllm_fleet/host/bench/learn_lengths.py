"""Learns the lengths of the replies that a log lacks, by letting one server's model stop by itself.

All runs on that subset then have those lengths, so that its servers do equal work.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from vllm_fleet.common.files import write_atomically, write_json
from vllm_fleet.common.hostpaths import subset_marker
from vllm_fleet.common.untrusted_values import count, dig, json_object
from vllm_fleet.contract.prompt_subsets import SubsetInfo
from vllm_fleet.host.acceptance.send_examples import Examiner
from vllm_fleet.host.bench.hang_watch import HangWatch
from vllm_fleet.upstream.requests import as_whole


def learn_lengths(name: str, examiner: Examiner, watch: HangWatch, path: Path, subset: SubsetInfo) -> None:
    """Writes the lengths that the watched server gives into the subset and its marker. Raises RunFailed."""
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    unknown = subset.pop("lengths_to_learn")
    bodies = []
    for number in unknown:
        body = as_whole(examiner.addressed(json.loads(rows[number]["learn"])), subset["output_tokens"][number])
        body.pop("n", None)
        body.setdefault("seed", number)  # So that other hosts learn much the same.
        bodies.append(body)
    at_their_cap = 0
    for number, body, (status, text) in zip(unknown, bodies, watch.post_all(bodies)):
        if status != 200:
            raise examiner.refusal("without a reply", body, status, text)
        length = count(dig(json_object(text), "usage", "completion_tokens")) or 1
        at_their_cap += length >= subset["output_tokens"][number]
        subset["output_tokens"][number] = rows[number]["output_tokens"] = length
    subset["learnt"] = {"server": name, "replies": len(unknown), "at_their_cap": at_their_cap}
    owner = path.stat()
    write_atomically(path, "".join(json.dumps(row) + "\n" for row in rows).encode())
    os.chown(path, owner.st_uid, owner.st_gid)
    write_json(subset_marker(path), subset)
