"""Selects the hosts of a play that are ours, without logging in. An inventory also has databases."""

import uuid
from collections.abc import Callable
from functools import cache

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.action_results import SelectedHosts
from vllm_fleet.control.events import Event
from vllm_fleet.control.remote import Remote

_PATTERN = "fleet_hosts"
_FOR_ALL_HOSTS = {_PATTERN, "fleet_decided"}  # A database has these too.
_GIVE_A_STUDY = {"fleet_preset", "fleet_suite", "fleet_models"}
_NAMED_AT_MOST = 10


def select_hosts(remote: Remote) -> SelectedHosts:
    """Returns the hosts that our playbooks take. The variables of an `import_playbook` count as those of -e do."""
    for folder, names in remote.play.unread_variables().items():
        raise FleetError(
            f"Ansible does not give an imported playbook the group_vars and host_vars in {folder}, "
            f"so these would not apply: {', '.join(names)}. "
            "Move them beside the inventory, or use our roles in your play."
        )
    is_ours = _selection_rule(remote, with_the_plays=False)
    targeted = [host for host in remote.play.hosts if _is_in_its_pattern(remote, host)]
    selected = [host for host in targeted if is_ours(host)]
    _note_not_selected(remote, sorted(set(targeted) - set(selected)))
    # No host can be taken out of a group, so each import of our playbooks gets a new one.
    return {"hosts": selected, "group": f"vllm_fleet_{uuid.uuid4().hex}"}


def is_selected(remote: Remote) -> bool:
    """Returns whether a role, in any play, takes this host."""
    if _selection_rule(remote, with_the_plays=True)(remote.name):
        return True
    _note_not_selected(remote, [remote.name])
    return False


def require_matching_patterns(remote: Remote) -> None:
    """Refuses a host pattern with a part that matches nothing. Ansible only warns, and `all:!tow` then takes `two`."""
    patterns = remote.play.patterns
    if pattern := remote.play.variables_of(remote.name, [_PATTERN]).get(_PATTERN):
        patterns.append(pattern)
    if unmatched := remote.play.unmatched(patterns):
        raise FleetError(
            f"The inventory has no host or group that matches {', '.join(unmatched)}, so hosts that you meant to spare "
            f"might be changed. Correct -l, {_PATTERN} or the play's hosts."
        )


def _selection_rule(remote: Remote, with_the_plays: bool) -> Callable[[str], bool]:
    """Returns a function that says whether a host is ours."""
    play = remote.play

    @cache
    def own(host: str) -> set[str]:
        return play.own_variables(host, with_the_plays) - _FOR_ALL_HOSTS

    @cache
    def all_are_meant() -> bool:
        """`--model` or `-e fleet_repeats=5` must not draw a database in, but a whole study from -e is for all."""
        if not any(own(host) for host in play.inventory_hosts):
            return True
        if any(own(host) & _GIVE_A_STUDY for host in play.hosts):
            return False
        return any(name in remote.task_vars for name in _GIVE_A_STUDY)

    return lambda host: bool(own(host)) or all_are_meant()


def _is_in_its_pattern(remote: Remote, host: str) -> bool:
    """Applies a fleet_hosts that is set in the inventory, which Ansible reads only after a play's pattern."""
    pattern = remote.play.variables_of(host, [_PATTERN]).get(_PATTERN)
    if not isinstance(pattern, str | None):
        raise FleetError(f"{_PATTERN}: must be one pattern, such as arm_hosts,xeon_hosts.")
    return not pattern or host in remote.play.hosts_matching(pattern)


def _note_not_selected(remote: Remote, hosts: list[str]) -> None:
    if not hosts:
        return
    named = ", ".join(hosts[:_NAMED_AT_MOST])
    if len(hosts) > _NAMED_AT_MOST:
        named += f" and {len(hosts) - _NAMED_AT_MOST} more"
    remote.emit(Event("note", f"Not selected, because they have no fleet_ variable of their own: {named}."))
