"""Ansible's settings under our commands: those that the user has set, and our defaults for the rest."""

import configparser
import os
import sys
from pathlib import Path
from typing import Any

from ansible.config.manager import ConfigManager, find_ini_config_file
from ansible.errors import AnsibleError

from vllm_fleet.common.collection_files import COLLECTION, COLLECTION_PATH, resource
from vllm_fleet.common.errors import FleetError

# The keys of our ansible.cfg that a run needs, with the variables that set each. We set the first.
_FILLED_IN = {
    "forks": ("ANSIBLE_FORKS",),
    "timeout": ("ANSIBLE_TIMEOUT", "ANSIBLE_SSH_TIMEOUT"),
    "pipelining": ("ANSIBLE_PIPELINING", "ANSIBLE_SSH_PIPELINING"),
    "ssh_args": ("ANSIBLE_SSH_ARGS",),
    "interpreter_python": ("ANSIBLE_PYTHON_INTERPRETER",),
}


class AnsibleConfig:
    def __init__(self) -> None:
        self._users_file = find_ini_config_file()
        self._file = self._users_file or str(resource("ansible.cfg"))
        self._values: dict[str, Any] = {}
        try:
            manager = ConfigManager(self._file)
            # All of them, because ansible-playbook prints a traceback on a bad one. A default may name an earlier one.
            for setting in manager.get_configuration_definitions():
                self._values[setting] = manager.get_config_value(setting, variables=self._values)
        except AnsibleError as error:
            cause = " ".join(error.message.split())
            raise FleetError(f"{self._file}: Ansible refuses its settings ({cause}). Correct that one.") from None
        if self.is_on("DEFAULT_NO_LOG"):
            raise FleetError(
                f"no_log is on, in {self._file} or ANSIBLE_NO_LOG, and hides the answers that this command reads. "
                "Run it with ANSIBLE_NO_LOG=0, or use ansible-playbook."
            )

    def is_on(self, setting: str) -> bool:
        return bool(self._values[setting])

    def listed(self, setting: str) -> list[str]:
        return [str(each) for each in self._values[setting] or []]

    @property
    def user_names_an_inventory(self) -> bool:
        return "inventory" in self._users_settings() or "ANSIBLE_INVENTORY" in os.environ

    def environment(self, scratch: Path) -> dict[str, str]:
        collections = [_folder_with_our_collection(scratch), *self.listed("COLLECTIONS_PATHS")]
        return {
            **self._filled_in(),
            "ANSIBLE_CONFIG": self._file,
            "ANSIBLE_COLLECTIONS_PATH": os.pathsep.join(collections),
            # ansible-runner would otherwise turn this check off, and put its own callbacks in the place of these.
            "ANSIBLE_HOST_KEY_CHECKING": str(self.is_on("HOST_KEY_CHECKING")),
            "ANSIBLE_CALLBACK_PLUGINS": os.pathsep.join(self.listed("DEFAULT_CALLBACK_PLUGIN_PATH")),
            # Tags that are meant for the user's own playbooks would make a command succeed with nothing done.
            "ANSIBLE_RUN_TAGS": "all",
            "ANSIBLE_SKIP_TAGS": "",
            # We read Ansible's output, and answer its prompts.
            "ANSIBLE_NOCOLOR": "1",
            "ANSIBLE_AGNOSTIC_BECOME_PROMPT": "1",
            # Its libraries' deprecation notices would end up in our error messages.
            "PYTHONWARNINGS": "ignore",
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",
            "ANSIBLE_LOCALHOST_WARNING": "0",  # We say ourselves that there is no host, and what to do.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        }

    def _filled_in(self) -> dict[str, str]:
        ours = _settings_in(resource("ansible.cfg"))
        theirs = self._users_settings()
        return {
            variables[0]: ours[key]
            for key, variables in _FILLED_IN.items()
            if key not in theirs and not any(variable in os.environ for variable in variables)
        }

    def _users_settings(self) -> dict[str, str]:
        return _settings_in(Path(self._users_file)) if self._users_file else {}


def _settings_in(path: Path) -> dict[str, str]:
    """Returns the settings in the sections that concern us, merged, since some keys may stand in any of them."""
    parser = configparser.ConfigParser(inline_comment_prefixes=(";",), interpolation=None)
    parser.read_string(path.read_text(encoding="utf-8", errors="replace"))
    sections = [name for name in ("defaults", "connection", "ssh_connection") if name in parser]
    return {key: value for name in sections for key, value in parser[name].items()}


def _folder_with_our_collection(scratch: Path) -> str:
    """Returns a folder with only our collection, which can come first without reordering the user's others."""
    link = scratch / "collections" / COLLECTION_PATH
    link.parent.mkdir(parents=True)
    link.symlink_to(COLLECTION)
    return str(scratch / "collections")
