"""Loads our Ansible modules' code on the controller, which in a closed network does some of the hosts' work."""

import importlib
import importlib.util
from types import ModuleType

import ansible.module_utils

from vllm_fleet.common.resources import resource


def module_util(name: str) -> ModuleType:
    _extend_module_utils()
    return importlib.import_module(f"ansible.module_utils.{name}")


def module(name: str) -> ModuleType:
    _extend_module_utils()
    spec = importlib.util.spec_from_file_location(name, resource(f"playbooks/library/{name}.py"))
    assert spec and spec.loader
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def _extend_module_utils() -> None:
    if (folder := str(resource("playbooks/module_utils"))) not in ansible.module_utils.__path__:
        ansible.module_utils.__path__.append(folder)
