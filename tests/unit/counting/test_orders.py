"""From runs on the ground truth to what the report says of hosts."""

import json
import random
import re
from dataclasses import replace

import pytest
from vllm_fleet.contract.metrics import TEXTS
from vllm_fleet.contract.model_tasks import ModelTask
from vllm_fleet.counting.replay_files import write_replays
from vllm_fleet.report.options import Options
from vllm_fleet.report.write import write_results
from vllm_fleet.results.load import Results
from vllm_fleet.study.slo import parse_slo

from tests.unit.counting.ground_truth import carry
from tests.unit.counting.worlds import PATTERNS, SMALL, Host, World, arrival_times, rates_of, requests_at, seeded_case

SLO = "ttft:p95<3s,tpot:p95<200ms"


def world_of(folder, pattern="bursty", rate=2, turns=1, **keys):
    chance = random.Random(0)
    times = [time for time in arrival_times(chance, pattern, rate) if time < 700]
    return World(folder, requests_at(chance, times, prompt=150, reply=20, turns=turns), SLO, **keys)


def reported(world, *hosts, **options):
    """Returns the first group of report.json, and report.md."""
    runs = [run for host in hosts for run in host.runs + host.replays]
    options = {"slo": world.slo, "target_rate": world.target_rate} | options
    write_results(Results(runs), world.folder, Options(**options))
    group = json.loads((world.folder / "report.json").read_text())["groups"][0]
    return group, (world.folder / "report.md").read_text().replace("\\", "")


@pytest.fixture(scope="module")
def confirmed(tmp_path_factory):
    host = Host(world_of(tmp_path_factory.mktemp("study")), SMALL, noise=0.02)
    host.closed_loops()
    return host, host.confirm()


def test_closed_loops_give_an_estimate_and_never_enough(tmp_path):
    host = Host(world_of(tmp_path), SMALL)
    host.closed_loops()
    group, text = reported(host.world, host, prices={"a": 2})
    (row,) = group["capacity"]
    true = host.world.true_hosts(SMALL, row["hosts_needed"], "least connections")
    assert (abs(row["hosts_needed"] - true) <= 1, row["hosts_enough"]) == (True, None)
    assert (group["order"]["server_is_decided"], group["order"]["decided"]) == (True, False)
    assert "`vllm-fleet capacity " in group["order"]["remedy"] and "--by" not in group["order"]["remedy"]
    assert f"about {row['hosts_needed']} hosts" in text and "are enough" not in text


def test_a_confirmed_order_holds_and_carries_its_assumptions_its_spare_its_growth_and_its_chart(confirmed):
    host, estimate = confirmed
    group, text = reported(host.world, host, prices={"a": 2})
    (row,) = group["capacity"]
    assert row["hosts_enough"] == estimate.enough and host.world.holds(SMALL, estimate.enough, "least connections")
    assert (group["order"]["decided"], group["order"]["cost_per_hour_with_spare"]) == (True, 2 * estimate.enough + 2)
    assert row["fleet"]["highest_rate"] >= row["fleet"]["peak_rate"]
    for words in ("your log at its own times", "the fewest connections", "no help from the prefix cache", "One spare"):
        assert words in text
    assert (host.world.folder / re.search(r"charts/load-\w+.svg", text)[0]).exists()


@pytest.mark.parametrize("change", [{"target_rate": 9}, {"slo": parse_slo("ttft:p95<3s,tpot:p95<125ms")}])
def test_replays_do_not_vouch_for_more_traffic_or_a_tighter_slo(confirmed, change):
    host, estimate = confirmed
    (row,) = reported(host.world, host, **change)[0]["capacity"]
    assert (row["hosts_enough"], row["hosts_needed"] > estimate.enough) == (None, True)


@pytest.mark.parametrize("fault", ["a share is lacking", "another server", "a request failed", "the server died"])
def test_only_whole_and_sound_replays_of_that_very_server_confirm(confirmed, fault):
    host = Host(confirmed[0].world, SMALL)
    host.runs, host.replays = confirmed[0].runs, []
    for run in confirmed[0].replays:
        host.replays.append(run if run.replay["share"] > 1 else replace(run, reasons=[], metrics=dict(run.metrics)))
        if run.replay["share"] > 1:
            continue
        if fault == "a share is lacking":
            host.replays.pop()
        elif fault == "another server":
            host.replays[-1].fingerprint = "other"
        else:
            host.replays[-1].mark("invalid", "It failed.")
            host.replays[-1].broke_off = fault == "the server died"
            host.replays[-1].metrics["failed"] = int(fault == "a request failed")
    assert reported(host.world, host)[0]["capacity"][0]["hosts_enough"] is None


