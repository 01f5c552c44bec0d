"""The order of runs, the loads that are passed over, and a study's hours."""

import json
import math
import time
from copy import deepcopy
from datetime import datetime, timedelta
from functools import reduce
from itertools import product
from operator import getitem

import pytest
from hypothesis import given
from hypothesis import strategies as st
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.files import write_json
from vllm_fleet.contract.plan import RunKey
from vllm_fleet.control.preflight.facts_from_lscpu_file import NOTHING_INSTALLED, assumed_paths, saved_facts
from vllm_fleet.control.preflight.time_and_cost import assess_with_budget
from vllm_fleet.host.study.new_record import ended_record, new_record
from vllm_fleet.host.study.remaining_runs import ScheduledRun, passed_over
from vllm_fleet.plan.for_study import complete_study
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.plan.run_order import Block, run_order
from vllm_fleet.plan.slo_miss_thresholds import clear_misses
from vllm_fleet.results.earlier_host_measurements import earlier_on, host_bandwidth
from vllm_fleet.results.measurement import MeasuredHost
from vllm_fleet.speed.durations import Forecast
from vllm_fleet.study.variables import load_study

from tests.standin.files import write_model
from tests.unit.sizing.samples import MOE, W8A8

GRAVITON = "Architecture: aarch64\nCPU(s): 96\nModel name: Neoverse-V2\nFlags: asimd bf16 i8mm\n"
WORKLOAD = {"input_tokens": 512, "output_tokens": 512, "concurrency": [4, 8, 16, 32]}


@pytest.fixture
def assess(tmp_path):
    """Three checkpoints of 61 GB and one of 31, as in Arm's recipe, on a host that is not rented."""
    (tmp_path / "lscpu").write_text(GRAVITON)
    models = {}
    for name, gigabytes in (("a", 61), ("q16", 61.1), ("b", 61.2), ("q8", 31)):
        write_model(tmp_path / name)
        (tmp_path / name / "config.json").write_text(json.dumps(MOE | (W8A8 if name == "q8" else {})))
        with next((tmp_path / name).glob("*.safetensors")).open("ab") as weights:
            weights.truncate(int(gigabytes * 1e9))
        models[name] = {"id": str(tmp_path / name), "family": name[0]}

    def assessed(**changes):
        variables = {
            "models": models,
            "workloads": {"w": WORKLOAD},
            "kv_cache_gib": 64,
            "supervisor": "process",
            "quality": False,
        }
        variables |= {"lscpu": str(tmp_path / "lscpu"), "memory_gib": 185, "results_dir": str(tmp_path / "results")}
        study = load_study({f"fleet_{name}": value for name, value in (variables | changes).items()})
        return assess_with_budget("new", study, saved_facts(study), NOTHING_INSTALLED, assumed_paths(study))

    return assessed


def turns(assessment):
    plan = assessment["plan"]
    return [plan["servers"][plan["points"][index]["server"]]["model"] for index, _ in plan["order"]]


def test_only_what_is_compared_takes_turns_when_the_weights_exceed_the_page_cache(assess):
    assert " ".join(turns(assess())) == "a a a a q16 q8 q8 q16 q16 q8 q8 q16 b b b b"
    twice = turns(assess(repeats=2))
    assert (twice[:8], twice[24:]) == (["a"] * 8, ["b"] * 8)
    assert all(first != second for first, second in zip(twice[8:16], twice[16:24], strict=True))


def test_with_repeats_and_memory_enough_all_take_turns(assess):
    assert turns(assess(repeats=2, memory_gib=1024))[:4] == ["a", "q16", "b", "q8"]


def point_of(server, load):
    return {"server": server, "workload": {"name": "w"}, "load": {"shape": "concurrency", "value": load}}


@given(
    sizes=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    loads=st.integers(1, 4),
    repeats=st.integers(1, 4),
    back_and_forth=st.booleans(),
)
def test_every_run_is_made_once_and_no_server_gets_ahead_of_a_rival(sizes, loads, repeats, back_and_forth):
    blocks = [Block([f"{block}-{each}" for each in range(size)], back_and_forth) for block, size in enumerate(sizes)]
    points = [point_of(server, load) for load in range(loads) for block in blocks for server in block.servers]
    order = run_order(points, repeats, "run", blocks, [])
    assert sorted(order) == [[index, repeat] for index in range(len(points)) for repeat in range(1, repeats + 1)]
    made = dict.fromkeys((point["server"] for point in points), 0)
    for index, _ in order:
        made[points[index]["server"]] += 1
        assert all(max(map(made.get, block.servers)) - min(map(made.get, block.servers)) <= 1 for block in blocks)


