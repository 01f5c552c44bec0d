"""The controller's private cache: what it downloads for hosts, and what it has read of request logs."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import make_private_folder
from vllm_fleet.study.schema import Study


def cache_folder(study: Study) -> Path:
    return Path(study.cache_dir).expanduser().absolute()


@contextmanager
def locked(folder: Path, variable: str = "fleet_cache_dir") -> Iterator[Path]:
    """Locks a folder that the variable names, so that one host's task fills it and the others find it done."""
    try:
        make_private_folder(folder)
        with (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield folder
    except OSError as error:
        raise FleetError(f"{error}. Check {variable} and its disk.") from None
