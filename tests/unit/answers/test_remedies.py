"""A remedy is the user's own command with one thing changed, and obeying it comes to an end."""

import random
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.options import Options, ReportCommand
from vllm_fleet.report.page import Paragraph, render
from vllm_fleet.report.sections.first_screen import first_screen_of
from vllm_fleet.results.load import Results
from vllm_fleet.study.invocation import invocation_of

from tests.unit.answers.cases import INIT, curve
from tests.unit.answers.noisy_host import Noise, NoisyHost
from tests.unit.compare.studies import run_of

ONE_RUN_EACH = [run_of(100, host="a"), run_of(90, host="b")]


def asked(extra_vars=(), limit="arm", **changes):
    typed = invocation_of(["my hosts.yml"], extra_vars, ["--user=me"], limit)
    return typed.model_copy(update={"hosts": ["a", "b"], **changes})


def advice(runs, invocation, **options):
    screen = first_screen_of(Findings(Results(runs), Options(invocation=invocation, **options), Path()))
    return screen.lead, dict(screen.details).get("To decide it", "")


@given(
    seed=st.integers(0, 1000),
    speeds=st.lists(st.sampled_from([1, 1.03, 1.15, 1.3, 2]), min_size=2, max_size=4),
    noise=st.sampled_from([0.01, 0.12, 0.3]),
    on_one_host=st.booleans(),
    target_rate=st.sampled_from([None, 50]),
)
def test_obeying_ends_in_an_answer(seed, speeds, noise, on_one_host, target_rate):
    chance = random.Random(seed)
    servers = [{f"v{n}": (curve(speed), {"variant": f"v{n}"})} for n, speed in enumerate(speeds)]
    if on_one_host:
        servers = [{name: server for each in servers for name, server in each.items()}]
    hosts = [NoisyHost(chance, Noise(noise), f"h{n}") for n in range(len(servers))]
    variables = ["fleet_study=s"]
    repeats = 1
    for _ in range(5):
        design = replace(INIT, repeats=repeats)
        runs = [run for host, own in zip(hosts, servers, strict=True) for run in host.measure(design, own)]
        invocation = asked(variables, models=["tiny"], hosts=[host.host.name for host in hosts])
        lead, remedy = advice(runs, invocation, target_rate=target_rate)
        if not (command := re.search("`(.*)`", remedy)):
            assert lead in ("Recommendation", "Too close to call")
            return
        *same, more = shlex.split(command[1])
        assert same == shlex.split("vllm-fleet run -i 'my hosts.yml' -e fleet_study=s --user=me -l arm --model tiny -e")
        variables = ["fleet_study=s", more]
        repeats = int(more.removeprefix("fleet_repeats="))
    raise AssertionError("it never ended")


@pytest.mark.parametrize(
    ("changes", "command"),
    [
        ({"playbook": "site.yml"}, "ansible-playbook site.yml -i 'my hosts.yml' --user=me -l arm -e fleet_repeats=5"),
        ({"hosts": ["a"]}, "vllm-fleet run -i 'my hosts.yml' --user=me -l a,b -e fleet_repeats=5"),
        ({"precisions": ["w8a8"]}, "vllm-fleet run -i 'my hosts.yml' --user=me -l arm --model tiny -e fleet_repeats=5"),
        (
            {"command": "capacity", "own": ["--slo=ttft:p95<1s"]},
            "vllm-fleet capacity -i 'my hosts.yml' --user=me -l arm '--slo=ttft:p95<1s' --repeats 5",
        ),
    ],
)
def test_it_is_the_command_that_was_typed_and_reaches_every_server_of_the_ranking(changes, command):
    assert advice(ONE_RUN_EACH, asked(**changes))[1] == f"`{command}`."


def test_a_report_that_was_made_elsewhere_goes_back_and_is_made_again():
    again = ReportCommand([Path("../results/trial")], ["--out=here"])
    remedy = advice(ONE_RUN_EACH, asked(folder="/srv/my fleet"), report_command=again)[1]
    assert remedy.startswith("`(cd '/srv/my fleet' && vllm-fleet run ")
    assert remedy.endswith("fleet_repeats=5) && vllm-fleet report ../results/trial --out=here`.")


@pytest.mark.parametrize(
    "variables",
    [
        "fleet_api_key=hunter2",
        "fleet_study=s ansible_password=hunter2",
        "mine=hunter2",
        '{"fleet_study": "s", "fleet_hf_token": "hunter2"}',
        '{"fleet_variants": {"v": {"extra_args": ["--api-key", "hunter2"]}}}',
        "{fleet_extra_env: {ANY: hunter2}}",
        "fleet_url=https://me:hunter2@llm.example.com",
        "fleet_study='hunter2",
        '{"fleet_workloads": {"w": {"source": "https://files.example.com/a.json?rlkey=hunter2"}}}',
    ],
)
def test_a_variable_that_may_be_secret_is_left_out_and_that_is_said(variables):
    invocation = asked([variables, "@vault.yml"])
    assert "hunter2" not in invocation.model_dump_json()
    remedy = advice(ONE_RUN_EACH, invocation)[1]
    assert ("-e @vault.yml" in remedy, "that may hold a secret" in remedy) == (True, True)


@pytest.mark.parametrize(
    "command", ["ansible-playbook site.yml -e a_b=1", "(cd /x && vllm-fleet run) && vllm-fleet report ."]
)
def test_a_page_shows_a_remedy_as_code(command):
    assert f"`{command}`" in render("report.md.j2", [Paragraph(f"Run `{command}`.")]).decode()


def test_runs_that_stay_suspect_are_not_measured_for_ever():
    remedies = []
    for attempt in (1, 2, 3):
        runs = [run_of(speed + n, host, repeat=n) for host, speed in (("a", 200), ("b", 100)) for n in (1, 2, 3)]
        for run in runs[:3]:
            run.status, run.attempt = "suspect", attempt
        remedies.append(advice(runs, asked())[1])
    assert ["--redo suspect" in remedy for remedy in remedies] == [True, True, False]