def test_a_server_that_is_slower_than_its_runs_said_is_stepped_up_until_it_holds(tmp_path):
    host = Host(world_of(tmp_path), SMALL)
    host.closed_loops()
    first = host.estimate().next_to_replay
    host.hardware = SMALL.slowed(1.35)
    estimate = host.confirm()
    assert (estimate.fleets[0].hosts, estimate.fleets[0].meets) == (first, False)
    assert estimate.enough > first and host.world.holds(host.hardware, estimate.enough, "least connections")


def break_down(run):
    run.mark("invalid", "The server died.")
    run.broke_off = True


def test_no_host_is_given_a_load_beyond_that_at_which_its_server_broke_down(tmp_path):
    host = Host(world_of(tmp_path, rate=6), SMALL)
    runs = host.closed_loops(loads=(1, 2, 16))
    sound = host.estimate()
    break_down(runs[-1])
    carried = runs[1].metrics["request_throughput"]
    assert sound.demand.peak_rate / sound.needed > 1.3 * carried
    group, text = reported(host.world, host)
    (row,) = group["capacity"]
    assert row["fleet"]["highest_rate"] / row["hosts_needed"] == pytest.approx(carried, rel=0.1)
    assert row["hosts_fewest"] == row["hosts_needed"] and "the server broke down under load" in text


def test_a_failure_below_a_load_that_was_carried_sets_no_limit(tmp_path):
    host = Host(world_of(tmp_path, rate=6), SMALL)
    runs = host.closed_loops(loads=(1, 4, 16), repeats=2)
    needed = host.estimate().needed
    break_down(runs[0])
    assert abs(host.estimate().needed - needed) <= 1
    assert "runs failed at concurrency 1" in reported(host.world, host)[1]


def test_a_server_that_broke_down_at_every_load_gets_no_number(tmp_path):
    host = Host(world_of(tmp_path), SMALL)
    break_down(host.closed_loops(loads=[4], prompts=12, repeats=2)[0])
    group, text = reported(host.world, host)
    assert (group["order"], "runs failed at every load" in text) == (None, True)


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize(("percentile", "requests"), [(95, 59), (99, 299)])
def test_replays_of_little_traffic_go_on_until_they_can_tell_the_percentile(tmp_path, has_times, percentile, requests):
    chance = random.Random(0)
    sent = requests_at(chance, [20.0 * number for number in range(15)], prompt=150, reply=20)
    slo = f"ttft:p{percentile}<3s"
    host = Host(World(tmp_path, sent, slo, has_times, target_rate=None if has_times else 0.05), SMALL)
    host.closed_loops(loads=[1, 4], prompts=12)
    estimate = host.confirm()
    assert (estimate.enough, estimate.confirmation.requests >= requests) == (1, True)
    assert {run.metrics["prefix_cache_hit_rate"] for run in host.replays} == {0}


def test_replays_for_a_lower_percentile_do_not_confirm_a_higher_until_there_are_more(tmp_path):
    host = Host(world_of(tmp_path, "poisson", has_times=False, target_rate=0.3), SMALL)
    host.closed_loops(loads=[1, 4], prompts=12)
    assert host.confirm().enough == 1
    host.world.slo = parse_slo("ttft:p99<9s")
    group, text = reported(host.world, host)
    assert (group["capacity"][0]["hosts_enough"], "too few requests to tell p99" in text) == (None, True)
    assert host.confirm().enough == 1


def test_the_rounds_for_earlier_slos_do_not_keep_a_new_one_from_being_confirmed(tmp_path):
    host = Host(world_of(tmp_path), SMALL)
    host.closed_loops()
    loose = host.estimate()
    for hosts in range(1, 6):
        host.replay(loose, hosts, shares=1)
    host.world.slo = parse_slo("ttft:p95<3s,tpot:p95<110ms")
    assert host.confirm().enough > 5


def test_a_miss_stands_and_says_if_the_host_was_disturbed(tmp_path):
    host = Host(world_of(tmp_path), SMALL)
    host.closed_loops()
    host.replay(host.estimate(), 1)
    host.replays[0].disturbed = True
    assert "missed the SLO while other work disturbed the host" in reported(host.world, host)[1]


def test_one_confirmed_host_has_room_for_a_start_that_is_as_slow_as_starts_come(tmp_path):
    """Many starts tell the mean speed well, but the host that serves is one more start, and not their mean."""
    host = Host(world_of(tmp_path, "poisson", has_times=False, target_rate=0.5), SMALL, noise=0.1)
    host.closed_loops(repeats=4)
    estimate = host.confirm()
    chance = random.Random(1)
    times = arrival_times(chance, "poisson", estimate.highest_rate)
    fresh = World(tmp_path / "fresh", requests_at(chance, times, prompt=150, reply=20), SLO)
    assert (estimate.enough, estimate.caution > 1.15) == (1, True)
    assert fresh.holds(SMALL.slowed(1.1), 1, "least connections")