def test_the_parts_add_up_and_the_cost_is_the_hours_at_the_price(assess):
    budget = assess(price_per_hour=4)["budget"]
    for end in ("low", "high"):
        assert sum(part[end] for part in budget["hours_by_part"].values()) == pytest.approx(budget["hours"][end], 0.01)
        assert budget["cost"][end] == pytest.approx(4 * budget["hours"][end], 0.01)
    assert 1 < budget["hours"]["low"] < budget["hours"]["high"] < 48
    assert assess()["budget"]["cost"] is None


def test_more_work_or_less_bandwidth_takes_longer(assess):
    def hours(**changes):
        return assess(**changes)["budget"]["hours_by_part"]["runs"]

    assert hours(repeats=3)["low"] == pytest.approx(3 * hours()["low"], 0.01)
    assert hours(bandwidth_gbs=100)["low"] > hours(bandwidth_gbs=500)["low"]
    assert hours(workloads={"w": {"rate": 0.001, "prompts": 36}})["low"] > 4 * 10 * 0.6
    stopping = hours(slo="ttft:p95<1s", stop_at_slo=True)
    assert stopping["low"] < hours()["low"] and stopping["high"] == hours()["high"]


def test_a_model_whose_speed_is_unknown_leaves_no_estimate(assess, tmp_path):
    (tmp_path / "a/config.json").write_text(json.dumps(MOE | {"model_type": "new"}))
    budget = assess()["budget"]
    assert budget["hours"] is None and "speed of a is unknown" in budget["estimate_notes"][0]


@pytest.mark.parametrize("changes", [{"memory_gib": None}, {"lscpu": None}, {"stop_at_slo": True}])
def test_half_of_a_pair_of_variables_is_refused(assess, changes):
    with pytest.raises(FleetError, match=f"fleet_{next(iter(changes))}"):
        assess(**changes)


@pytest.mark.parametrize(
    "speculation", [{"speculative_config": {"method": "suffix"}}, {"extra_args": ["--spec-method", "ngram"]}]
)
def test_speculation_with_no_count_of_drafts_is_allowed_for(assess, speculation):
    assert assess(**speculation)["plan"]["shapes"]["a"]["draft_tokens"] >= 24


def test_a_study_that_stops_at_the_slo_goes_from_low_loads_to_high(assess):
    plan = assess(workloads={"w": {"concurrency": [8, 1]}}, slo="ttft:p95<1s", stop_at_slo=True)["plan"]
    assert [plan["points"][index]["load"]["value"] for index, _ in plan["order"][:2]] == [1, 8]


def store_run(folder, assessment, seconds, gb_s=142, cpus="0-93"):
    """The first run of that plan, as a host would record it."""
    plan = complete_study(assessment["plan"], expected_proofs(assessment["plan"]["builds"]))
    point = plan["points"][0]
    run = ScheduledRun("key", "fingerprint", None, None, 0, 1, point, plan["servers"][point["server"]])
    rates = {"cpus": cpus, "dtypes": [], "read_gb_s": gb_s, "matrix_gflop_s": 1, "matrix_dtype": "float32"}
    rates |= {"cache_bytes": 0, "disturbed": False}
    record = ended_record(new_record(plan, run, "launch", [], time), [], None)
    record["finished"] = (datetime.fromisoformat(record["started"]) + timedelta(seconds=seconds + 60)).isoformat()
    record["evidence"] = {"measured_seconds": seconds, "startup_seconds": 55}
    record["ceiling"] = {"server": plan["shapes"][point["server"]], "rates": rates, "why_unknown": None}
    write_json(folder / "results/earlier/new/runs/1/record.json", record)
    return record


def only_a(**workload):
    return {"only_models": ["a"], "workloads": {"w": WORKLOAD | {"concurrency": 4} | workload}}


def work_seconds(assessment):
    return assessment["plan"]["expected"]["runs"][0]["work"][0]


@pytest.mark.parametrize("gb_s", [100, 900])
def test_an_earlier_run_narrows_another_workloads_hours_around_the_truth(assess, tmp_path, gb_s):
    first, second = (1.3 * work_seconds(assess(**only_a(output_tokens=n), bandwidth_gbs=gb_s)) for n in (512, 1024))
    before = assess(**only_a(output_tokens=1024))["budget"]["hours_by_part"]["runs"]
    store_run(tmp_path, assess(**only_a()), first, gb_s)
    after = assess(**only_a(output_tokens=1024))["budget"]["hours_by_part"]["runs"]
    assert (after["low"] * after["high"]) ** 0.5 * 3600 == pytest.approx(second, rel=0.05)
    assert after["high"] / after["low"] < before["high"] / before["low"]


