"""`decide`'s search and its first screen, on simulated hosts."""

import random
from dataclasses import replace

import pytest
from vllm_fleet.contract import metrics
from vllm_fleet.results.native.decision import Decision
from vllm_fleet.search.decide.stored import resumed
from vllm_fleet.study.slo import parse_slo

from tests.unit.counting.worlds import SMALL, World, requests_at
from tests.unit.decide.simulated_hosts import SimulatedHosts, outcome_of, seeded_hosts

SLO = "ttft:p95<3s,tpot:p95<200ms"
BUSY = 8  # Requests a second, which take about four of the small host.
QUIET = 0.5


def hosts_for(folder, rate=QUIET, slo=SLO, noise=0.0):
    chance = random.Random(0)
    times = sorted(chance.uniform(0, 300 / rate) for _ in range(300))
    return SimulatedHosts(World(folder, requests_at(chance, times, prompt=150, reply=20), slo), noise)


def states(standings):
    return {each.candidate.name: state for each, state in standings.states.items()}


def kinds(hosts, name):
    return [kind for kind, whose, _ in hosts.steps if whose == name]


def rights(share, rows=200):
    return {"rights": [row < share * rows for row in range(rows)]}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    hosts = hosts_for(tmp_path_factory.mktemp("busy"), BUSY)
    hosts.add("a", "small", SMALL, price=1)
    hosts.add("b", "small", SMALL, price=4)
    return hosts, hosts.decide(currency="$")


def test_the_order_holds_and_the_dear_host_is_released_after_one_start(busy):
    hosts, standings = busy
    leader = standings.leader
    assert (standings.is_decided, leader.candidate.host) == (True, "a")
    assert hosts.world.holds(SMALL, leader.count.enough, "least connections")
    assert leader.count.enough <= hosts.world.true_hosts(SMALL, 4, "least connections") + 1
    assert hosts.steps[1:3] == [("measure", "small on b", 1), ("release", "b", None)]
    assert kinds(hosts, "small on b") == ["measure"]
    assert standings.decision.host_seconds["b"] < standings.decision.host_seconds["a"] / 2


def test_the_first_screen_says_all_that_an_order_needs(busy):
    hosts, standings = busy
    screen = hosts.report(standings)
    count = standings.leader.count.enough
    assert f"**Recommendation:** serve acme/small in 16 bits (BF16) on {count} hosts like a (the CPU of a" in screen
    assert f"for ${count * 730:,} a month" in screen
    for lead in ("Settings", "How well it answers", "Runner-up", "How sure", "Room", "It assumes"):
        assert f"- **{lead}:**" in screen
    assert not [word for word in ("TTFT", "TPOT", "None") if word in screen]


def test_a_report_with_other_prices_or_another_slo_does_not_repeat_the_old_answer(busy):
    hosts, standings = busy
    repriced = hosts.report(standings, prices={"a": 4, "b": 1})
    assert "**Best so far, but undecided:** serve acme/small in 16 bits (BF16) on" in repriced
    assert "hosts like b" in repriced.partition("Still open")[0]
    assert "**No recommendation:**" in hosts.report(standings, slo=parse_slo("tpot:p95<1ms"))
    assert "a month" in hosts.report(standings, prices={}).partition("Settings")[0]


@pytest.mark.slow
def test_a_peak_beyond_all_fleets_gets_a_plain_answer(busy):
    hosts, standings = busy
    assert "it would take over 2,000 hosts" in hosts.report(standings, target_rate=1e5)


def test_a_decision_that_is_taken_up_again_measures_nothing_even_without_its_released_host(busy):
    hosts, standings = busy
    steps = len(hosts.steps)
    again = hosts.decide(decision=resumed(standings.decision, hosts.candidates[:1], {"b": "Gone."}, ""))
    assert (again.is_decided, states(again), len(hosts.steps)) == (True, states(standings), steps)


def test_a_host_that_is_left_out_before_its_release_is_no_candidate(busy):
    hosts, standings = busy
    decision = resumed(standings.decision, hosts.candidates[1:], {}, "")
    assert ([each.host for each in decision.candidates], decision.released) == (["b"], [])


def test_a_further_model_is_open_on_a_released_host_that_is_gone_until_that_is_left_out(tmp_path):
    hosts = hosts_for(tmp_path)
    large = hosts.add("a", "large", SMALL.slowed(0.5), price=2)
    hosts.add("b", "large", SMALL.slowed(9), price=0.5)
    first = hosts.decide().decision
    wanted = [large, hosts.add("a", "small", SMALL.slowed(0.3), price=2)]
    standings = hosts.decide(decision=resumed(first, wanted, {"b": "Gone."}, "with small"))
    assert (standings.is_decided, states(standings)["small on b"]) == (False, "not measured")
    assert "see that b can be reached" in hosts.report(standings)
    assert hosts.decide(decision=resumed(first, wanted, {}, "with small")).is_decided


