import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.report.options import agreed_options

from tests.fixtures.results import save_run
from tests.released.releases import CHECKOUT

UNSET = {"baseline": None, "slo": None, "target_rate": None, "currency": None, "min_score": None}
OPTIONS = st.fixed_dictionaries(
    {
        "baseline": st.sampled_from([None, "a", "b"]),
        "slo": st.sampled_from([None, "ttft:p95<1s", "ttft:p95<1000ms", "ttft:p95<2s"]),
        "target_rate": st.sampled_from([None, 1.0, 2.0]),
        "currency": st.sampled_from([None, "EUR", "$"]),
        "min_score": st.none(),
    }
)


@given(st.lists(OPTIONS, min_size=1, max_size=4), st.randoms())
def test_the_order_of_hosts_changes_nothing_and_every_conflict_is_named(wishes, random):
    by_host = [(f"host{number}", options) for number, options in enumerate(wishes)]
    question = agreed_options(dict(by_host), {"host0": 1}, "hosts")
    random.shuffle(by_host)
    assert agreed_options(dict(by_host), {"host0": 1}, "hosts") == question
    assert bool(question.prices) == (len({each["currency"] for each in wishes} - {None}) < 2)
    for name in UNSET:
        is_wished = any(each[name] for each in wishes)
        is_named = any(conflict.startswith(f"fleet_{name} ") for conflict in question.conflicts)
        assert is_named == (is_wished and getattr(question, name) is None)


def test_one_slo_in_two_spellings_is_no_conflict_and_nor_is_a_host_without_one():
    slos = {"a": "ttft:p95<1s,tpot:mean<50ms", "b": "tpot:mean<0.05s, ttft:p95<1000ms", "c": None}
    question = agreed_options({host: UNSET | {"slo": slo} for host, slo in slos.items()}, {}, "hosts")
    assert (str(question.slo), question.conflicts) == (slos["a"], [])


@pytest.mark.host
def test_the_report_names_hosts_that_disagree_even_outside_the_limit(tmp_path):
    hosts = {"a": {"fleet_slo": "ttft:p95<1s"}, "b": {"fleet_slo": "ttft:p95<9s", "fleet_price_per_hour": 2}}
    for host in hosts:
        save_run(tmp_path / "trial", host=host)
    common = {"fleet_study": "trial", "fleet_results_dir": str(tmp_path), "fleet_baseline": "b"}
    (tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": common}}))
    argv = [Path(sys.executable).with_name("ansible-playbook"), "playbooks/report.yml", "-i", tmp_path / "hosts.json"]
    done = subprocess.run([*argv, "-l", "a"], cwd=CHECKOUT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    report = json.loads((tmp_path / "trial/report.json").read_text())
    assert (report["slo"], report["baseline"], report["prices"]) == (None, "b", {"b": 2})
    assert "Conflict: fleet_slo differs between hosts (ttft:p95<1s on a; ttft:p95<9s on b)" in done.stdout