@pytest.mark.parametrize("fault", ["it was slow", "it died"])
def test_growth_ends_below_the_load_at_which_a_replay_missed(tmp_path, fault):
    host = Host(world_of(tmp_path, rate=5), SMALL)
    host.closed_loops(repeats=2)
    missed = host.estimate().next_to_replay + 2
    host.hardware = SMALL.slowed(4 if fault == "it was slow" else 1)
    host.replay(host.estimate(), missed, shares=1)
    if fault == "it died":
        break_down(host.replays[0])
    host.hardware = SMALL
    estimate = host.confirm()
    peak = estimate.demand.peak_rate
    assert peak <= estimate.highest_rate < peak * estimate.enough / missed
    assert fault == "it was slow" or estimate.highest_rate == peak


def test_a_server_that_loses_every_so_many_requests_does_not_pass_by_a_shorter_replay(tmp_path):
    host = Host(world_of(tmp_path, rate=4), SMALL)
    host.closed_loops()
    host.replay(host.estimate(), 30, shares=1)
    host.replay(host.estimate(), host.estimate().needed, shares=1)
    break_down(host.replays[-1])
    estimate = host.estimate()
    assert (host.replays[0].load.prompts < estimate.longest_breakdown, estimate.confirmation) == (True, None)
    host.replay(estimate, estimate.next_to_replay, shares=1)
    assert host.replays[-1].load.prompts >= estimate.longest_breakdown


def test_a_number_confirmed_under_a_far_tighter_slo_is_no_order_and_loses_to_no_dearer_type(tmp_path):
    world = world_of(tmp_path, rate=4)
    cheap, dear = Host(world, SMALL, name="cheap"), Host(world, SMALL, name="dear")
    world.slo = parse_slo("ttft:p95<1s,tpot:p95<120ms")
    for host in (cheap, dear):
        host.closed_loops()
    tight = cheap.confirm().enough
    world.slo = parse_slo("ttft:p95<5s,tpot:p95<300ms")
    group, text = reported(world, cheap, dear, prices={"cheap": 2, "dear": 4})
    order = group["order"]
    assert (order["server"], order["hosts"] < tight / 2, order["decided"]) == ("cheap", True, False)
    assert "vllm-fleet capacity" in order["remedy"] and "fewer have not been tried" in text
    assert cheap.confirm().enough <= order["hosts"] + 1


@pytest.mark.parametrize("slower", [1.15, 1.6])
def test_an_order_is_counted_from_the_slowest_host_of_a_type_and_says_so(tmp_path, slower):
    world = world_of(tmp_path, rate=5)
    fast, slow = Host(world, SMALL, name="fast"), Host(world, SMALL.slowed(slower), name="slow")
    for run in fast.closed_loops() + slow.closed_loops():
        run.host = replace(run.host, cpu="the same")
    group, text = reported(world, fast, slow, prices={"fast": 2, "slow": 2})
    assert (group["order"]["server"], group["order"]["hosts"]) == ("slow", slow.estimate().needed)
    assert f"Like fast, it would take about {fast.estimate().needed} hosts" in text


def test_a_count_says_if_its_requests_have_other_numbers_of_texts_than_those_measured(tmp_path):
    host = Host(world_of(tmp_path), SMALL)
    for run in host.closed_loops(loads=[4], prompts=12):
        run.metrics[TEXTS] = 4 * 12
    assert "texts, 1 to a request, where those measured had 4" in reported(host.world, host)[1]


def test_who_passes_its_highest_rate_does_not_lose_on_it(tmp_path):
    world = world_of(tmp_path, "poisson", has_times=False, target_rate=30)
    small, large = Host(world, SMALL, name="small"), Host(world, SMALL.slowed(1 / 5), name="large")
    for host in (small, large):
        host.rates([0.25, 0.5], prompts=48, repeats=2)
    group, _ = reported(world, small, large, prices={"small": 1, "large": 2})
    assert (group["order"]["server"], group["cheapest"]["decided"]) == ("large", False)
    assert "its limit is unknown" in group["cheapest"]["reasons"][0]


def test_conversations_are_kept_on_their_host_where_that_saves_hosts_and_a_replay_has_their_cache(tmp_path):
    host = Host(world_of(tmp_path, "poisson", rate=4, turns=5), replace(SMALL, cache_tokens=200_000))
    host.world.slo = parse_slo("ttft:p95<3s,tpot:p95<300ms")
    host.closed_loops()
    estimate = host.estimate()
    assert (estimate.routing, estimate.needed * 1.2 < estimate.simulated_without_keeping) == ("conversations", True)
    assert "X-Conversation-Id header, without which it takes about" in reported(host.world, host)[1]

    host.replay(estimate, estimate.needed, shares=1)
    simulated = estimate.at_the_peak
    share = 100 * simulated.outcome.cached.sum() / simulated.schedule.prompts.sum()
    assert host.replays[0].metrics["prefix_cache_hit_rate"] == pytest.approx(share, abs=12)


