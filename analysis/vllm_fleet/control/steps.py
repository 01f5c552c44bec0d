"""The steps of the `fleet` action, by the names that playbooks use."""

from collections.abc import Callable
from typing import Any

from vllm_fleet.control import collect, conclude, preflight, provision, relay, teardown

STEPS: dict[str, Callable[..., dict[str, Any]]] = {
    "check_variables": preflight.check_variables,
    "preflight": preflight.preflight,
    "survey": preflight.survey,
    "list_problems": preflight.list_problems,
    "claim": provision.claim,
    "release": provision.release,
    "give_up": provision.give_up,
    "secrets_file": provision.secrets_file,
    "relay": relay.relay,
    "finish_plan": provision.finish_plan,
    "agent": provision.ask_agent,
    "serve": provision.serve,
    "collect": collect.collect,
    "status": collect.status,
    "report": conclude.report,
    "verdict": conclude.verdict,
    "cancel": teardown.cancel,
    "removable": teardown.removable,
}
