"""Has the controller fetch and read a study's request logs, with progress, before a host is planned."""

import os
from collections.abc import Iterable
from contextlib import suppress

from vllm_fleet.common.downloads import fetch
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import PRIVATE_FILE, read_if_present, write_atomically
from vllm_fleet.common.secrets import hide
from vllm_fleet.contract.request_log import traffic_file
from vllm_fleet.control.provision.secrets import download_secrets
from vllm_fleet.control.provision.upload import showing_progress
from vllm_fleet.control.remote import Remote
from vllm_fleet.plan.request_logs import downloaded_copy, stored_log
from vllm_fleet.study.controller_cache import locked
from vllm_fleet.study.schema import Study
from vllm_fleet.study.types import is_url


def prepare_logs(remote: Remote) -> None:
    study = remote.study
    for name, workload in study.workloads.items():
        if workload.dataset != "prompts" or not workload.source:
            continue
        with showing_progress(remote, f"reading the requests of {name}"):
            if is_url(workload.source):
                _download(study, name, workload.source)
            with suppress(FleetError):  # The plan says it, if a server needs this workload.
                stored_log(study, name)


def keep_traffic(remote: Remote, workloads: Iterable[str]) -> None:
    """Puts the times and lengths of these workloads' logs in the study's folder, so that a report needs no log."""
    if remote.check_mode:
        return
    for name in workloads:
        log = stored_log(remote.study, name)
        copy = remote.study_folder / traffic_file(log.summary.profile)
        content = log.traffic.read_bytes()
        if read_if_present(copy) != content:
            write_atomically(copy, content)


def _download(study: Study, name: str, url: str) -> None:
    workload = study.workloads[name]
    copy = downloaded_copy(study, workload)
    secrets = download_secrets(study)
    if study.closed_network:  # Otherwise these settings are the hosts', and name their files.
        os.environ.update(secrets["download_env"])
    with locked(copy.parent):
        try:
            if not copy.exists():
                fetch(url, copy, workload.sha256, mode=PRIVATE_FILE)
        except FleetError as error:
            cause = hide(str(error), secrets["hidden"])
            raise FleetError(
                f"fleet_workloads.{name}.source: the controller reads a request log, and there {cause} "
                "Or save the file on the controller, and give its path."
            ) from None
