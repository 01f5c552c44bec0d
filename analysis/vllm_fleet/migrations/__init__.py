"""Brings a stored file to today's format as it is read, one version at a time. No other code knows an old shape.

The file itself stays as it is. A step takes a document and the path that it came from, so that it can read the files
beside it, and returns the document in the next version's shape. This runs on hosts too.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from vllm_fleet.common.errors import DamagedFile, FleetError
from vllm_fleet.common.files import read_json
from vllm_fleet.contract import formats
from vllm_fleet.migrations import host_1_to_2, results_1_to_2

Step = Callable[[dict[str, Any], Path], dict[str, Any]]


def _unchanged(document: dict[str, Any], path: Path) -> dict[str, Any]:
    return document


# For each kind of file: the step from version 1 to 2, then that from 2 to 3, and so on.
STEPS: dict[str, list[Step]] = {
    formats.RUN_FORMAT: [results_1_to_2.run],
    formats.STUDY_FORMAT: [results_1_to_2.study],
    formats.TUNING_FORMAT: [results_1_to_2.tuning],
    formats.REPORT_FORMAT: [_unchanged],
    formats.DECISION_FORMAT: [_unchanged],
    formats.MANIFEST_FORMAT: [host_1_to_2.manifest],
    formats.ACTIVE_STUDY_FORMAT: [host_1_to_2.active_study],
    formats.LAUNCHED_PLAN_FORMAT: [host_1_to_2.launched_plan],
    formats.SERVED_SERVER_FORMAT: [host_1_to_2.served_server],
    formats.JOURNAL_FORMAT: [host_1_to_2.journal],
}


class NewerFormat(FleetError):
    """A later release wrote the file."""

    def __init__(self, path: Path, version: int) -> None:
        newest = formats.FORMAT_VERSION
        self.cause = f"it has format_version {version}, and this vllm-fleet reads up to {newest}. Upgrade vllm-fleet"
        super().__init__(f"{path}: {self.cause}.")


class NotMigrated(DamagedFile):
    """The file does not have the shape of the version that it names."""

    def __init__(self, path: Path, fault: str) -> None:
        self.fault = fault
        super().__init__(f"{path} is damaged ({fault}). Delete it, then run the same command again.")


def read_stored(kind: str, path: Path) -> Any:
    """Return the file's document in today's format, or None if there is no such file."""
    document = read_json(path)
    return None if document is None else migrate(kind, document, path)


def migrate(kind: str, document: object, path: Path) -> Any:
    """Return a document of this kind in today's format. The caller declares its type.

    Version 1 wrote no `format_version` in a host's state, so a document without one is of that version.
    """
    if not isinstance(document, dict):
        raise NotMigrated(path, "it is not a JSON object")
    version = document.get("format_version", 1)
    if type(version) is not int or version < 1:
        raise NotMigrated(path, "it has no valid format_version")
    if version > formats.FORMAT_VERSION:
        raise NewerFormat(path, version)
    for step in STEPS[kind][version - 1 :]:
        try:
            document = step(document, path)
        except KeyError as error:
            raise NotMigrated(path, f"it lacks {error}") from None
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise NotMigrated(path, str(error)) from None
    return {**document, "format_version": formats.FORMAT_VERSION}
