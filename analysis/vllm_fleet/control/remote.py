"""One host, as an Ansible action sees it: its study, its modules and its agent."""

import json
import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.study.schema import Study
from vllm_fleet.study.variables import PREFIX, load_study

OVERRIDES = "study_overrides_file"
_NO_AGENT = 127


def plain(value: Any) -> Any:
    """Ansible's values are tagged, lazy or encrypted; the package gets ordinary ones."""
    return json.loads(json.dumps(value, default=str))


def host_folder(study_folder: Path, host: str) -> Path:
    return study_folder / host.replace("/", "_").lstrip(".")


class Remote:
    def __init__(self, action: Any, task_vars: Mapping[str, Any]) -> None:
        self._action, self.task_vars = action, task_vars
        self.name = str(task_vars["inventory_hostname"])
        self.check_mode = bool(action._task.check_mode)
        self.discovered: dict[str, Any] = {}

    @cached_property
    def variables(self) -> dict[str, Any]:
        values = {}
        for name in (name for name in self.task_vars if name.startswith(PREFIX)):
            try:
                values[str(name)] = plain(self._action._templar.template(self.task_vars[name]))
            except AnsibleError as error:
                raise FleetError(f"{name}: {error.message}") from None
        return values

    @cached_property
    def study(self) -> Study:
        # In a file, so that Ansible takes none of it for a template.
        overrides = self.task_vars.get(OVERRIDES)
        return load_study(self.variables, json.loads(Path(overrides).read_bytes()) if overrides else None)

    @cached_property
    def paths(self) -> HostPaths:
        return HostPaths(str(self._action._remote_expand_user(self.study.host_root)))

    @property
    def study_folder(self) -> Path:
        return Path(self.study.results_dir).expanduser().absolute() / self.study.study

    @property
    def folder(self) -> Path:
        return host_folder(self.study_folder, self.name)

    def module(self, name: str, **arguments: Any) -> dict[str, Any]:
        result = self._action._execute_module(module_name=name, module_args=arguments, task_vars=self.task_vars)
        self.discovered |= result.pop("ansible_facts", {})
        if result.get("failed") and (stderr := " ".join(result.get("module_stderr", "").split())):
            raise FleetError(
                f"Ansible could not run Python on the host ({stderr[-300:]}). "
                "Check that sudo needs no password, or name a Python of 3.9 or newer in ansible_python_interpreter."
            )
        if result.get("failed"):
            raise FleetError(str(result.get("msg")))
        answer: dict[str, Any] = plain({key: value for key, value in result.items() if key != "invocation"})
        return answer

    def agent(self, command: str, **arguments: Any) -> dict[str, Any] | None:
        """The agent's answer, or None on a host that has no agent."""
        done = self._action._low_level_execute_command(
            shlex.join([str(self.paths.agent), command]), in_data=json.dumps(arguments).encode()
        )
        if done["rc"] == _NO_AGENT:
            return None
        if done["rc"] or not done["stdout_lines"]:
            raise FleetError(f"The agent failed ({done['rc']}): {done['stderr'].strip()[-600:]}")
        answer: dict[str, Any] = json.loads(done["stdout_lines"][-1])
        if "error" in answer:
            raise FleetError(answer["error"])
        return answer

    def reconnect(self) -> None:
        self._action._connection.reset()

    def say(self, text: str) -> None:
        self._action._display.display(text)