def test_no_host_is_released_for_a_leader_that_is_gone(tmp_path):
    hosts = hosts_for(tmp_path, slo="tpot:p95<60ms")
    fast = hosts.add("fast", "small", SMALL.slowed(0.3), price=4)
    hosts.add("slow", "small", SMALL.slowed(1.5), price=0.5)
    first = hosts.decide().decision
    hosts.world.slo = parse_slo("tpot:p95<600ms")
    standings = hosts.decide(decision=resumed(first, [fast], {"slow": "Gone."}, "looser"))
    assert (standings.leader.candidate.host, standings.is_decided) == ("slow", False)
    assert standings.decision.released == ["slow"]
    assert "see that slow can be reached" in hosts.report(standings)


def test_a_server_that_loses_requests_at_any_load_is_out_and_gets_no_ever_larger_order(tmp_path):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "small", SMALL.slowed(0.5))
    replay = hosts.replay

    def losing_one(candidate, file):
        done = replay(candidate, file)
        done.runs[0].metrics[metrics.FAILED] = 1
        done.runs[0].mark("invalid", "One request failed (Internal Server Error).")
        return done

    hosts.replay = losing_one
    standings = hosts.decide()
    assert (standings.leader, {step[2] for step in hosts.steps if step[0] == "replay"}) == (None, {1, 2})
    assert "Internal Server Error" in hosts.report(standings)


def test_a_model_that_is_mostly_wrong_is_recommended_only_by_a_least_score(tmp_path):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "small", SMALL.slowed(0.5))
    hosts.answers = {"small": rights(0.2)}
    standings = hosts.decide()
    assert not standings.is_decided
    assert "small on a gets most of your scored requests wrong" in hosts.report(standings)
    assert "**Recommendation:**" in hosts.report(standings, min_score=0.1)


def test_it_says_so_if_too_few_rows_are_scored_to_tell_the_models_apart(tmp_path):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "small", SMALL.slowed(0.5), price=1)
    hosts.add("b", "large", SMALL.slowed(0.5), price=2)
    hosts.answers = {"small": rights(0.66, rows=12), "large": rights(0.9, rows=12)}
    assert "acme/large may well answer better" in hosts.report(hosts.decide())


def test_a_model_that_writes_more_than_the_log_is_counted_and_replayed_by_its_own_replies(tmp_path):
    hosts = hosts_for(tmp_path, rate=2)
    hosts.add("a", "wordy", SMALL, price=1)
    hosts.answers = {"wordy": rights(0.9) | {"tokens": 160}}
    standings = hosts.decide()
    logged = hosts.world.true_hosts(SMALL, 1, "least connections")
    hosts.world.requests = [replace(each, reply=8 * each.reply) for each in hosts.world.requests]
    assert standings.leader.count.enough >= hosts.world.true_hosts(SMALL, 2, "least connections") > logged
    assert min(min(run.requests.output_lens) for run in hosts.runs if run.replay) >= 8 * 2
    assert "replies 8 times as long as the logged ones" in hosts.report(standings)


def test_a_changed_server_is_measured_anew(busy):
    hosts, standings = busy
    changed = hosts.candidates[0].model_copy(update={"fingerprint": "other"})
    assert resumed(standings.decision, [changed], {}, "other terms").candidates == [changed]


def test_one_host_with_room_is_not_tuned_and_has_one_replay_and_a_tie_goes_to_the_model_named_first(tmp_path):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "first", SMALL.slowed(0.6))
    hosts.add("a", "second", SMALL.slowed(0.5))
    standings = hosts.decide()
    assert (standings.is_decided, standings.leader.count.enough) == (True, 1)
    assert (kinds(hosts, "first on a"), kinds(hosts, "second on a")) == (["measure", "measure", "replay"], ["measure"])
    screen = hosts.report(standings)
    assert "every model that you named was taken to be good enough" in screen
    assert "**Cost:** unknown" in screen


def test_a_tuning_that_gains_is_counted_from_fresh_runs_and_confirmed(tmp_path):
    hosts = hosts_for(tmp_path, BUSY)
    hosts.gains[hosts.add("a", "small", SMALL, price=1).name] = 2
    standings = hosts.decide()
    assert (standings.is_decided, standings.leader.candidate.server) == (True, "small-tuned")
    assert kinds(hosts, "small-tuned on a")[:2] == ["measure", "measure"]
    assert "replay" not in kinds(hosts, "small on a")
    assert hosts.world.holds(SMALL.slowed(0.5), standings.leader.count.enough, "least connections")


@pytest.mark.parametrize(
    ("answers", "winner", "state"),
    [
        ({"top": 0.61}, "small-w8a8", "leads"),
        ({"top": 0.3}, "small", "fails on quality"),
        ({"first_token": 50}, "small", "quality in doubt"),
    ],
)
def test_eight_bits_win_only_if_they_pass_the_check(tmp_path, answers, winner, state):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "small", SMALL.slowed(0.5), price=2)
    hosts.add("b", "small", SMALL.slowed(0.5), price=1, precision="w8a8")
    hosts.answers = {"small": {}, "small-w8a8": answers}
    standings = hosts.decide()
    assert (standings.is_decided, standings.leader.candidate.server) == (True, winner)
    assert states(standings)["small-w8a8 on b"] == state
    assert ("Cheaper, but passed over" in hosts.report(standings)) == (winner == "small")


