"""Closes to other accounts what earlier releases left open, on a host and on the controller."""

from contextlib import suppress

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import close_to_others
from vllm_fleet.common.run_folders import close_results
from vllm_fleet.contract.host_commands import KEEP_PRIVATE
from vllm_fleet.control.remote import Remote
from vllm_fleet.study.controller_cache import cache_folder


def keep_private(remote: Remote, forget_keys: bool = False) -> None:
    """Closes the host's private files. With `forget_keys`, a host that serves nothing any more is left with no key."""
    if not remote.check_mode:
        remote.call(KEEP_PRIVATE({"forget_keys": forget_keys}))


def close_controller_folders(remote: Remote) -> None:
    """Closes every study's results, and the downloaded datasets."""
    if remote.check_mode:
        return
    for study_folder in remote.study_folder.parent.glob("*/"):
        close_results(study_folder)
    with suppress(FleetError):  # `collect` works even if the other variables are wrong.
        close_to_others(cache_folder(remote.study) / "files")
