"""Fastest, cheapest and how many: true, or undecided."""

import json
import random
from pathlib import Path

import pytest
from vllm_fleet.report.findings import Findings
from vllm_fleet.report.options import Options
from vllm_fleet.report.sections.all_findings import finding_lines
from vllm_fleet.report.sections.first_screen import first_screen_of
from vllm_fleet.results.load import Results, load_results
from vllm_fleet.study.slo import parse_slo

from tests.fixtures.results import save_run, save_scores, save_series, save_study
from tests.unit.compare.studies import run_of

SLO = "ttft:mean<3s"
MISS = {"mean_ttft_ms": 9000}
EQUAL_PRICES = {"a": 1, "b": 1}


class Asked:
    def __init__(self, folder, slo=SLO, prices=None, target_rate=None):
        question = Options(None, slo and parse_slo(slo), prices or {}, target_rate)
        findings = Findings(load_results([folder]), question, folder)
        (self.group,) = findings.groups
        self.opening = first_screen_of(findings)
        self.text = "\n".join(f"{lead}: {rest}" for lead, rest in finding_lines(findings))


def save_curve(folder, host, speeds, limit=999, **labels):
    """`speeds` are by load, and loads above `limit` miss the SLO."""
    for load, speed in speeds.items():
        save_series(folder, speed / load, host=host, loads=(load,), result=MISS if load > limit else {}, **labels)


def winner(ranking):
    return ranking.leader.series.name if ranking.decided else "undecided"


def test_a_server_counts_at_its_best_load_and_not_its_highest(tmp_path):
    save_curve(tmp_path, "a", {4: 400, 16: 150})
    save_curve(tmp_path, "b", {4: 200, 16: 220})
    cheapest = Asked(tmp_path, prices=EQUAL_PRICES).group.cheapest
    assert (winner(cheapest), cheapest.leader.point.load.value) == ("a", 4)


@pytest.mark.parametrize(("loads", "answer"), [((2, 8, 16), "undecided"), ((3, 8), "undecided"), ((6, 7, 8, 9), "a")])
def test_a_limit_between_two_loads_leaves_the_cheapest_undecided_until_it_is_found(tmp_path, loads, answer):
    save_curve(tmp_path, "a", {load: 50 * load for load in loads}, limit=6)
    save_curve(tmp_path, "b", {load: 20 * load for load in loads}, limit=8)
    asked = Asked(tmp_path, prices=EQUAL_PRICES)
    assert winner(asked.group.cheapest) == answer
    assert ("`vllm-fleet capacity -e fleet_study=trial --slo 'ttft:mean<3s' --workload chat`" in asked.text) == (
        answer == "undecided"
    )


def test_a_rival_that_is_still_gaining_steeply_is_named_and_the_answer_is_given(tmp_path):
    save_curve(tmp_path, "a", {4: 270, 16: 300})
    save_curve(tmp_path, "b", {4: 50, 16: 190})
    asked = Asked(tmp_path, slo=None)
    assert winner(asked.group.fastest) == "a"
    assert "Loads above concurrency 16 were not measured, and b gained so steeply that it may lead there" in asked.text


@pytest.mark.parametrize(("speed", "lead"), [(108, "Too close to call"), (125, "Recommendation")])
def test_a_lead_over_another_machine_must_clear_the_margin(tmp_path, speed, lead):
    save_series(tmp_path, speed, host="a")
    save_series(tmp_path, 100, host="b")
    opening = Asked(tmp_path, slo=None).opening
    assert (opening.lead, "17%" in dict(opening.details)["How sure"]) == (lead, True)


def test_on_one_machine_a_small_lead_counts(tmp_path):
    save_series(tmp_path, 108, variant="x", launch="one")
    save_series(tmp_path, 100, variant="y", launch="one")
    save_study(tmp_path, planned=[json.loads(path.read_text())["key"] for path in tmp_path.rglob("record.json")])
    assert winner(Asked(tmp_path, slo=None).group.fastest) == "x"


def test_several_instances_of_each_type_take_the_margins_place(tmp_path):
    for host, speed in (("a1", 110), ("a2", 111), ("a3", 109), ("b1", 100), ("b2", 101), ("b3", 99)):
        save_series(tmp_path, speed, host=host, host_facts={"cpu": host[0]})
    asked = Asked(tmp_path, slo=None)
    assert winner(asked.group.fastest) == "a2"
    assert "apart from a1, a3, of its own type" in dict(asked.opening.details)["How sure"]
    assert dict(asked.opening.details)["Runner-up"].startswith("b2")


def save_types(folder, **speeds):
    for host, speed in speeds.items():
        save_series(folder, speed, host=host, host_facts={"cpu": host[0]})


def test_an_order_is_counted_from_its_types_slowest_instance(tmp_path):
    save_types(tmp_path, a1=128, a2=100, b1=50)
    opening = Asked(tmp_path, slo=None, target_rate=78).opening
    assert (": about 13 hosts" in opening.answer, dict(opening.details)["Runner-up"][:2]) == (True, "b1")


