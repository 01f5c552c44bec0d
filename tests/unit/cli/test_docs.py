"""The docs and the skill may name only commands, flags, variables, files and pages that exist."""

import re
from pathlib import Path

import pytest
import typer.main
import yaml
from typer.testing import CliRunner
from vllm_fleet.cli.app import app
from vllm_fleet.cli.commands_by_job import JOBS
from vllm_fleet.study.schema import Study
from vllm_fleet.study.variables import load_study

CHECKOUT = Path(__file__).parents[3]
SKILL = CHECKOUT / "skills/vllm-fleet/SKILL.md"
PAGES = [
    CHECKOUT / "README.md",
    SKILL,
    *sorted(CHECKOUT.glob("docs/*.md")),
    *sorted(CHECKOUT.glob("docs/internals/*.md")),
    *CHECKOUT.glob("templates/init/*"),
]
ROOT = typer.main.get_command(app)
FLAGS = {
    name: {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
    for name, command in {"": ROOT, **ROOT.commands}.items()
}
# Flags that the docs name on their own, and that belong to vLLM, Ansible, a container engine or a test tool.
OTHER_PROGRAMS = {
    *("--dataset-name", "--metadata", "--save-detailed", "--chat-template", "--disable-log-stats", "--block-size"),
    *("--append-result", "--check", "--shm-size", "--bare", "--middleware", "--load-format"),
    *("--extra-inputs", "--benchmark-duration", "--tags", "--diff"),
    *(
        "--quantization",
        "--kv-cache-dtype",
        "--quantization-config",
        "--hf-overrides",
        "--tool-call-parser",
        "--reasoning-parser",
    ),
}


def snippets(text):
    text = re.sub(r"\\\n\s*", " ", text)
    fenced = "\n".join(re.findall(r"^```\w*\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    return [*fenced.splitlines(), *re.findall(r"^    (\S.*)", prose, re.MULTILINE), *re.findall(r"`([^`]+)`", prose)]


def unknown_in(text):
    unknown = [name for name in re.findall(r"\bfleet_(\w+)\b(?!\.py)", text) if name not in Study.model_fields]
    for snippet in snippets(text):
        flags = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", snippet.partition("  #")[0])
        if call := re.match(r"\s*(?:\S*/bin/)?vllm-fleet (?:([a-z][a-z-]*)|-)", snippet):
            unknown += (
                [flag for flag in flags if flag not in FLAGS[call[1] or ""]] if (call[1] or "") in FLAGS else [call[1]]
            )
        elif snippet.startswith("--"):
            unknown += set(flags[:1]) - OTHER_PROGRAMS - set().union(*FLAGS.values())
        paths = re.findall(r"(?<![\w/])(?:playbooks|benchmarks|docs|templates|tests)/[\w./-]+", snippet)
        unknown += [path for path in paths if not (CHECKOUT / path).exists()]
    return unknown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_all_that_a_page_names_exists(page):
    text = page.read_text()
    assert unknown_in(text) == []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_check_can_fail():
    text = "`vllm-fleet launch`, `--fastest`, `fleet_speed`, `docs/none.md`\n\n    vllm-fleet run \\\n  --slo x\n"
    assert sorted(unknown_in(text)) == ["--fastest", "--slo", "docs/none.md", "launch", "speed"]


def test_every_command_is_in_the_manual_and_the_skill_is_named_like_its_folder():
    manual = "".join(page.read_text() for page in PAGES if page != SKILL)
    assert [name for name in ROOT.commands if f"vllm-fleet {name}" not in manual] == []
    assert yaml.safe_load(SKILL.read_text().split("---")[1])["name"] == SKILL.parent.name
    assert [path.suffix for path in SKILL.parent.iterdir()] == [".md"]


def test_the_help_lists_every_command_once():
    assert sorted(name for commands in JOBS.values() for name in commands) == sorted(ROOT.commands)
    assert "Start here:\n  decide " in CliRunner().invoke(app, ["--help"]).output


def test_the_study_that_init_writes_is_valid_with_every_example_switched_on():
    text = (CHECKOUT / "templates/init/study.yml.example").read_text()
    study = load_study(yaml.safe_load(re.sub(r"^# (fleet_|  )", r"\1", text, flags=re.MULTILINE)))
    assert (len(study.builds), len(study.variants)) == (2, 2)
