"""Claims rest on a run's steady window, and the tables keep the client's own figures."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.compare.groups.grouping import group_runs
from vllm_fleet.compare.slo.capacity import Capacity
from vllm_fleet.compare.steady_state import steady_window
from vllm_fleet.contract.metrics import OUTPUT_THROUGHPUT, REQUEST_THROUGHPUT
from vllm_fleet.results.measurement import Load, Requests
from vllm_fleet.study.slo import parse_slo

from tests.unit.compare.studies import run_of


def run_with(load, ttfts, latencies, seconds, repeat=1, seed=None):
    run = run_of(10 * len(ttfts) / seconds, repeat=repeat)
    run.load, run.seed = load, seed
    run.metrics |= {"completed": len(ttfts), "duration": seconds, "total_output_tokens": 10 * len(ttfts)}
    run.requests = Requests(ttfts, latencies, [10] * len(ttfts), [20] * len(ttfts), are_in_order=True)
    return run


def capacity_of(runs, slo="ttft:p95<1s"):
    return Capacity(group_runs(runs)[0].series[0], parse_slo(slo), price=None)


def closed_loop(prompts=64, **keys):
    """Its first 8 requests wait for each other, and the run lasts 4 s longer for that."""
    ttfts = [4.0] * 8 + [0.5] * (prompts - 8)
    return run_with(Load("concurrency", 8, prompts), ttfts, [ttft + 1.5 for ttft in ttfts], prompts / 4 + 4, **keys)


def test_the_opening_volley_is_in_the_table_and_not_in_the_claim():
    capacity = capacity_of([closed_loop()])
    assert (capacity.attainment.observed_ms, capacity.attainment.requests) == ((500,), 48)
    assert (capacity.rate(REQUEST_THROUGHPUT), capacity.best_speed, capacity.attainment.goodput) == (4, 40, 4)
    assert capacity.point.reported(OUTPUT_THROUGHPUT) == 32


def test_a_loop_of_two_waves_is_judged_whole_and_says_so():
    (found,) = capacity_of([closed_loop(prompts=16)]).attainments
    assert (found.meets, "the opening volley counts" in found.notes[-1]) == (False, True)


def test_a_good_start_does_not_make_up_for_a_rate_that_misses_once_it_has_settled():
    ttfts = [0.1] * 50 + [0.5, 1.2, 1.2] * 50
    assert not capacity_of([run_with(Load("rate", 5, 200), ttfts, [2] * 200, 42)], "ttft:p45<1s").point


def test_a_rate_that_is_kept_up_with_is_its_own_throughput_whatever_the_drain():
    assert capacity_of([run_with(Load("rate", 2, 200), [0.5] * 200, [4] * 200, 104)]).rate(REQUEST_THROUGHPUT) == 2


@pytest.mark.parametrize(("prompts", "is_confirmed"), [(64, False), (640, True)])
def test_arrivals_that_last_a_few_reply_times_confirm_nothing(prompts, is_confirmed):
    capacity = capacity_of([run_with(Load("rate", 2, prompts), [0.5] * prompts, [20] * prompts, prompts / 2 + 20)])
    assert (bool(capacity.point), bool(capacity.confirmed_point)) == (True, is_confirmed)


@pytest.mark.parametrize(("seeds", "requests"), [("00000", 48), ("01234", 240)])
def test_repeats_of_the_same_traffic_count_once(seeds, requests):
    runs = [closed_loop(repeat=repeat, seed=seed) for repeat, seed in enumerate(seeds)]
    assert capacity_of(runs).attainment.requests == requests


def test_a_run_that_lost_a_request_or_whose_order_is_unknown_has_no_window():
    lost, shuffled = closed_loop(), closed_loop()
    lost.metrics["failed"] = 1
    shuffled.requests = replace(shuffled.requests, are_in_order=False)
    assert (steady_window(lost), steady_window(shuffled)) == (None, None)


@given(
    latencies=st.lists(st.floats(0.001, 500), min_size=1, max_size=60),
    shape=st.sampled_from(["rate", "concurrency", "burst"]),
    value=st.integers(1, 30),
)
def test_a_window_is_a_part_of_its_run_with_a_rate(latencies, shape, value):
    window = steady_window(run_with(Load(shape, value, len(latencies)), latencies, latencies, 10))
    if window:
        assert 0 <= window.first < window.end <= len(latencies)
        assert 0 < window.request_rate <= (value if shape == "rate" else value / min(latencies)) * 1.000001
