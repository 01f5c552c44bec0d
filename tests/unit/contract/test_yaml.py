"""mypy cannot see into playbooks and templates, so this holds their steps and keys to the declared types."""

import inspect
from types import UnionType
from typing import Union, get_args, get_origin, get_type_hints

import jinja2
import pytest
import yaml
from jinja2 import nodes
from typing_extensions import is_typeddict
from vllm_fleet.contract import plan, steps
from vllm_fleet.control.conclude import CONCLUDED
from vllm_fleet.control.purposes import PURPOSES
from vllm_fleet.control.step_table import STEPS

from tests.released.releases import CHECKOUT

DECLARED = {step.name: step for step in vars(steps).values() if isinstance(step, steps.Step)}
FILES = [CHECKOUT / "site.yml", *CHECKOUT.glob("playbooks/**/*.yml"), *CHECKOUT.glob("roles/*/tasks/*.yml")]
UNCHECKED = object()
TYPES = {
    "host_plan": plan.StudyPlan | plan.ServingPlan,
    "host_lacks": plan.Missing,
    "server": plan.Unit,
    "build": plan.InstalledBuild,
    **{step.registered_as: get_type_hints(STEPS[name])["return"] for name, step in DECLARED.items()},
    # Ansible's and Jinja's own, and ours that hold no declared type.
    **dict.fromkeys(["omit", "role_path", "hostvars", "self", "super", "name", "value"], UNCHECKED),
    **dict.fromkeys(["study_purpose", "study_steps", "survey_folder", "results_wait"], UNCHECKED),
    **dict.fromkeys(["builds_installed", "teardown_root"], UNCHECKED),
}
CONDITIONS = ("when", "changed_when", "failed_when", "var")


def alternatives(declared):
    is_union = get_origin(declared) in (Union, UnionType)
    return get_args(declared) if is_union else (declared,)


def type_of(node, variables):
    """The declared type of a Jinja expression. Raises KeyError on an unknown variable or key anywhere in it."""
    if isinstance(node, nodes.Name):
        return UNCHECKED if node.name.startswith("ansible_") else variables[node.name]
    if isinstance(node, nodes.Getattr):
        return _attribute(type_of(node.node, variables), node.attr)
    found = [type_of(child, variables) for child in node.iter_child_nodes()]
    is_passed_on = isinstance(node, nodes.Call) or (isinstance(node, nodes.Filter) and node.name == "list")
    return found[0] if is_passed_on else UNCHECKED


def _attribute(owner, name):
    if owner is UNCHECKED:
        return UNCHECKED
    if get_origin(owner) is dict and name == "values":
        return list[get_args(owner)[1]]
    mappings = [get_type_hints(each) for each in alternatives(owner) if is_typeddict(each)]
    found = [hints[name] for hints in mappings if name in hints]
    if not found:
        raise KeyError(name)
    return found[0]


def check_text(text, variables):
    type_of(jinja2.Environment().parse(text), variables)


def check_data(data, variables):
    if isinstance(data, str):
        check_text(data, variables)
    elif isinstance(data, list):
        for item in data:
            check_data(item, variables)
    elif isinstance(data, dict):
        if "loop" in data:
            (looped,) = jinja2.Environment().parse(data["loop"]).body[0].nodes
            items = type_of(looped, variables)
            variables = variables | {"item": UNCHECKED if items is UNCHECKED else get_args(items)[0]}
        for key, value in data.items():
            if key in CONDITIONS:
                conditions = value if isinstance(value, list) else [value]
                value = [f"{{{{ {condition} }}}}" for condition in conditions]
            check_data(value, variables)


def mappings_in(data):
    if isinstance(data, dict):
        yield data
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from mappings_in(item)


ALL_MAPPINGS = [mapping for path in FILES for mapping in mappings_in(yaml.safe_load(path.read_text()))]


@pytest.mark.parametrize("path", sorted(FILES), ids=lambda path: str(path.relative_to(CHECKOUT)))
def test_a_playbook_or_role_reads_only_declared_keys(path):
    check_data(yaml.safe_load(path.read_text()), TYPES)


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("templates/*.j2")), ids=lambda path: path.name)
def test_a_template_reads_only_declared_keys(path):
    check_text(path.read_text(), TYPES)


@pytest.mark.parametrize(
    "task",
    [
        {"dest": "{{ host_plan.paths.secret }}"},
        {"when": "gaveup is not defined"},
        {"when": ["true", "preflight.assessment.plans"]},
        {"loop": "{{ host_plan.builds.values() | list }}", "label": "{{ item.versoin }}"},
    ],
)
def test_a_slip_is_found(task):
    with pytest.raises(KeyError):
        check_data(task, TYPES)


def test_each_step_gets_its_arguments_and_keeps_its_answer_where_it_is_looked_for():
    tasks = [mapping for mapping in ALL_MAPPINGS if "fleet" in mapping]
    assert {task["fleet"]["step"] for task in tasks} == DECLARED.keys() == STEPS.keys()
    for task in tasks:
        arguments = dict(task["fleet"])
        step = DECLARED[arguments.pop("step")]
        inspect.signature(STEPS[step.name]).bind("remote", **arguments)
        assert task.get("register") == step.registered_as


def test_purposes_and_concluded_steps_exist():
    assert {mapping["study_purpose"] for mapping in ALL_MAPPINGS if "study_purpose" in mapping} == PURPOSES.keys()
    concluded = {name for mapping in ALL_MAPPINGS for name in mapping.get("study_steps", [])}
    assert concluded == CONCLUDED.keys()
