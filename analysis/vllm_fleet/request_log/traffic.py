"""Every request of a log as a few numbers, with none of its text. A study keeps this, to count hosts from."""

import io
import zipfile
import zlib
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.formats import FORMAT_VERSION

NO_PARENT = -1
Counts = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Traffic:
    """One item for each request, in the log's order.

    The prompts form a tree: a request has its first `shared` tokens from its `parent`, which is the earlier request
    that brought the last of them.
    """

    times: NDArray[np.float64]  # In seconds. Empty if the log has none.
    prompts: Counts  # In tokens, as stated or estimated.
    replies: Counts  # 0 where the log does not say.
    texts: Counts  # Of a request to an embedding model or a reranker, and otherwise 1.
    conversations: Counts  # Equal for the requests of one.
    parents: Counts
    shared: Counts

    def __len__(self) -> int:
        return len(self.prompts)

    def as_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, format_version=FORMAT_VERSION, **vars(self))
        return content.getvalue()


def read_traffic(path: Path) -> Traffic:
    """Raises FleetError, with a clause that says why, if the file cannot be used."""
    try:
        with np.load(path) as stored:
            if stored["format_version"] > FORMAT_VERSION:
                raise FleetError(f"{path.name} is from a later release of vllm-fleet")
            return Traffic(**{field.name: stored[field.name] for field in fields(Traffic)})
    except FileNotFoundError:
        raise FleetError(f"{path.name}, which has the log's times and lengths, is not in the study's folder") from None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise FleetError(f"{path.name}, which has the log's times and lengths, is damaged") from None
