import contextlib
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.compare.groups.grouping import group_runs
from vllm_fleet.compare.prices import read_prices
from vllm_fleet.compare.slo.attainment import requests_needed, run_goodput
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.results.load import load_results
from vllm_fleet.study.slo import parse_slo

from tests.fixtures.results import REAL_VLLM, save, save_run, serve_result


def capacity(folder, slo, price=None):
    ((series,),) = [group.series for group in group_runs(load_results([folder]).runs)]
    return Capacity(series, parse_slo(slo), price)


@pytest.fixture
def study(tmp_path):
    for load, speed, ttft in ((1, 100, 1.0), (4, 200, 2.0), (8, 250, 4.0)):
        save_run(tmp_path, speed, load=load, result={"detailed": True, "ttfts": [ttft] * 16})
    return tmp_path


def test_the_cost_is_at_the_best_load_within_the_slo(study):
    found = capacity(study, "ttft:p95<3s", price=1.44)
    speed = 4 * 64 / 1.51  # Four replies at a time, of 64 tokens in 1.51 s.
    assert (found.point.load.value, found.at_least, found.tokens_per_core) == (4, False, pytest.approx(speed / 8))
    assert found.cost_per_million_tokens == pytest.approx(400 / speed)


def test_the_top_load_is_only_a_lower_bound_and_none_may_meet_it(study):
    assert capacity(study, "ttft:p95<5s").at_least
    assert capacity(study, "ttft:p95<1s", price=1).cost_per_million_tokens is None
    assert capacity(study, "ttft:p95<=1s").point.load.value == 1


def test_too_few_requests_for_the_percentile(study):
    assert [requests_needed(percentile) for percentile in (90, 95, 99)] == [29, 59, 299]
    assert capacity(study, "ttft:p95<3s").attainment.too_few
    assert not capacity(study, "ttft:p50<3s").attainment.too_few


def test_failed_requests_are_misses_unless_another_attempt_replaced_the_run(study):
    failing = {"detailed": True, "completed": 12, "failed": 4, "errors": ["Bad Request"] * 4 + [""] * 12}
    save_run(study, 256, load=8, repeat=2, result=failing)
    top = capacity(study, "ttft:p95<5s").attainments[-1]
    assert (top.meets, top.good_share, top.goodput) == (False, 28 / 32, pytest.approx(28 / (4.096 + 4)))
    save_run(study, 256, load=8, repeat=2, attempt=2, result={"detailed": True})
    assert capacity(study, "ttft:p95<5s").at_least


def test_a_higher_load_at_which_everything_failed_is_a_known_limit(study):
    save_run(study, load=16, result={"completed": 0, "failed": 16})
    found = capacity(study, "ttft:p95<5s")
    assert (found.point.load.value, found.at_least) == (8, False)


@pytest.mark.parametrize(("load", "highest"), [(8, 4), (16, 8)])
def test_a_load_at_which_the_server_died_is_a_miss(study, load, highest):
    failure = {"cause": "The server ran out of memory.", "server_down": True}
    (save_run(study, load=load, repeat=2, failure=failure) / "result.json").unlink()
    found = capacity(study, "ttft:p95<5s")
    assert (found.point.load.value, found.at_least) == (highest, False)
    assert "a run broke off (The server ran out of memory)" in found.attainments[-1].notes


@pytest.mark.parametrize(
    "fault",
    [
        {"failure": {"cause": "The disk was full."}},
        {"failure": {"cause": "It died as it started.", "server_down": True}, "server": {"start_id": None}},
    ],
)
def test_a_failure_that_the_load_did_not_cause_is_no_miss(study, fault):
    (save_run(study, load=8, repeat=2, **fault) / "result.json").unlink()
    found = capacity(study, "ttft:p95<5s")
    assert (found.point.load.value, found.at_least) == (8, True)


@pytest.mark.parametrize(("limit", "meets"), [("3s", True), ("1s", None), ("400ms", False)])
def test_without_per_request_data_other_percentiles_decide_only_if_they_can(tmp_path, limit, meets):
    save(tmp_path / "r.json", serve_result(median_ttft_ms=500, p99_ttft_ms=2000))
    (found,) = capacity(tmp_path, f"ttft:p95<{limit}").attainments
    assert (found.meets, found.goodput) == (meets, None)


def test_a_reply_that_ends_before_its_first_token_has_no_tpot(tmp_path):
    save_run(tmp_path, result={"detailed": True, "ttfts": [99] * 16})
    assert capacity(tmp_path, "tpot:p95<1s").attainments[0].meets is None


def test_percentiles_and_goodput_agree_with_real_vllm():
    path = REAL_VLLM / "whole.json"
    raw = json.loads(path.read_text())
    (found,) = capacity(path, "ttft:p95<99s,tpot:p95<99s,e2el:mean<99s").attainments
    assert found.observed_ms == pytest.approx((raw["p95_ttft_ms"], raw["p95_tpot_ms"], raw["mean_e2el_ms"]))
    (failing,) = load_results([path.with_name("some-too-long.json")]).runs
    assert run_goodput(failing, parse_slo("ttft:p95<99s")) == pytest.approx(failing.metrics["request_throughput"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", "arm1,1.25\n010,2\n"),
        ("p.csv", 'Prices, March\n\nRegion,Price per hour,Host\neu,"$1.25",arm1\n,,\neu,2,010\n'),
        ("p.csv", "sep=;\nhost;price\narm1;1,25\n010;2\n"),
        ("p.csv", '"arm1" ,1.25\n010,"2" \n'),
        ("p.txt", "arm1\t1.25\n010\t2"),
        ("p.yml", "# on demand\narm1: 1.25\n010: 2\n"),
        ("p.json", '{\n\t"arm1": 1.25, "010": "2"}'),
    ],
)
def test_price_lists_as_people_save_them(tmp_path, name, content, encoding):
    (tmp_path / name).write_text(content, encoding, newline="\r\n")
    assert read_prices(tmp_path / name).hourly == {"arm1": 1.25, "010": 2}


@pytest.mark.parametrize(
    ("content", "currency"), [("a,€1", "€"), ("host,price_eur\na,1", "EUR"), ("eur-1,1", None), ("a,1", None)]
)
def test_the_currency_is_the_one_that_the_file_names(tmp_path, content, currency):
    (tmp_path / "p.csv").write_text(content, "utf-8")
    assert read_prices(tmp_path / "p.csv").currency == currency


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,1,25", "line 1 does not have"),
        ("a;1,250", "thousands or decimals"),
        ("a,1\nb,-2", "line 2"),
        ("a,free\nb,2", "line 1"),
        ("host,price\n,2", "line 2 has no host"),
        ("a: 1\na: 2", "second price"),
        ("a,$1\nb,€2", "currencies"),
        ("host,price per month\na,900", "not hourly"),
        ("", "no prices"),
    ],
)
def test_a_doubtful_price_list_is_refused(tmp_path, content, cause):
    (tmp_path / "prices").write_text(content, "utf-8")
    with pytest.raises(FleetError, match=cause):
        read_prices(tmp_path / "prices")


@given(st.text('ab1.,;: \n"{}[]$-\0'))
def test_any_text_gives_positive_prices_or_a_fleet_error(content):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(FleetError):
        Path(folder, "prices").write_text(content)
        assert min(read_prices(Path(folder, "prices")).hourly.values()) > 0
