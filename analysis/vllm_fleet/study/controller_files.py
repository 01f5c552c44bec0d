"""Files on the controller that variables name."""

from pathlib import Path

from vllm_fleet.common.errors import FleetError


def controller_file(source: str, variable: str) -> Path:
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise FleetError(f"{variable}: there is no file {path} on the controller. Give a file's path, or a URL.")
    return path
