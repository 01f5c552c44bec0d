"""The file in which a host gets its sample of a log."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Union

from vllm_fleet.prompts.request import Request
from vllm_fleet.prompts.retrieval_texts import Texts

AnyRequest = Union[Request, Texts]


@dataclass(frozen=True)
class Sample:
    requests: list[AnyRequest]
    long_request: AnyRequest  # Only a hundredth of the log's requests need a longer context.

    def as_bytes(self) -> bytes:
        return "".join(json.dumps(asdict(each)) + "\n" for each in (self.long_request, *self.requests)).encode()


def read_sample(path: Path) -> Sample:
    requests: list[AnyRequest] = []
    with path.open(encoding="utf-8") as lines:
        for fields in map(json.loads, lines):
            requests.append(Texts(**fields) if "texts" in fields else Request(**fields))
    return Sample(requests[1:], requests[0])
