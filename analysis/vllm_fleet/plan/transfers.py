"""Files that a host needs: copied from the controller, or downloaded there."""

from dataclasses import dataclass, field
from pathlib import Path

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hashing import digest, file_sha256
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.common.secrets import conceal_url
from vllm_fleet.contract.plan import Download, Upload
from vllm_fleet.study.controller_files import controller_file
from vllm_fleet.study.types import is_url


@dataclass
class Staging:
    """The uploads and downloads of a plan, gathered as it is made."""

    paths: HostPaths
    uploads: dict[str, Upload] = field(default_factory=dict)
    downloads: dict[str, Download] = field(default_factory=dict)

    def stage(self, source: str, sha256: str | None, name: str, variable: str) -> str:
        """Return the file's path on the host, which changes when its content does."""
        if is_url(source):
            target = self.paths.files / digest([source, sha256]) / name
            self.downloads[str(target)] = {
                "url": conceal_url(source),
                "sha256": sha256,
                "path": str(target),
                "variable": variable,
            }
            return str(target)
        path = controller_file(source, variable)
        actual = checked_sha256(path, sha256, variable)
        target = self.paths.files / actual[:12] / name
        self.uploads[str(target)] = {"src": str(path), "dest": str(target)}
        return str(target)

    def stage_private(self, path: Path) -> str:
        """Stages a file of our cache that holds a user's requests, and returns its path on the host."""
        target = self.stage(str(path), None, path.name, "fleet_cache_dir")
        self.uploads[target]["mode"] = "0600"
        return target


def checked_sha256(path: Path, expected: str | None, variable: str) -> str:
    actual = file_sha256(path)
    if expected and actual != expected:
        raise FleetError(f"{variable}: {path} has the checksum {actual}, not {expected}. Correct one or the other.")
    return actual
