"""The command that made a report, without its secrets, from which the report builds the commands that it advises."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml
from pydantic import BaseModel, ValidationError

from vllm_fleet.common.files import write_json
from vllm_fleet.common.secrets import secrets_in
from vllm_fleet.study.schema import PRIVATE
from vllm_fleet.study.variables import PREFIX

INVOCATION = "VLLM_FLEET_INVOCATION"  # The environment variable by which a command tells its playbook.
_NOTE = ".invocation.json"  # Readers of results ignore a name that begins with a dot.
_REDO = f"{PREFIX}redo"  # It was for that one time.


class Invocation(BaseModel, frozen=True):
    folder: str  # Where it was run.
    playbook: str | None = None  # Set if it was ansible-playbook, and not vllm-fleet.
    command: str = "run"
    own: list[str] = []  # That command's other options, as FLAG=VALUE or FLAG.
    models: list[str] = []
    precisions: list[str] = []
    options: list[str] = []  # The inventory, the variables and the login, which both programs spell alike.
    limit: str | None = None
    hosts: list[str] = []  # Those that it ran on.
    lacks_variables: bool = False  # Some were left out, because they may be secret.


def save_invocation(study_folder: Path, invocation: Invocation) -> None:
    write_json(study_folder / _NOTE, invocation.model_dump())


def saved_invocation(study_folder: Path) -> Invocation | None:
    """The command that last reported on the study. Without it, a remedy only has more to be filled in."""
    try:
        return Invocation.model_validate_json((study_folder / _NOTE).read_bytes())
    except (OSError, ValidationError):
        return None


def invocation_of(
    inventories: Sequence[str], extra_vars: Sequence[str], login: Sequence[str], limit: str | None
) -> Invocation:
    variables, lacks_some = _variable_options(extra_vars)
    options = [word for inventory in inventories for word in ("-i", inventory)]
    return Invocation(
        folder=str(Path.cwd()), options=[*options, *variables, *login], limit=limit, lacks_variables=lacks_some
    )


def _variable_options(extra_vars: Sequence[str]) -> tuple[list[str], bool]:
    """Return the -e options that a report may show, and whether any was left out.

    Only our own variables are shown, because any other may hold a secret under a name that does not say so.
    """
    options = []
    lacks_some = False
    for text in extra_vars:
        if text.startswith("@"):
            options += ["-e", text]
            continue
        variables = _parsed(text)
        shown = {name: value for name, value in variables.items() if _may_be_shown(name, value)}
        lacks_some = lacks_some or not variables or len(shown) < len(variables)
        carried = {name: value for name, value in shown.items() if name != _REDO}
        if carried and len(carried) == len(variables):
            options += ["-e", text]
        elif carried:
            options += ["-e", json.dumps(carried, default=str)]
    return options, lacks_some


def _parsed(text: str) -> dict[str, object]:
    """The variables of one -e, or none if it cannot be read."""
    try:
        if not text.lstrip().startswith("{"):
            return {name: value for name, _, value in (word.partition("=") for word in shlex.split(text))}
        return {str(name): value for name, value in dict(yaml.safe_load(text)).items()}
    except (ValueError, TypeError, yaml.YAMLError):
        return {}


def _may_be_shown(name: str, value: object) -> bool:
    if not name.startswith(PREFIX) or name.removeprefix(PREFIX) in PRIVATE:
        return False
    # Flags and variables for vLLM can spell a secret in more ways than one text shows.
    text = f"{name} {json.dumps(value, default=str)}"
    if "extra_args" in text or "extra_env" in text or "environment" in text:
        return False
    is_signed_url = "://" in text and "?" in text
    return not (is_signed_url or secrets_in("", text))
