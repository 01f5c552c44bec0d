"""Finds the changes of served servers that would break their clients, and that the user did not ask for.

A value that the user wrote in a variable is a request. A default, a preset's or a suite's value, what `tune` wrote,
and a key in the controller's environment are not. `fleet_allow` asks for a whole kind of change.
"""

from collections.abc import Iterator, Mapping, Sequence

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.untrusted_values import dig
from vllm_fleet.contract.current_servers import CurrentServer, Disruption
from vllm_fleet.contract.plan import ServedServerPlan, SizedServing
from vllm_fleet.contract.rollout_and_status import KeyName
from vllm_fleet.contract.unit_secrets import keys_to_install
from vllm_fleet.study.api_keys import KEY_SOURCES, keys_in_variables
from vllm_fleet.study.schema import Study
from vllm_fleet.upstream.flags import AUTO_TOOL_CHOICE, is_switched_on

_Loss = tuple[Disruption, str]  # With a sentence that says what is lost, and how else to keep it or ask for it.


def unasked_changes(
    study: Study,
    written: Mapping[str, object],
    plan: SizedServing,
    current: Sequence[CurrentServer],
    given_keys: dict[KeyName, str],
) -> list[str]:
    """Return the reasons to refuse the plan. `written` has the user's own variables, and `given_keys` has hashes."""
    if not current:
        return []
    on_host = current[0]["key_hashes"]
    try:
        keys = keys_to_install(plan["keys"], given_keys, on_host)
    except FleetError as error:
        return [str(error)]
    if plan["keep"] and (keys != on_host or plan["listen"] != current[0]["listen"]):
        shared = "keys" if keys != on_host else "address"
        return [
            f"A host's servers share their {shared}, so this would also change {', '.join(plan['keep'])}, which the "
            "filter leaves out. Run it without the filter, or without that change (mind FLEET_API_KEY in the shell)."
        ]
    losses = list(_lost_keys(study, plan, on_host, keys))
    for server in current:
        if server["name"] not in plan["keep"]:
            losses += _losses_of(server, plan, written)
    return [
        f"{sentence}, or give `--allow {kind}` (fleet_allow)." for kind, sentence in losses if kind not in study.allow
    ]


def _losses_of(old: CurrentServer, plan: SizedServing, written: Mapping[str, object]) -> Iterator[_Loss]:
    name = old["name"]
    new = _successor(old, plan)
    if new is None:
        if not written.get("fleet_serve"):
            yield "stop", f"{name} would stop. List in fleet_serve all that the host is to serve"
        return
    if plan["listen"] != old["listen"] and "fleet_listen" not in written:
        yield "address", f"{name} would move from {old['listen']} to {plan['listen']}. Set fleet_listen"
    ports = (["fleet_port"], ["fleet_serve", new["name"], "port"])
    if new["port"] != old["port"] and not _is_written(new["port"], written, *ports):
        yield "address", f"{name} would move from port {old['port']} to {new['port']}. Set its port in fleet_serve"
    model = ["fleet_models", new["model"]]
    served_name = plan["models"][new["model"]]["served_name"]
    names = [served_name, *new.get("other_names", [])]
    lost = [each for each in (old["served_name"], *old["other_names"]) if each not in names]
    if lost and not _is_written(served_name, written, [*model, "served_name"]):
        change = f"{name} would answer to {', '.join(names)}, and its clients ask for {', '.join(lost)}"
        log = " or give it a request log that has those names" if old["other_names"] else ""
        yield "address", f"{change}. Set the model's served_name{log}"
    if old["takes_tools"] and not is_switched_on(new["argv"], AUTO_TOOL_CHOICE):
        yield "tools", f"{name} takes requests with tools, and would refuse them. Set fleet_tool_parser"
    length = int(new["settings"]["max_model_len"])
    limits = (
        ["fleet_max_model_len"],
        [*model, "settings", "max_model_len"],
        ["fleet_variants", new["variant"], "max_model_len"],
    )
    if length < old["max_model_len"] and not _is_written(length, written, *limits):
        change = f"{name} takes requests of {old['max_model_len']} tokens, and would refuse those over {length}"
        remedy = "Set fleet_max_model_len"
        if _is_written(length, written, ["fleet_tuned", new["model"], "max_model_len"]):
            remedy = "Take max_model_len out of fleet_tuned"
        yield "context", f"{change}. {remedy}"
    if dropped := _dropped_tuning(old, new, written):
        yield "tuning", f"{name} would lose its tuned {', '.join(dropped)}. Name its tuned.yml with -i"


def _dropped_tuning(old: CurrentServer, new: ServedServerPlan, written: Mapping[str, object]) -> list[str]:
    """The tuned settings that would change only because fleet_tuned no longer has the model."""
    if dig(written, "fleet_tuned", new["model"]) is not None:
        return []
    dropped = []
    for setting, value in old["tuned"].items():
        if new["settings"].get(setting) == value:
            continue
        # A model's settings and the variables are no request: they were there, and the tuning won over them.
        if dig(written, "fleet_variants", new["variant"], setting) is None:
            dropped.append(setting)
    return dropped


def _successor(old: CurrentServer, plan: SizedServing) -> ServedServerPlan | None:
    """Return the planned server that a running one's clients would reach. It may have another name."""
    if old["name"] in plan["servers"]:
        return plan["servers"][old["name"]]
    successor = None
    for server in plan["servers"].values():
        names = {plan["models"][server["model"]]["served_name"], *server.get("other_names", [])}
        has_its_name = not names.isdisjoint([old["served_name"], *old["other_names"]])
        if has_its_name and (successor is None or server["port"] == old["port"]):
            successor = server
    return successor


def _is_written(value: object, written: Mapping[str, object], *paths: list[str]) -> bool:
    return any(str(dig(written, *path)) == str(value) for path in paths)  # `-e` gives a number as text.


def _lost_keys(
    study: Study, plan: SizedServing, before: dict[KeyName, str], after: dict[KeyName, str]
) -> Iterator[_Loss]:
    asked_for = keys_in_variables(study)
    # Opening the servers to the network asks for a key too.
    if "api" in after and not before and "api" not in asked_for and not plan["on_network"]:
        yield "key", "FLEET_API_KEY in this shell would lock out the host's clients, who need no key now. Unset it"
    # In a rotation, the old key is the one that the host has. Any other was revoked, or is another fleet's.
    if "old" in after and "old" not in {*before, *asked_for} and before and after["old"] != before["api"]:
        yield "key", "FLEET_OLD_API_KEY in this shell is not the host's API key, and would open the host too. Unset it"
    for name, key in before.items():
        if name not in after or name in asked_for:  # Only fleet_remove_keys takes one away.
            continue
        if key not in (after[name], after["api"], after.get("old")):
            source = KEY_SOURCES[name].upper()
            remedy = "Unset it"
            if name == "api":
                remedy += ", keep the present key valid in FLEET_OLD_API_KEY"
            yield "key", f"{source} in this shell is not the host's {name} key, and would replace it. {remedy}"