def test_a_type_ranks_by_all_of_its_instances(tmp_path):
    save_types(tmp_path, a1=112, a2=88, a3=88, b1=110, b2=110, b3=110)
    assert Asked(tmp_path, slo=None).group.fastest.leader.series.name.startswith("b")


def test_the_instance_that_is_in_the_way_is_named(tmp_path):
    save_types(tmp_path, a1=128, a2=105, b1=100)
    assert "a2 and b1 are closer than" in Asked(tmp_path, slo=None).text


@pytest.mark.parametrize(("missing", "lead"), [("a2", "Undecided"), ("b1", "Recommendation")])
def test_an_instance_that_misses_the_slo_counts_against_its_type(tmp_path, missing, lead):
    for host, speed in (("a1", 100), ("a2", 101), ("b1", 30)):
        save_series(tmp_path, speed, host=host, host_facts={"cpu": host[0]}, result=MISS if host == missing else {})
    assert Asked(tmp_path).opening.lead == lead


def test_the_side_with_few_repeats_gets_more_however_many_the_other_has(tmp_path):
    save_series(tmp_path, 130, host="a", repeats=24, loads=(4,))
    save_series(tmp_path, 100, host="b", repeats=1, loads=(4,))
    assert "fleet_repeats=24" in Asked(tmp_path, slo=None).text


def test_a_lucky_instance_does_not_win_for_its_type(tmp_path):
    for host, speed in (("a1", 125), ("a2", 100), ("b", 102)):
        save_series(tmp_path, speed, host=host, host_facts={"cpu": host[0]})
    assert winner(Asked(tmp_path, slo=None).group.fastest) == "undecided"


def test_a_broken_third_host_does_not_move_the_ranking_to_its_load(tmp_path):
    save_curve(tmp_path, "big", {1: 25, 32: 600})
    save_curve(tmp_path, "small", {1: 30, 32: 100})
    save_curve(tmp_path, "broken", {1: 10})
    assert winner(Asked(tmp_path, slo=None).group.fastest) == "big"


def test_a_replaced_machine_does_not_get_its_successors_price(tmp_path):
    save_series(tmp_path, 800, host="a", host_facts={"physical_cores": 64}, settings={"cores": 64})
    save_series(tmp_path, 100, host="a", started="2026-02-01T00:00:00Z")
    save_series(tmp_path, 200, host="b")
    asked = Asked(tmp_path, prices=EQUAL_PRICES)
    assert winner(asked.group.cheapest) == "b / default"
    assert [each.price for each in asked.group.capacities] == [1, None, 1]
    assert "Not priced: a with Neoverse-V2, 64 cores" in asked.text


@pytest.mark.parametrize("prices", [{"A": 1, "B": 1}, {"A": 1, "b": 1}])
def test_a_host_without_a_price_is_named_with_the_nearest_and_leaves_it_undecided(tmp_path, prices):
    save_series(tmp_path, 100, host="a")
    save_series(tmp_path, 300, host="b")
    asked = Asked(tmp_path, prices=prices)
    assert "No price: a (the nearest in the price list: A" in asked.text
    assert asked.opening.lead == "Undecided"


@pytest.mark.parametrize("target_rate", [None, 5])
@pytest.mark.parametrize("third", ["unlike", "invalid", "unreached", "planned"])
def test_a_rival_that_was_not_ranked_leaves_it_undecided(tmp_path, third, target_rate):
    save_series(tmp_path, 300, host="a", workload={"natural_stop": True})
    save_series(tmp_path, 100, host="b", workload={"natural_stop": True})
    prices = {"a": 1, "b": 1, "c": 1}
    assert Asked(tmp_path, prices=prices, target_rate=target_rate).opening.lead == "Recommendation"
    if third == "unlike":
        save_series(tmp_path, 200, host="c", workload={"natural_stop": True}, result={"tokens_out": 50})
    elif third == "invalid":
        save_run(tmp_path, host="c", workload={"natural_stop": True}, failure={"cause": "The disk was full."})
    else:
        save_study(tmp_path, "c", **({"planned": ["key"]} if third == "planned" else {"problems": ["No route."]}))
    asked = Asked(tmp_path, prices=prices, target_rate=target_rate)
    assert (asked.opening.lead, winner(asked.group.cheapest)) == ("Undecided", "undecided")
    assert "`vllm-fleet run" in dict(asked.opening.details)["To decide it"]


def test_a_server_that_fails_the_quality_check_is_not_recommended(tmp_path):
    for speed, score, labels in ((100, -2, {}), (200, -3, {"model": "q", "precision": "w8a8"})):
        save_series(tmp_path, speed, **labels)
        save_scores(tmp_path, score, **labels)
    fastest = Asked(tmp_path).group.fastest
    assert (winner(fastest), list(fastest.not_ranked.values())) == ("bf16", ["fails the quality check"])


