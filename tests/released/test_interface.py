"""The commands, variables and playbooks of each release are still there, and mean the same."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.released import observe
from tests.released.keys import broken_keys, key_types
from tests.released.releases import CHECKOUT, RELEASES, differences, each_release, read_json

PROGRAMS = Path(sys.executable).parent
IN_CHANGELOG = {("capacity", "--by", "default")}


def narrowed(released, today):
    """The ways in which an argument or option no longer takes what it took, or does what it did."""
    ways = [key for key in ("takes_value", "default") if today[key] != released[key]]
    if released["repeatable"] and not today["repeatable"]:
        ways.append("repeatable")
    if today["required"] and not released["required"]:
        ways.append("required")
    choices = set(released.get("choices", []))
    if today.get("choices") and not (choices and choices <= set(today["choices"])):
        ways.append("choices")
    if today["min"] is not None and (released["min"] is None or today["min"] > released["min"]):
        ways.append("min")
    if today["max"] is not None and (released["max"] is None or today["max"] < released["max"]):
        ways.append("max")
    return ways


def parameters(command):
    """Options by their flags, and arguments by their places."""
    arguments = {f"argument {place}": argument for place, argument in enumerate(command["arguments"], 1)}
    return arguments | command["options"]


@each_release
def test_every_command_line_is_still_accepted(release):
    commands = observe.commands()
    broken = []
    for command, released in read_json(release / "commands.json").items():
        assert command in commands
        before = parameters(released)
        today = parameters(commands[command])
        for name in before:
            if name in today:
                ways = narrowed(before[name], today[name])
                broken += [
                    f"{command} {name}: {way} changed" for way in ways if (command, name, way) not in IN_CHANGELOG
                ]
            else:
                broken.append(f"{command} {name} is gone")
        for name in today.keys() - before.keys():
            if today[name]["required"]:
                broken.append(f"{command} {name} is new, and required")
    assert broken == []


def test_bad_input_exits_2(tmp_path):
    done = subprocess.run([PROGRAMS / "vllm-fleet", "runs", tmp_path / "nothing"], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr


@pytest.mark.parametrize(
    "path",
    [path for release in RELEASES for path in sorted(release.glob("variables/*.yml"))],
    ids=lambda path: f"{path.parents[1].name}-{path.stem}",
)
def test_released_variables_load_with_the_same_values_and_defaults(path):
    released = read_json(path.parents[1] / "studies.json")[path.name]
    today = observe.study_of(path)
    # As the changelog says, the quality check is now on by default where answers may differ.
    assert set(differences(released, today)) <= {".quality was False, and is None"}
    # One more entry is no mere addition: it would be measured.
    for section in ("models", "workloads", "builds", "variants"):
        assert list(today[section]) == list(released[section])


@pytest.mark.host
@each_release
def test_the_public_playbooks_exist_and_parse(release):
    playbooks = read_json(release / "playbooks.json")
    done = subprocess.run(
        [PROGRAMS / "ansible-playbook", "--syntax-check", "-i", "localhost,", *playbooks],
        cwd=CHECKOUT,
        env=os.environ | {"ANSIBLE_CONFIG": str(CHECKOUT / "ansible.cfg")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_check_of_keys_allows_additions_and_unknowns_but_no_loss():
    released = key_types({"runs": [{"id": "a", "load": {"value": 1}}]})

    def broken(document):
        return broken_keys(released, key_types(document))

    assert broken({"runs": [{"id": "b", "load": None, "new": 1}]}) == []
    assert broken({"runs": []}) == []
    assert broken({"runs": [{"id": 1, "load": {}}]}) == [
        "$.runs[].id was string, and is number",
        "$.runs[].load.value is gone",
    ]
