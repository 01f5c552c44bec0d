"""Copies to a host what it lacks of the user's own files, and in a closed network of all that it would download."""

from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath

from vllm_fleet.common.progress import reporting_progress
from vllm_fleet.contract.action_results import Work
from vllm_fleet.contract.host_commands import MAKE_FOLDERS, RENEW_CLAIM
from vllm_fleet.control.airgap.downloads import relay
from vllm_fleet.control.provision.claim import this_controller
from vllm_fleet.control.remote import Remote
from vllm_fleet.study.controller_cache import cache_folder


def deliver(remote: Remote, work: Work, lacking: list[str]) -> bool:
    """Copies those of the paths that a step lacks which come from the controller. Returns whether it copied any."""
    uploads = [upload for upload in work["plan"]["uploads"] if upload["dest"] in lacking]
    if remote.study.closed_network:
        with showing_progress(remote, "downloading on the controller", cache_folder(remote.study)):
            uploads += relay(remote.study, work, lacking, remote.warn)
    if uploads:
        remote.call(RENEW_CLAIM(this_controller()))  # Downloading may have taken longer than the claim lasts.
        remote.call(MAKE_FOLDERS([str(PurePosixPath(upload["dest"]).parent) for upload in uploads]))
    changed = False
    for number, upload in enumerate(uploads, 1):
        source = Path(upload["src"])
        doing = f"copying {source.name} ({source.stat().st_size / 10**6:,.0f} MB, file {number} of {len(uploads)})"
        with showing_progress(remote, doing):  # It arrives in a folder that only Ansible knows.
            changed |= remote.transport.upload(upload["src"], upload["dest"], upload.get("mode", "0644"))
        remote.call(RENEW_CLAIM(this_controller()))
    return changed


def describe_progress(doing: str, seconds: float, written: int | None) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    elapsed = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
    if written is None:
        return f"{doing}, for {elapsed}"
    return f"{doing}, {written / 10**6:,.0f} MB written in {elapsed}"


def showing_progress(remote: Remote, doing: str, *growing: Path) -> AbstractContextManager[None]:
    def report(seconds: float, written: int | None) -> None:
        remote.say_progress(describe_progress(doing, seconds, written))

    return reporting_progress(report, growing)