def test_an_slo_that_idle_hosts_miss_gets_no_number_and_says_by_how_much(confirmed):
    group, text = reported(confirmed[0].world, confirmed[0], slo=parse_slo("tpot:p95<50ms"))
    assert (group["order"], group["capacity"][0]["hosts_needed"]) == (None, None)
    assert re.search(r"even idle hosts would have a p95 TPOT of about [89]\d ms", text)


@pytest.mark.parametrize(("content", "words"), [(None, "is not in the study's folder"), (b"PK", "is damaged")])
def test_a_study_that_has_lost_its_log_gets_no_number_and_a_remedy(tmp_path, content, words):
    host = Host(world_of(tmp_path), SMALL)
    host.closed_loops(loads=[4], prompts=12)
    (path,) = tmp_path.glob("traffic-*.npz")
    path.write_bytes(content) if content else path.unlink()
    group, text = reported(host.world, host)
    assert (group["order"], words in text, "To get one: `vllm-fleet run" in text) == (None, True, True)


def test_an_endless_queue_does_not_meet_an_slo_on_tpot_alone(confirmed):
    (row,) = reported(confirmed[0].world, confirmed[0], slo=parse_slo("tpot:p95<9s"), target_rate=40)[0]["capacity"]
    assert row["hosts_needed"] > 40 / 5  # One host finishes fewer than 5 a second.


def test_a_burst_grows_with_its_log(tmp_path):
    chance = random.Random(0)
    times = sorted([chance.uniform(0, 1500) for _ in range(450)] + [chance.uniform(700, 705) for _ in range(200)])
    host = Host(World(tmp_path, requests_at(chance, times, prompt=150, reply=20), SLO), SMALL)
    host.closed_loops()
    today = host.estimate()
    host.world.target_rate = 2 * today.demand.peak_rate
    assert host.estimate().needed >= 1.7 * today.needed
    assert today.highest_rate < 1.3 * today.demand.peak_rate

    files = write_replays(today, today.needed, ModelTask.GENERATE, tmp_path, shares=3, least_seconds=60)
    assert sum(end - first for file in files for first, end in file.replay["judged"]) >= 150


@pytest.mark.parametrize(("rate", "words"), [(1e5, "it would take over 2,000 hosts"), (1e-4, r"grow [\d,]{6}-fold")])
def test_a_rate_of_any_size_gets_a_plain_answer(tmp_path, rate, words):
    host = Host(world_of(tmp_path, "poisson", has_times=False, target_rate=rate), SMALL)
    host.closed_loops(prompts=32)
    assert re.search(words, reported(host.world, host)[1])


def test_a_server_that_drafts_tokens_is_counted_and_not_replayed(tmp_path):
    host = Host(world_of(tmp_path), SMALL)
    for run in host.closed_loops(loads=[4], prompts=12):
        run.limits = replace(run.limits, speculates=True)
    estimate = host.estimate()
    assert (estimate.needed > 1, estimate.next_to_replay) == (True, None)
    assert "no replay can confirm it, because the server drafts tokens" in reported(host.world, host)[1]


def test_poisson_shares_are_fresh_and_the_same_search_writes_the_same_files(tmp_path):
    host = Host(world_of(tmp_path, "poisson", has_times=False, target_rate=0.3), SMALL)
    host.closed_loops(loads=[4], prompts=12)
    first, again = (
        write_replays(host.estimate(), 1, ModelTask.GENERATE, tmp_path, shares=3, least_seconds=60) for _ in "12"
    )
    assert (first == again, len({file.path for file in first})) == (True, 3)


def test_the_ground_truth_can_miss(tmp_path):
    world = world_of(tmp_path)
    assert (world.holds(SMALL, 1, "least connections"), world.holds(SMALL, 30, "least connections")) == (False, True)
    assert all(each.end > each.first > each.time for each in carry(SMALL, world.requests[:50]))


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "most_over"), [(0.03, 1.2), (0.12, 1.25)])
def test_confirmed_orders_hold_and_are_not_dear(tmp_path, noise, most_over):
    """benchmarks/host_count_rates.py has enough cases for the rates. Here, one host is often a quarter of a fleet."""
    cases = [seeded_case(tmp_path / f"{seed}{each}", seed, each, noise) for seed in range(3) for each in PATTERNS]
    rates = rates_of(cases)
    assert rates["misses"] <= 1 / 16 and rates["median order"] <= most_over and rates["confirmed"] >= 0.85
