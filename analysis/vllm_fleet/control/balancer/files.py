"""Brings the balancer's configuration and the alert rules up to date when a host's served servers have changed."""

import fcntl
from collections.abc import Callable, Collection
from ipaddress import ip_address
from pathlib import Path

from vllm_fleet.common.errors import DamagedFile
from vllm_fleet.common.files import write_atomically
from vllm_fleet.common.run_folders import SERVING_FOLDER
from vllm_fleet.contract.action_results import ServedListing
from vllm_fleet.contract.plan import ServingPlan
from vllm_fleet.contract.replay import Routing
from vllm_fleet.control.balancer.alerts import alert_rules
from vllm_fleet.control.balancer.haproxy import haproxy_config
from vllm_fleet.control.balancer.served_hosts import Backend, remember, remembered
from vllm_fleet.control.balancer.stored_counts import StoredCounts
from vllm_fleet.control.remote import Remote
from vllm_fleet.kinds import CLIENT_KINDS
from vllm_fleet.study.slo import parse_slo

HAPROXY_FILE = "haproxy.cfg"
ALERTS_FILE = "alerts.yml"


def serving_folder(remote: Remote) -> Path:
    return remote.study_folder.with_name(SERVING_FOLDER)


def enter_servers(remote: Remote, plan: ServingPlan, listings: list[ServedListing]) -> Path | None:
    """Returns the folder that has the files, if they could be written."""
    counts = StoredCounts(remote)  # Before the lock, for which the other hosts wait.

    def change(earlier: list[Backend]) -> list[Backend]:
        by_name = {each["server"]: each for each in earlier}
        backends = [each for each in earlier if each["server"] in plan["keep"]]
        for listing in listings:
            backends.append(_backend(remote, plan, listing, counts, by_name.get(listing["name"])))
        return backends

    return _update(remote, change)


def drop_servers(remote: Remote, names: Collection[str] | None) -> None:
    """Takes these of the host's servers out of the files, or for None all of them."""
    if serving_folder(remote).is_dir():
        _update(remote, lambda own: [each for each in own if names is not None and each["server"] not in names])


def _update(remote: Remote, change: Callable[[list[Backend]], list[Backend]]) -> Path | None:
    """The host has changed by now, so a fault on the controller is a warning, and does not stop a rollout."""
    folder = serving_folder(remote)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            remember(folder, remote.name, change(remembered(folder, [remote.name])))
            served = remembered(folder, remote.play.inventory_hosts)
            for name, text_of in ((HAPROXY_FILE, haproxy_config), (ALERTS_FILE, alert_rules)):
                if served:
                    write_atomically(folder / name, text_of(served).encode(), mode=0o666)
                else:
                    (folder / name).unlink(missing_ok=True)
    except (OSError, DamagedFile) as error:
        remote.warn(f"The balancer's files in {folder} are out of date: {error}")
        return None
    return folder


def _backend(
    remote: Remote, plan: ServingPlan, listing: ServedListing, counts: StoredCounts, earlier: Backend | None
) -> Backend:
    server = plan["servers"][listing["name"]]
    slo: str | None = None
    routing: Routing = "least connections"
    highest_rate: float | None = None
    if earlier:  # A lost report or a new fleet_study must not undo the routing that the fleet was sized for.
        slo, routing, highest_rate = earlier["slo"], earlier["routing"], earlier["highest_rate"]
    count = counts.find(plan["host"], server["model"], server["variant"])
    if count:
        slo, highest_rate = count.slo, count.rate_a_host
        if count.fleet["hosts"] > 1:  # One host has no routing.
            routing = count.fleet["routing"]
    slo = remote.study.slo or slo
    limits = parse_slo(slo).on(CLIENT_KINDS[server["kind"]].slo_latencies) if slo else None
    return {
        "host": remote.name,
        "server": listing["name"],
        "model": listing["model"],
        "address": listing["url"].removeprefix("http://"),
        "port": listing["port"],
        "is_public": listing["needs_key"] and not ip_address(listing["listen"]).is_loopback,
        "slo": str(limits) if limits else None,
        "routing": routing,
        "highest_rate": highest_rate,
    }
