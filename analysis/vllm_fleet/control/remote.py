"""One host as the controller sees it: its study, and the commands of the host program."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.host_commands import EXPANDED_ROOT, Call, Reply, Response
from vllm_fleet.control.ansible.play import Play
from vllm_fleet.control.events import Emit, Event
from vllm_fleet.study.schema import Study
from vllm_fleet.study.variables import PLACE, PREFIX, load_place, load_study

OVERRIDES = "study_overrides_file"
SEARCH = "study_search_id"


def study_folder(study: Study) -> Path:
    """Where the controller keeps a study."""
    return Path(study.results_dir).expanduser().absolute() / study.study


def host_folder(of_study: Path, host: str) -> Path:
    """Where the controller keeps a host's runs."""
    return of_study / host.replace("/", "_").lstrip(".")


class SkippedInCheckMode(Exception):
    """A step that would change something. The message says what is not done."""


class Transport(Protocol):
    """What a Remote needs of Ansible. Tests give one that runs the host program in their own process."""

    def call(self, paths: HostPaths, command: str, request: object) -> Reply: ...

    def upload(self, source: str, target: str, mode: str) -> bool:
        """Copies a file of any size to the host. Returns whether that changed anything."""

    def render(self, template: Path, variables: Mapping[str, object]) -> str:
        """Returns what ansible.builtin.template would write."""

    def reconnect(self) -> None: ...


class Remote:
    def __init__(
        self,
        name: str,
        task_vars: Mapping[str, Any],
        transport: Transport,
        emit: Emit,
        *,
        check_mode: bool = False,
        play: Play | None = None,
    ) -> None:
        self.name = name
        self.task_vars = task_vars
        self.transport = transport
        self.emit = emit
        self.check_mode = check_mode
        self._play = play

    @cached_property
    def variables(self) -> dict[str, Any]:
        return {name: self.task_vars[name] for name in self.task_vars if name.startswith(PREFIX)}

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """A search's variables for one round. They come in a file, so that Ansible takes none for a template."""
        path = self.task_vars.get(OVERRIDES)
        return dict(json.loads(Path(path).read_bytes()).get(self.name, {})) if path else {}

    @property
    def search(self) -> str | None:
        """The id of the search that this playbook is a step of."""
        return str(self.task_vars[SEARCH]) if SEARCH in self.task_vars else None

    @cached_property
    def study(self) -> Study:
        return load_study(self.variables, self.overrides)

    @cached_property
    def place(self) -> Study:
        """Only the variables that say where a study is, for what must work when the others are wrong."""
        return load_place({name: self.task_vars[name] for name in PLACE if name in self.task_vars}, self.overrides)

    @property
    def play(self) -> Play:
        assert self._play, "Only an action has a play."
        return self._play

    @property
    def address(self) -> str:
        """By which the controller reaches the host."""
        return str(self.task_vars["ansible_host"]) if "ansible_host" in self.task_vars else self.name

    def skip_in_check_mode(self, message: str) -> None:
        if self.check_mode:
            raise SkippedInCheckMode(message)

    @cached_property
    def paths(self) -> HostPaths:
        paths = HostPaths(self.place.host_root)
        if self.place.host_root.startswith("~"):
            return HostPaths(self._call_at(paths, EXPANDED_ROOT({})))
        return paths

    @property
    def study_folder(self) -> Path:
        return study_folder(self.place)

    @property
    def folder(self) -> Path:
        return host_folder(self.study_folder, self.name)

    def call(self, call: Call[Response]) -> Response:
        """Runs a command on the host, whether or not anything is installed there. Raises its FleetError."""
        return self._call_at(self.paths, call)

    def render(self, template: Path, **variables: object) -> str:
        return self.transport.render(template, variables)

    def say(self, text: str) -> None:
        self.emit(Event("result", text))

    def say_progress(self, text: str) -> None:
        self.emit(Event("progress", text, self.name))

    def warn(self, text: str) -> None:
        self.emit(Event("warning", text, self.name))

    def _call_at(self, paths: HostPaths, call: Call[Response]) -> Response:
        reply = self.transport.call(paths, call.command, call.request)
        if "error" in reply:
            raise FleetError(reply["error"])
        return cast(Response, reply["answer"])
