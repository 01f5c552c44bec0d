import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.search.capacity import CapacityGoal, CapacitySearch, find_limit
from vllm_fleet.search.rounds import SearchStopped
from vllm_fleet.study.slo import parse_slo

from tests.unit.search.simulated import Simulated, subject_of

SLO = parse_slo("ttft:p95<1s")


@given(limit=st.integers(0, 1100), first=st.integers(1, 1024))
def test_a_whole_limit_is_found_to_five_percent_in_logarithmically_many_probes(limit, first):
    probes = []
    found = find_limit(lambda load: probes.append(load) or load <= limit, lambda _: True, first, (1, 1024), whole=True)
    assert min(limit, 1024) / 1.05 <= (found or 0) <= min(limit, 1024)
    assert len(probes) == len(set(probes)) <= math.log2(1024) + 6


@given(limit=st.floats(0.011, 31))
def test_a_rate_is_found_to_five_percent(limit):
    assert limit / 1.05 <= find_limit(lambda rate: rate <= limit, lambda _: True, 1, (0.01, 32), whole=False) <= limit


def test_a_load_that_was_only_lucky_is_stepped_down_from():
    assert find_limit(lambda load: load <= 9, lambda load: load <= 7, 1, (1, 64), whole=True) == 7
    with pytest.raises(SearchStopped, match="met the SLO once and then missed it"):
        find_limit(lambda load: load <= 19, lambda _: False, 1, (1, 64), whole=True)


def test_one_server_carries_every_load_and_the_answer_has_its_cost(local_host):
    measure = Simulated(lambda _, load: 10 * load.value, ttft=lambda _, load: load.value / 11.5)
    answer = CapacitySearch(subject_of(local_host, price_per_hour=3.96), CapacityGoal(SLO), measure).run()
    assert (answer["capacity"], answer["at_least"]) == (11, False)
    assert answer["cost_per_million_output_tokens"] == pytest.approx(10)
    assert [each["repeats"] for each in measure.rounds][-2:] == [1, 4]
    assert all(each["variants"] == measure.rounds[0]["variants"] for each in measure.rounds)
    assert "auto" not in {measure.rounds[0]["variants"]["default"][key] for key in ("dtype", "kv_cache_gib")}


def test_a_server_that_never_starts_is_not_a_capacity_of_nothing(local_host):
    with pytest.raises(SearchStopped, match="The server died"):
        CapacitySearch(subject_of(local_host), CapacityGoal(SLO), Simulated(lambda *_: None)).run()


def test_a_rate_that_the_server_falls_behind_is_a_miss_whatever_its_latencies(local_host):
    def measure(variables):
        done = Simulated(lambda *_: 10)(variables)
        for run in done.runs:
            run.metrics["duration"] = run.load.prompts / min(run.load.value, 5)
        return done

    assert 5 <= CapacitySearch(subject_of(local_host), CapacityGoal(SLO, "rate"), measure).run()["capacity"] <= 5.6


@pytest.mark.parametrize("failing_repeats", [1, 3])
def test_a_load_is_not_confirmed_by_repeats_that_gave_no_result(local_host, failing_repeats):
    def measure(variables):
        done = Simulated(lambda *_: 10, ttft=lambda _, load: load.value / 11.5)(variables)
        for run in done.runs[1 : 1 + failing_repeats]:
            run.metrics, run.requests = {}, None
            run.mark("invalid", "Port 8000 is in use.")
        return done

    with pytest.raises(SearchStopped, match="At concurrency 11: Port 8000 is in use"):
        CapacitySearch(subject_of(local_host), CapacityGoal(SLO), measure).run()


@pytest.mark.parametrize("first_fatal_repeat", [0, 1])
def test_a_load_that_kills_the_server_is_a_miss_even_if_it_survived_once(local_host, first_fatal_repeat):
    def measure(variables):
        done = Simulated(lambda *_: 10, ttft=lambda _, load: load.value / 8.5)(variables)
        for run in (run for run in done.runs[first_fatal_repeat:] if run.load.value > 6):
            run.metrics, run.requests, run.broke_off = {}, None, True
            run.mark("invalid", "The server ran out of memory.")
        return done

    assert CapacitySearch(subject_of(local_host), CapacityGoal(SLO), measure).run()["capacity"] == 6


def test_a_search_that_runs_out_of_minutes_says_what_it_has_learnt_and_names_no_capacity(local_host):
    measure = Simulated(lambda _, load: 10 * load.value, ttft=lambda _, load: load.value / 20)
    said = []
    goal = CapacityGoal(SLO, max_minutes=3)
    answer = CapacitySearch(subject_of(local_host), goal, measure, say=said.append).run()
    assert (answer["capacity"], answer["out_of_time"], answer["runs"]) == (None, True, 3)
    assert said[-1] == "concurrency 8 meets the SLO once; the limit is at least 8"
