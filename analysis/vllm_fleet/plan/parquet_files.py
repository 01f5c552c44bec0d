"""Reads Parquet on the controller, because vLLM's venv cannot."""

import json
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import make_private_folder
from vllm_fleet.common.hashing import file_sha256
from vllm_fleet.prompts.json_rows import MAX_ROW_CHARACTERS

# Many times what a study sends. Later rows are not read.
MAX_MIB = 128
_ROWS_AT_ONCE = 16


def as_json_lines(path: Path, folder: Path) -> Path:
    """Return a private file in `folder` with the Parquet file's first rows. It is made once for each content."""
    target = folder / f"{file_sha256(path)[:24]}.jsonl"
    if target.exists():
        return target
    partial = target.with_suffix(f".{os.getpid()}")
    try:
        make_private_folder(folder)
        partial.touch(0o600)
        with partial.open("wb") as file:
            for line in _lines(path):
                file.write(line)
                if file.tell() > MAX_MIB * 2**20:
                    break
        return partial.replace(target)
    except OSError as error:
        raise FleetError(f"{folder}: cannot be written ({error.strerror}). Check it, or set fleet_cache_dir.") from None
    finally:
        partial.unlink(missing_ok=True)


def parquet_rows(path: Path) -> Iterator[object]:
    return map(json.loads, _lines(path))


def _as_json(value: object) -> object:
    """Returns a stand-in for a value that JSON lacks, so that a row still shows that it has a picture's bytes."""
    return value.isoformat() if isinstance(value, datetime) else {"type": type(value).__name__}


def _lines(path: Path) -> Iterator[bytes]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                for row in batch.to_pylist():
                    line = json.dumps(row, default=_as_json, ensure_ascii=False)
                    if len(line) >= MAX_ROW_CHARACTERS:
                        raise FleetError(
                            f"{path}: a row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Remove it."
                        )
                    yield line.encode() + b"\n"
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise FleetError(f"{path}: is not whole Parquet ({cause}). Save or download it again.") from None
