"""What the installed vllm-fleet offers and answers without a host, for the recorder and the tests alike."""

import contextlib
import csv
import enum
import json
import re
import shutil
from pathlib import Path

import typer.main
import yaml
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.study.variables import load_study

from tests.released.releases import FIXTURES

# These hold sentences, which may be reworded.
_PROSE = {"answer", "reasons", "remedy", "notes", "note", "differences", "title", "problems", "warnings"}


def commands():
    """Each command's arguments and options, by its name. The program's own options are under `vllm-fleet`."""
    root = typer.main.get_command(app)
    found = {}
    for name, command in {"vllm-fleet": root, **root.commands}.items():
        arguments = []
        options = {}
        context = typer.Context(command)
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                arguments.append(_describe(parameter))
                continue
            described = _describe(parameter) | {"choices": _choices(parameter, context)}
            for flag in parameter.opts + parameter.secondary_opts:
                options[flag] = described
        found[name] = {"arguments": arguments, "options": options}
    return found


def _describe(parameter):
    default = parameter.default
    if isinstance(default, enum.Enum):
        default = default.value
    if isinstance(default, Path):
        default = str(default)
    return {
        "takes_value": not getattr(parameter, "is_flag", False),
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "required": parameter.required,
        "default": default,
        "min": getattr(parameter, "min", None),
        "max": getattr(parameter, "max", None),
    }


def _choices(option, context):
    """From the help, such as `--by <concurrency|rate>`, because each version of Typer keeps them elsewhere."""
    record = option.get_help_record(context)
    listed = record and re.search(r"[\w-]+(\|[\w-]+)+", record[0])
    if not listed:
        return []
    return listed[0].split("|")


def study_of(path):
    """The value of every variable and nested key, once this file of variables is loaded."""
    with contextlib.chdir(path.parent):
        return load_study(yaml.safe_load(path.read_text())).model_dump(mode="json")


def copy_inputs(release, folder):
    """The recorded command lines name their files relative to this folder."""
    shutil.copytree(release / "inputs", folder, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "format-v1", folder / "format-v1")
    shutil.copytree(release / "host/model", folder / "model")
    shutil.copy(release / "host/sharegpt.json", folder)


def answer_to(arguments, folder):
    """The exit code, the parsed output, and for a report the files that it wrote and the columns of runs.csv."""
    with contextlib.chdir(folder):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.stdout, result.output
    answer = {"exit_code": result.exit_code, "json": json.loads(result.stdout)}
    if arguments[0] == "report":
        out = folder / arguments[arguments.index("--out") + 1]
        answer["files"] = sorted(path.name for path in out.iterdir())
        answer["columns"] = next(csv.reader((out / "runs.csv").read_text().splitlines()))
    return answer


def without_prose(value):
    if isinstance(value, dict):
        return {key: without_prose(item) for key, item in value.items() if key not in _PROSE}
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    return value
