"""After check mode and two runs of site.yml with real vLLM."""

import re
import shutil
from pathlib import Path

import pytest

from tests.molecule.stored import (
    assert_each_planned_run_is_sound_once,
    assert_report_shows_vllms_figures,
    files_open_to_all_that_hold,
    runs_in,
    runs_on,
)
from tests.standin.secrets import TELLTALE


@pytest.fixture
def runs(lab):
    assert_each_planned_run_is_sound_once(lab.results / "real/real", count=2)
    return runs_in(lab.results / "real/real")


def test_the_report_shows_vllms_figures(lab, runs):
    assert runs == runs_on(lab["real"], "real")
    assert_report_shows_vllms_figures(lab.results / "real", points=2)


def test_the_record_names_what_ran(runs):
    for run in runs:
        build = run.record["build"]
        assert (build["version"], build["source"]) == ("0.31.0", "community")
        assert build["python"].startswith("3.12.")
        assert build["packages"]["torch"].startswith("2.13.0")
        assert re.fullmatch("[0-9a-f]{40}", run.record["model"]["revision"])
        assert run.record["client"]["mode"] == "fork"
        assert (run.record["evidence"]["model_runner"], run.record["evidence"]["compiled_files"]) == ("V1", 0)


def test_the_servers_counters_agree_with_the_client(runs):
    for run in runs:
        evidence, result = run.record["evidence"], run.result
        assert evidence["requests_finished"] == result["completed"] == 6
        assert evidence["generated_tokens"] == result["total_output_tokens"] == 6 * 8
        assert evidence["prompt_tokens"] == result["total_input_tokens"]
        assert any(result["generated_texts"])
        assert evidence["workers"][0]["peak_rss_gib"] > 1


def test_the_server_ran_in_the_hardened_unit(lab):
    unit = "vllm-fleet-server-smol.service"
    assert f"Started {unit}" in lab["real"].journal(f"--unit={unit}")
    shown = lab["real"].run("systemctl", "show", unit).splitlines()
    assert {"User=vllm-fleet", "ProtectSystem=strict", "NoNewPrivileges=yes", "PrivateTmp=yes"} <= set(shown)


def test_a_secret_argument_reaches_vllm_and_no_result(lab, runs):
    assert files_open_to_all_that_hold(lab["real"], TELLTALE) == []
    assert not [path for path in lab.results.rglob("*.*") if path.is_file() and TELLTALE.encode() in path.read_bytes()]
    assert b"'api_key': '<hidden>'" in runs[0].files["server.log"]
    assert b"<hidden>" not in lab["real"].path("/etc/systemd/system/vllm-fleet-server-smol.service").read_bytes()


def test_runs_that_share_a_server_and_their_prompts_get_no_cache_hits(runs):
    assert len({run.record["server"]["start_id"] for run in runs}) == 1
    assert min(runs[1].result["input_lens"]) > 128
    assert [run.record["evidence"]["prefix_cache_hits"] for run in runs] == [0, 0]


@pytest.mark.slow
def test_a_run_on_a_warm_cache_is_invalid(lab):
    shutil.copy(Path(__file__).with_name("drop_salt.py"), lab["real"].path("/srv"))
    unsalted = {"extra_args": ["--middleware", "drop_salt.DropSalt"], "extra_env": {"PYTHONPATH": "/srv"}}
    command = lab.fleet("run", "real", study="warm", attempts=1, **unsalted).finish(1)
    cold, warm = runs_in(lab.results / "warm/real")
    assert cold.sound
    assert warm.result["completed"] == 6
    assert warm.record["evidence"]["prefix_cache_hits"] >= 6 * 128
    assert warm.record["status"] == "invalid"
    assert "prefix cache was warm" in warm.reasons
    assert "prefix cache was warm" in command.output
    assert "prefix cache was warm" in (lab.results / "warm/report.md").read_text()