def test_two_broken_servers_do_not_vouch_for_each_other(tmp_path):
    for host, speed, score, labels in (
        ("a", 100, -2, {}),
        ("a", 200, -4, {"model": "q", "precision": "w4a16"}),
        ("b", 300, -4, {"model": "q", "precision": "w4a16"}),
        ("c", 400, -4, {}),
    ):
        save_series(tmp_path, speed, host=host, **labels)
        save_scores(tmp_path, score, host=host, **labels)
    assert winner(Asked(tmp_path).group.fastest) == "a / bf16"


def test_without_an_slo_a_load_at_which_runs_fail_does_not_count(tmp_path):
    save_curve(tmp_path, "a", {4: 120, 8: 200})
    save_curve(tmp_path, "b", {4: 150, 8: 150})
    save_run(tmp_path, host="a", load=8, repeat=4, result={"completed": 8, "failed": 8})
    fastest = Asked(tmp_path, slo=None).group.fastest
    assert (fastest.leader.series.name, fastest.decided) == ("b", False)


@pytest.mark.parametrize("target_rate", [None, 3])
def test_a_rival_whose_higher_loads_were_disturbed_may_yet_win(tmp_path, target_rate):
    save_curve(tmp_path, "a", {4: 100, 16: 200})
    save_curve(tmp_path, "b", {4: 100})
    save_curve(tmp_path, "b", {16: 80}, status="suspect", reasons=["a busy host"])
    opening = Asked(tmp_path, target_rate=target_rate).opening
    assert (opening.lead, "--redo suspect" in dict(opening.details)["To decide it"]) == ("Undecided", True)


@pytest.mark.parametrize("rival", [{64: 150, 128: 140}, {1: 60, 64: 100}])
def test_a_rival_that_was_not_tried_where_the_leader_peaks_may_peak_there_too(tmp_path, rival):
    save_curve(tmp_path, "a", {16: 200, 64: 190})
    save_curve(tmp_path, "b", rival)
    assert "undecided: b was not tried at concurrency 16" in Asked(tmp_path, slo=None).text


def test_a_load_that_meets_the_slo_above_one_that_misses_it_does_not_count(tmp_path):
    for load, result in ((1, {}), (4, MISS), (8, MISS), (16, {})):
        save_series(tmp_path, loads=(load,), result=result)
    asked = Asked(tmp_path)
    assert asked.group.capacities[0].point.load.value == 1
    assert "undecided, as it meets the SLO at concurrency 16 but misses it at concurrency 4" in asked.text


def test_repeats_that_miss_the_slo_by_themselves_are_a_doubt(tmp_path):
    for repeat, p99 in enumerate((500, 500, 500, 1500, 1600)):
        save_run(tmp_path, repeat=repeat, result={"p99_ttft_ms": p99})
    asked = Asked(tmp_path, "ttft:p99<1s")
    assert (asked.opening.lead, "2 of 5 repeats miss the SLO" in asked.text) == ("Undecided", True)


def test_the_cheapest_order_need_not_have_the_cheapest_token(tmp_path):
    save_series(tmp_path, 1000, host="a")
    save_series(tmp_path, 100, host="b")
    asked = Asked(tmp_path, slo=None, prices={"a": 5, "b": 1}, target_rate=10)
    assert (winner(asked.group.cheapest), asked.opening.lead) == ("a", "Recommendation")
    assert asked.opening.answer.startswith("b (")
    assert "2 hosts, for 2.00 an hour and 1,460 a month" in asked.opening.answer


def test_without_an_slo_the_hosts_are_a_plain_division_that_is_never_called_enough(tmp_path):
    save_series(tmp_path, 64, loads=(1,), noise=0)
    for rate, hosts in ((12, 12), (12.1, 13)):
        asked = Asked(tmp_path, slo=None, target_rate=rate)
        assert (asked.group.order.best.needed, asked.group.order.best.enough) == (hosts, None)
        assert (asked.opening.is_decided, "give an SLO" in asked.text) == (False, True)


def test_a_wide_interval_is_no_tie_and_a_narrow_one_is(tmp_path):
    for folder, host, speeds in (
        ("wide", "a", (100, 600)),
        ("wide", "b", (90, 110)),
        ("narrow", "a", (100, 101, 100.5)),
        ("narrow", "b", (100.2, 100.9, 100)),
    ):
        for repeat, speed in enumerate(speeds):
            save_run(tmp_path / folder, speed, host=host, repeat=repeat)
    standings = [Asked(tmp_path / folder).group.fastest.runners_up[0].standing for folder in ("wide", "narrow")]
    assert standings == ["undecided", "tied"]


@pytest.mark.parametrize("servers", [4, 10])
def test_of_identical_servers_one_is_seldom_ahead_of_any_other(servers):
    chance = random.Random(servers)
    ahead = 0
    for _ in range(trials := 300):
        runs = [
            run_of(100, host=f"h{host}", repeat=repeat, errors=[chance.gauss(0, 0.03), 0, 0])
            for host in range(servers)
            for repeat in range(5)
        ]
        (group,) = Findings(Results(runs), Options(), Path()).groups
        ahead += bool(group.fastest.standing("behind"))
    print(f"\n{servers} identical servers: one is ahead in {ahead / trials:.1%} of {trials} trials")
    assert ahead / trials <= 0.05
