"""Learns the lengths of the replies that a log lacks, by letting one server's model stop by itself.

All runs on that subset then have those lengths, so that its servers do equal work.
"""

from __future__ import annotations

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vllm_fleet.common.files import write_atomically, write_json
from vllm_fleet.common.hostpaths import subset_marker
from vllm_fleet.common.untrusted_values import count, dig, json_object
from vllm_fleet.contract.prompt_subsets import SubsetInfo
from vllm_fleet.host.acceptance.send_examples import Examiner, as_whole
from vllm_fleet.host.servers.running_server import RunningServer

_AT_ONCE = 16


def learn_lengths(
    server: RunningServer, name: str, examiner: Examiner, path: Path, subset: SubsetInfo, timeout: float
) -> None:
    """Writes the lengths into the subset and its marker. Raises RunFailed."""
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    caps = list(subset["output_tokens"])

    def length_of(number: int) -> int:
        body = as_whole(examiner.addressed(json.loads(rows[number]["learn"])), caps[number])
        body.pop("n", None)
        body.setdefault("seed", number)  # So that other hosts learn much the same.
        status, text = server.post("/v1/completions" if "prompt" in body else "/v1/chat/completions", body, timeout)
        if status != 200:
            raise examiner.refusal("without a reply", body, status, text)
        return min(count(dig(json_object(text), "usage", "completion_tokens")) or 1, caps[number])

    unknown = subset["lengths_to_learn"]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        lengths = list(pool.map(length_of, unknown))
    at_their_cap = 0
    for number, length in zip(unknown, lengths):
        subset["output_tokens"][number] = rows[number]["output_tokens"] = length
        at_their_cap += length == caps[number]
    owner = path.stat()
    write_atomically(path, "".join(json.dumps(row) + "\n" for row in rows).encode())
    os.chown(path, owner.st_uid, owner.st_gid)
    del subset["lengths_to_learn"]
    subset["learnt"] = {"server": name, "replies": len(unknown), "at_their_cap": at_their_cap}
    write_json(subset_marker(path), subset)