def test_a_quantized_model_that_the_user_named_by_itself_needs_no_reference(tmp_path):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "small", SMALL.slowed(0.5), precision="w4a16")
    hosts.answers = {"small-w4a16": rights(0.9)}
    standings = hosts.decide()
    assert standings.is_decided
    assert "it was not held against the unquantised model" in hosts.report(standings)


@pytest.mark.parametrize(
    ("min_score", "winner", "is_decided"),
    [(None, "large", True), (0.5, "small", True), (0.8, "large", True), (0.89, "large", False), (0.99, None, False)],
)
def test_a_cheap_model_that_is_surely_less_right_wins_only_by_a_least_score(tmp_path, min_score, winner, is_decided):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "small", SMALL.slowed(0.5), price=1)
    hosts.add("b", "large", SMALL.slowed(0.5), price=2)
    hosts.answers = {"small": rights(0.6), "large": rights(0.9)}
    standings = hosts.decide(min_score=min_score)
    assert (standings.leader and standings.leader.candidate.model, standings.is_decided) == (winner, is_decided)


def test_if_idle_hosts_miss_the_slo_the_answer_is_no_and_says_by_how_much(tmp_path):
    hosts = hosts_for(tmp_path, slo="tpot:p95<20ms")
    hosts.add("a", "small", SMALL)
    standings = hosts.decide()
    assert (standings.leader, standings.open, kinds(hosts, "small on a")) == (None, [], ["measure"])
    assert "none of the candidates will do" in (screen := hosts.report(standings))
    assert "even idle hosts would have a p95 time for each later token of about" in screen


def test_a_type_of_host_counts_by_its_slowest_machine(tmp_path):
    hosts = hosts_for(tmp_path, BUSY)
    hosts.add("lucky", "small", SMALL.slowed(0.6), price=1, cpu="one CPU")
    hosts.add("usual", "small", SMALL, price=1, cpu="one CPU")
    assert states(hosts.decide()) == {"small on usual": "leads", "small on lucky": "same type"}


def test_a_host_that_fails_leaves_the_answer_open_until_it_is_mended(tmp_path):
    hosts = hosts_for(tmp_path)
    hosts.add("a", "small", SMALL.slowed(0.5), price=2)
    hosts.add("b", "small", SMALL.slowed(0.5), price=1)
    hosts.dead = {"b"}
    standings = hosts.decide()
    assert (standings.is_decided, standings.leader.count.enough) == (False, 1)
    assert "small on b has not been measured" in (screen := hosts.report(standings))
    assert "see that b can be reached and works, or leave it out with -l" in screen
    hosts.dead, hosts.failures = set(), {}
    mended = hosts.decide(decision=resumed(standings.decision, hosts.candidates, {}, ""))
    assert (mended.is_decided, mended.leader.candidate.host) == (True, "b")


def test_a_short_budget_is_kept_and_gives_the_best_so_far_and_a_longer_one_goes_on(tmp_path):
    hosts = hosts_for(tmp_path)
    for model in ("one", "two", "three"):
        hosts.add("a", model, SMALL.slowed(0.5))
    standings = hosts.decide(minutes=13)
    assert (standings.is_decided, standings.decision.out_of_time) == (False, True)
    assert standings.decision.seconds < 13 * 60
    assert states(standings)["three on a"] == "not measured"
    assert "raise --max-minutes" in hosts.report(standings)
    assert hosts.decide(decision=resumed(standings.decision, hosts.candidates, {}, "")).is_decided
    assert len(hosts.steps) == len(set(hosts.steps))


@pytest.mark.slow
def test_a_killed_search_begins_with_the_steps_that_were_under_way(tmp_path):
    """Otherwise its host, which goes on with them, would refuse the next round as another study."""

    def started():
        hosts = hosts_for(tmp_path, BUSY, noise=0.1)
        hosts.add("a", "small", SMALL, price=1)
        hosts.add("b", "small", replace(SMALL, tile=16), price=1)
        return hosts

    whole, saved = started(), []
    whole.decide(save=lambda decision: saved.append((decision.model_dump(), len(whole.steps))))
    document, taken = saved[2]
    hosts = started()
    decision = Decision.model_validate(document)
    for candidate in decision.candidates:
        hosts.measure(candidate, candidate.starts)
    hosts.steps.clear()
    hosts.decide(decision=resumed(decision, hosts.candidates, {}, ""))
    assert hosts.steps == whole.steps[taken:]


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "most_dear"), [(0.03, 0), (0.12, 2)])
def test_seeded_cases_are_decided_and_hold_and_no_more_of_them_are_dear(tmp_path, noise, most_dear):
    """benchmarks/decide_rates.py has enough cases to tell the rates. At 12% noise, seeds 1 and 2 are dear."""
    outcomes = [outcome_of(seeded_hosts(tmp_path / str(seed), seed, noise)) for seed in range(5)]
    assert [(each.decided, each.misses) for each in outcomes] == [(True, False)] * 5
    assert sum(each.is_dear for each in outcomes) <= most_dear