@pytest.mark.parametrize("seconds", [15, 1000])
def test_arrivals_take_their_time_however_fast_an_unknown_model_was(assess, tmp_path, seconds):
    (tmp_path / "a/config.json").write_text(json.dumps(MOE | {"model_type": "new"}))
    store_run(tmp_path, assess(**only_a()), seconds)
    hours = assess(**only_a(concurrency=[], rate=0.1, prompts=360))["budget"]["hours_by_part"]["runs"]
    assert 0.6 < hours["low"] < 1 < hours["high"] < 2


def test_the_bandwidth_of_some_nodes_is_not_the_hosts(assess, tmp_path):
    host = MeasuredHost(physical_cores=192, numa_nodes=6)
    records = (store_run(tmp_path, assess(**only_a()), 9, cpus=cpus) for cpus in ("0-127", "0-185"))
    four, six = (host_bandwidth([(host, record["ceiling"], "s")]) for record in records)
    assert (four, six.gb_s) == (None, 142)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict):
        for key, each in value.items():
            yield from places_in(each, (*path, key))


def test_no_damage_to_an_earlier_record_breaks_an_estimate(assess, tmp_path):
    assessment = assess(**only_a())
    plan = assessment["plan"]
    whole = store_run(tmp_path, assessment, 100)
    file = tmp_path / "results/earlier/new/runs/1/record.json"
    (file.parents[1] / "2/record.json").mkdir(parents=True)
    skipped = {("server", "env"), ("server", "reasons"), ("server", "settings"), ("ceiling", "server")}
    places = [place for place in places_in(whole) if place and not (place[:2] in skipped and place[2:])]
    for place, wrong in product(places, ["absent", None, "94-0", "12", 0, math.inf, []]):
        record = deepcopy(whole)
        parent = reduce(getitem, place[:-1], record)
        parent[place[-1]] = wrong
        if wrong == "absent":
            del parent[place[-1]]
        file.write_text(json.dumps(record))
        earlier = earlier_on(plan["host"], tmp_path / "results")
        assert math.isfinite(Forecast(plan, plan["expected"], earlier.records).of(plan["order"]).likely), place


def passed_loads(slo, *made):
    """Each of `made` is a run at concurrency 2: its status and its times."""
    points = [
        {"server": server, "workload": {"name": "w"}, "load": {"shape": shape, "value": value}}
        for server, shape, value in (
            ("a", "concurrency", 2),
            ("a", "concurrency", 4),
            ("a", "rate", 9),
            ("b", "concurrency", 4),
        )
    ]
    order = [[index, repeat] for repeat in range(2) for index in range(len(points))]
    plan = {
        "points": points,
        "order": order,
        "servers": {"a": {}, "b": {}},
        "run_keys": [dict.fromkeys(RunKey.__annotations__) | {"key": str(pair)} for pair in order],
        "set_aside": [],
        "clear_misses": clear_misses(load_study({"fleet_slo": slo, "fleet_stop_at_slo": True})),
    }
    records = [
        {"id": repeat, "key": str([0, repeat]), "status": status, "evidence": {"latencies_ms": times}}
        for repeat, (status, times) in enumerate(made)
    ]
    return sorted(passed_over(plan, records))


FAR = {"p90_ttft_ms": 1600, "median_ttft_ms": 900, "mean_ttft_ms": 1600}
NEAR = {"p90_ttft_ms": 1400}


def test_a_clear_miss_ends_only_its_own_curve():
    assert passed_loads("ttft:p99<1s", ("valid", FAR)) == ["[1, 0]", "[1, 1]"]


@pytest.mark.parametrize(
    ("slo", "made"),
    [
        ("ttft:p99<1s", [("valid", NEAR)]),
        ("ttft:p99<1s", [("suspect", FAR)]),
        ("ttft:p99<1s", [("invalid", FAR)]),
        ("ttft:p99<1s", [("valid", FAR), ("valid", NEAR)]),
        ("ttft:p75<1s", [("valid", FAR)]),
        ("ttft:mean<1s", [("valid", FAR)]),
        ("tpot:p95<1ms", [("valid", FAR)]),
    ],
)
def test_a_miss_that_is_not_clear_ends_nothing(slo, made):
    assert passed_loads(slo, *made) == []
