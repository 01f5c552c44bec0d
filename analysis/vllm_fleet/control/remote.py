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
from vllm_fleet.contract.agent_commands import AgentCall, Response
from vllm_fleet.contract.steps import Answer, Step
from vllm_fleet.study.schema import Study
from vllm_fleet.study.variables import PREFIX, load_study

OVERRIDES = "study_overrides_file"
_NO_AGENT = 127


def plain(value: Any) -> Any:
    """Ansible's values are tagged, lazy or encrypted; the package gets ordinary ones."""
    return json.loads(json.dumps(value, default=str))


def host_folder(study_folder: Path, host: str) -> Path:
    """Where the controller keeps a host's runs."""
    return study_folder / host.replace("/", "_").lstrip(".")


class SkippedInCheckMode(Exception):
    """A step that would change something. The message says what is not done."""


class Refusal(FleetError):
    """Problems of several hosts, for which the playbook changes none of them."""


class Remote:
    def __init__(self, action: Any, task_vars: Mapping[str, Any]) -> None:
        self._action = action
        self.task_vars = task_vars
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
    def overrides(self) -> dict[str, Any]:
        """A search's variables for one round. They come in a file, so that Ansible takes none for a template."""
        path = self.task_vars.get(OVERRIDES)
        return dict(json.loads(Path(path).read_bytes())) if path else {}

    @cached_property
    def study(self) -> Study:
        return load_study(self.variables, self.overrides)

    @property
    def play_hosts(self) -> list[str]:
        return [str(host) for host in self.task_vars["ansible_play_hosts"]]

    def answer_of(self, step: Step[Answer], host: str | None = None) -> Answer:
        """What an earlier step answered, on this host or another. It is an error if there is no answer."""
        variables = self.task_vars["hostvars"][host] if host else self.task_vars
        if step.registered_as is None or step.registered_as not in variables:
            raise FleetError(
                f"The step {step.name} left no answer in {step.registered_as}, so its outcome is unknown. "
                "Run the whole playbook, without --start-at-task."
            )
        answer: Answer = plain(variables[step.registered_as])
        return answer

    def has_answered(self, step: Step[Answer]) -> bool:
        return step.registered_as in self.task_vars

    def skip_in_check_mode(self, message: str) -> None:
        if self.check_mode:
            raise SkippedInCheckMode(message)

    @cached_property
    def paths(self) -> HostPaths:
        return HostPaths(str(self._action._remote_expand_user(self.study.host_root)))

    @property
    def study_folder(self) -> Path:
        return Path(self.study.results_dir).expanduser().absolute() / self.study.study

    @property
    def folder(self) -> Path:
        return host_folder(self.study_folder, self.name)

    def module(self, name: str, **arguments: object) -> Any:
        """Run one of our Ansible modules on the host. The caller declares the type of its result."""
        result = self._action._execute_module(module_name=name, module_args=arguments, task_vars=self.task_vars)
        self.discovered |= result.pop("ansible_facts", {})
        if result.get("failed") and (stderr := " ".join(result.get("module_stderr", "").split())):
            raise FleetError(
                f"Ansible could not run Python on the host ({stderr[-300:]}). "
                "Check that sudo needs no password, or name a Python of 3.9 or newer in ansible_python_interpreter."
            )
        if result.get("failed"):
            raise FleetError(str(result.get("msg")))
        return plain({key: value for key, value in result.items() if key != "invocation"})

    def ask(self, call: AgentCall[Response]) -> Response | None:
        """The agent's answer, or None on a host that has no agent."""
        done = self._action._low_level_execute_command(
            shlex.join([str(self.paths.agent), call.command]), in_data=json.dumps(call.arguments).encode()
        )
        if done["rc"] == _NO_AGENT:
            return None
        if done["rc"] or not done["stdout_lines"]:
            raise FleetError(f"The agent failed ({done['rc']}): {done['stderr'].strip()[-600:]}")
        answer = json.loads(done["stdout_lines"][-1])
        if "error" in answer:
            raise FleetError(answer["error"])
        response: Response = answer
        return response

    def tell(self, call: AgentCall[Response]) -> Response:
        """The same for an agent that must be there."""
        response = self.ask(call)
        if response is None:
            raise FleetError(f"There is no working agent at {self.paths.agent}. Run the same command again.")
        return response

    def reconnect(self) -> None:
        self._action._connection.reset()

    def say(self, text: str) -> None:
        self._action._display.display(text)
