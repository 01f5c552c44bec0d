"""The command that started this playbook: one of ours, which says so, or ansible-playbook itself."""

import os
from pathlib import Path

from ansible import constants, context

from vllm_fleet.common.collection_files import COLLECTION_NAME
from vllm_fleet.study.invocation import INVOCATION, Invocation, invocation_of

_MEASURE_NOTHING = ("report", "collect", "cancel")
_WITH_A_VALUE = {
    "remote_user": "--user",
    "private_key_file": "--private-key",
    "become_password_file": "--become-password-file",
}
_WITH_VALUES = {"vault_password_files": "--vault-password-file", "vault_ids": "--vault-id"}
_SWITCHES = {"ask_pass": "--ask-pass", "become_ask_pass": "--ask-become-pass", "ask_vault_pass": "--ask-vault-pass"}


def current_invocation() -> Invocation:
    if told := os.environ.get(INVOCATION):
        return Invocation.model_validate_json(told)
    given = context.CLIARGS
    login = [f"{flag}={given[name]}" for name, flag in _WITH_A_VALUE.items() if given.get(name)]
    login += [f"{flag}={value}" for name, flag in _WITH_VALUES.items() for value in given.get(name) or ()]
    login += [flag for name, flag in _SWITCHES.items() if given.get(name)]
    inventories = [str(each) for each in given.get("inventory") or ()]
    if inventories == list(constants.config.get_config_value("DEFAULT_HOST_LIST")):
        inventories = []
    playbook = str(next(iter(given.get("args") or ()), "site.yml"))
    if Path(playbook).name.removesuffix(".yml").rpartition(".")[2] in _MEASURE_NOTHING:
        playbook = f"{COLLECTION_NAME}.site"
    asked = invocation_of(inventories, given.get("extra_vars") or (), login, given.get("subset"))
    return asked.model_copy(update={"playbook": playbook})
