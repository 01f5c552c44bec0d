"""The simulation, against times that can be worked out by hand, and what must hold for any traffic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.counting.demand import Demand
from vllm_fleet.counting.engine import ServerModel, StepCosts
from vllm_fleet.counting.fleet_search import FleetSearch
from vllm_fleet.counting.schedule import busiest
from vllm_fleet.counting.simulation import simulate
from vllm_fleet.counting.slo_windows import windows
from vllm_fleet.results.measurement import ServerLimits
from vllm_fleet.study.slo import parse_slo

from tests.unit.request_log.logs import read

COSTS = StepCosts(step=0.1, reply_token=0.01, context_token=0, prompt_token=0.001, attention=0, admission=0, delay=0)
SLO = parse_slo("ttft:p95<1s,tpot:p95<300ms")


def demand_of(rows, target_rate=None):
    """`rows` are of a time, a prompt and a reply, and then perhaps hashes and a conversation."""
    keys = ("timestamp", "prompt_tokens", "completion_tokens", "hash_ids", "session_id")
    logged = [dict(zip(keys, (row[0] + 0.25, *row[1:]), strict=False)) for row in rows]
    return Demand("log", read(logged, requests=1).traffic, target_rate, reply_seconds=2)


def outcome_of(rows, hosts=1, routing="least connections", **limits):
    return simulate(ServerModel(COSTS, ServerLimits(**limits)), demand_of(rows).schedule, hosts, routing)


def test_a_prompt_joins_the_next_step_and_holds_up_the_replies_in_it():
    outcome = outcome_of([(0, 100, 11), (0.5, 200, 2)])
    # The first has 0.2 s for its prompt and three steps of 0.11 s. Then come a step of 0.31 s and one of 0.12 s.
    assert outcome.ttfts == pytest.approx([0.2, 0.53 + 0.31 - 0.5])
    assert outcome.latencies == pytest.approx([0.96 + 5 * 0.11, 0.96 - 0.5])


@pytest.mark.parametrize("limits", [{"batch": 1}, {"cache_tokens": 250}])
def test_a_request_waits_for_a_place_in_the_batch_and_in_the_cache(limits):
    assert outcome_of([(0, 100, 11), (0.5, 200, 2)], **limits).ttfts == pytest.approx([0.2, 1.3 + 0.3 - 0.5])


def test_a_batch_beyond_those_measured_gains_nothing():
    model = ServerModel(COSTS, ServerLimits(), known_batch=4)
    seconds = []
    for count in (4, 16):
        schedule = demand_of([(n / 1000, 1, 2000) for n in range(count)]).schedule
        seconds.append(simulate(model, schedule, 1, "least connections").latencies.max() / count)
    assert seconds[1] == pytest.approx(seconds[0], rel=0.01)


def test_a_long_prompt_takes_several_steps():
    assert outcome_of([(0, 250, 1), (9, 1, 1)], step_tokens=100).ttfts[0] == pytest.approx(3 * 0.1 + 0.25)


@pytest.mark.parametrize("keys", [{"hosts": 2}, {"copies": 2}])
def test_a_second_host_or_copy_takes_the_second_request(keys):
    assert outcome_of([(0, 100, 11), (0.5, 200, 2)], **keys).ttfts == pytest.approx([0.2, 0.3])


TURNS = [(0, 256, 5, ["system", "a"], "A"), (10, 384, 5, ["system", "a", "b"], "A"), (20, 256, 5, ["system", "c"], "B")]


@pytest.mark.parametrize(
    ("keys", "cached"),
    [
        ({}, [0, 256, 128]),
        ({"hosts": 2}, [0, 0, 128]),
        ({"hosts": 2, "routing": "conversations"}, [0, 256, 0]),
        ({"caches_prefixes": False}, [0, 0, 0]),
    ],
)
def test_the_cache_is_as_the_routing_leaves_it(keys, cached):
    assert outcome_of(TURNS, **keys).cached.tolist() == cached
    assert outcome_of(TURNS[::-1], **keys).cached.tolist() == cached  # As an export with the newest first.


@pytest.mark.parametrize(("tokens", "cached"), [(600, 0), (2000, 256)])
def test_the_cache_forgets_what_it_has_no_room_for(tokens, cached):
    rows = [TURNS[0], (5, 512, 5, list("wxyz"), "C"), TURNS[1]]
    assert outcome_of(rows, cache_tokens=tokens).cached[-1] == cached


def test_copies_of_a_log_share_its_system_prompt_and_not_its_conversations():
    rows = [(10 * n, 384, 5, ["system", f"a{n}", f"b{n}"], f"c{n}") for n in range(100)]
    schedule = demand_of(rows, target_rate=0.5).schedule
    outcome = simulate(ServerModel(COSTS, ServerLimits()), schedule, 1, "least connections")
    assert (len(schedule) > 400, np.median(outcome.cached), outcome.cached.max() <= 256) == (True, 128, True)


@given(
    rows=st.lists(st.tuples(st.floats(0, 30), st.integers(1, 900), st.integers(1, 40)), min_size=1, max_size=40),
    hosts=st.integers(1, 4),
    batch=st.integers(1, 8),
    step_tokens=st.sampled_from([8, 64, 2048]),
    cache_tokens=st.sampled_from([None, 100, 2000]),
)
def test_every_request_ends_and_none_sooner_than_alone(rows, hosts, batch, step_tokens, cache_tokens):
    rows = [*rows, (31, 1, 1)]
    outcome = outcome_of(rows, hosts, batch=batch, step_tokens=step_tokens, cache_tokens=cache_tokens)
    schedule = demand_of(rows).schedule
    assert np.all(outcome.ttfts >= 0.1 + 0.001 * schedule.prompts - 1e-9)
    assert np.all(outcome.latencies >= outcome.ttfts + 0.11 * (schedule.replies - 1) - 1e-9)
    assert np.all(np.isfinite(outcome.latencies))


@given(times=st.lists(st.floats(0, 5000), min_size=1, max_size=900))
def test_every_request_is_in_a_window_that_is_long_enough(times):
    covered = set()
    for window in windows(np.sort(times), SLO):
        covered.update(range(window.start, window.stop))
        assert window.stop - window.start >= min(200, len(times))
    assert covered == set(range(len(times)))


DAY = [(float(time), 100, 10) for time in np.random.default_rng(0).triangular(0, 5000, 7200, 3000)]


@pytest.mark.parametrize("rate", [0.05, 0.7, 3, 40])
def test_a_log_is_scaled_to_the_peak_that_was_asked_for_and_keeps_its_length(rate):
    times = demand_of(DAY, target_rate=rate).schedule.times
    assert busiest(times, 7200)[1] == pytest.approx(rate, rel=0.1 if rate < 0.1 else 0.03)
    assert 6000 < times[-1] - times[0] <= 7200


@pytest.mark.parametrize("share", [0.5, 1.5])
def test_a_log_that_is_all_one_session_keeps_its_shape_when_it_is_scaled(share):
    demand = demand_of([(*row, [], "default") for row in sorted(DAY)])
    times = demand.at_peak(share * demand.logged_peak, near=()).schedule.times
    assert np.median(times) == pytest.approx(np.median(demand.schedule.times), rel=0.05)


def test_times_that_were_cut_to_the_minute_make_no_bursts():
    rows = [
        {"timestamp": 1_800_000_000 + 60 * (n // 60), "prompt_tokens": 9, "completion_tokens": 9} for n in range(600)
    ]
    times = np.sort(read(rows).traffic.times)
    assert max(np.searchsorted(times, times + 1) - np.arange(600)) < 9


def test_a_burst_in_a_quiet_hour_is_found_though_another_hour_has_more_work():
    busy = [(time / 2, 100, 10) for time in range(4000)]
    burst = [(5000 + n / 100, 100, 10) for n in range(100)]
    quiet = [(4000 + 10 * n, 100, 10) for n in range(200)]
    counts = []
    for rows in (busy + quiet, busy + burst + quiet):
        search = FleetSearch(ServerModel(COSTS, ServerLimits()), demand_of(rows), SLO, "least connections")
        counts.append(search.hosts_for_whole_log())
    assert counts[0] == 1 and 6 <= counts[1] <= 12
