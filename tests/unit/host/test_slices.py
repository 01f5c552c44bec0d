"""Rivals that stay up together and take short turns."""

import json
import math

import pytest
from vllm_fleet.results.load import load_results

RIVALS = {"a": {}, "b": {"max_num_seqs": 64}}
WORK = {"w": {"prompts": 32, "output_tokens": 4, "concurrency": [1, 4], "warmups": 1}}
SLICED = {"variants": RIVALS, "workloads": WORK, "slices": 2, "repeats": 2, "kv_cache_gib": 1}


def seed_of(record):
    argv = record["client"]["argv"]
    return argv[argv.index("--seed") + 1]


@pytest.mark.parametrize(("restart", "starts"), [("repeat", 4), ("run", 8)])
def test_rivals_take_turns_on_the_same_requests_and_only_when_the_other_rests(simulated_host, restart, starts):
    assert simulated_host.run(**SLICED, restart=restart)["state"] == "done"
    records = simulated_host.records()
    assert "".join(each["server"]["variant"] for each in records) == "abba" * 2 + "baab" * 2
    assert {each["status"] for each in records} == {"valid"}
    assert [each["load"]["prompts"] for each in records[:8]] == [4] * 4 + [8] * 4
    assert len({each["server"]["start_id"] for each in records}) == starts
    assert [seed_of(each) for each in records[::2]] == [seed_of(each) for each in records[1::2]]
    assert len({seed_of(each) for each in records}) == 4
    machine = simulated_host.machine
    assert machine.client_runs == 16 + 8  # A server is warmed up once for each load.
    assert max(len(ports) for _, ports, _ in machine.turns) == 2
    assert sum(is_busy for _, _, is_busy in machine.turns) <= 8  # Only during warm-ups.
    assert simulated_host.processes() == []
    runs = load_results([simulated_host.paths.studies / "default/runs"]).runs
    assert len({run.sample for run in runs}) == starts


def test_a_rival_that_never_rests_is_frozen_between_its_turns(simulated_host):
    simulated_host.machine.spin_seconds = math.inf
    work = {"w": WORK["w"] | {"warmups": 0}}
    assert simulated_host.run(**SLICED | {"workloads": work}, restart="repeat")["state"] == "done"
    assert [is_busy for _, _, is_busy in simulated_host.machine.turns] == [False] * 16
    assert simulated_host.processes() == []


def test_rivals_that_do_not_fit_together_run_one_at_a_time_and_the_plan_says_so(simulated_host):
    alone = simulated_host.assess({"memory_available_bytes": 2**40}, **SLICED)
    assert (alone["plan"]["together"], alone["warnings"]) == ([["tiny-a", "tiny-b"]], [])
    for gib in range(1, 12):
        tight = simulated_host.assess({"memory_available_bytes": gib * 2**30}, **SLICED)
        if not tight["skipped"]:
            break
    assert "tiny-a and tiny-b cannot be up together, because they do not fit in memory" in tight["warnings"][0]
    plan = tight["plan"]
    assert len({server["url"] for server in plan["servers"].values()}) == 1
    assert [plan["points"][index]["server"][-1] for index, _ in plan["order"][:4]] == list("aabb")


def test_default_caches_share_the_spare_memory_so_that_rivals_fit(local_host):
    unset = {name: value for name, value in SLICED.items() if name != "kv_cache_gib"}
    config = local_host.folder / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 400}))
    assert local_host.plan(**unset)["together"] == [["tiny-a", "tiny-b"]]


def test_a_rival_that_cannot_start_costs_the_other_nothing(simulated_host):
    broken = {"a": {}, "b": {"extra_env": {"STANDIN_CRASH": "no"}}}
    simulated_host.run(**SLICED | {"variants": broken, "repeats": 1}, restart="repeat")
    sound = [each for each in simulated_host.records() if each["status"] == "valid"]
    assert [each["server"]["variant"] for each in sound] == ["a"] * 4
    assert len({each["server"]["start_id"] for each in sound}) == 1


def test_slices_of_own_requests_come_from_all_over_the_subset_and_leave_no_copy(simulated_host):
    rows = [{"messages": [{"role": "user", "content": "w1 " * (n + 1)}], "max_tokens": 2 + n} for n in range(32)]
    source = simulated_host.folder / "log.jsonl"
    source.write_text("\n".join(map(json.dumps, rows)))
    work = {"log": {"dataset": "prompts", "source": str(source), "prompts": 32, "concurrency": 2, "warmups": 0}}
    simulated_host.run(**SLICED | {"workloads": work, "slices": 4}, restart="repeat")
    records = simulated_host.records()
    assert {each["status"] for each in records} == {"valid"}
    written = [each["figures"]["total_output_tokens"] for each in records]
    assert written[::2] == written[1::2] and len(set(written)) > 4
    assert list(simulated_host.paths.scratch.glob("*.jsonl")) == []


def test_a_lasting_neighbour_marks_slices_that_are_each_too_short_to_show_it(simulated_host):
    simulated_host.machine.neighbour_share = 0.3
    slow = {"extra_env": {"STANDIN_TOKEN_MS": 100}}
    work = {"w": WORK["w"] | {"concurrency": 2}}
    simulated_host.run(**SLICED | {"workloads": work, "slices": 8, "repeats": 1}, restart="repeat", **slow)
    statuses = [each["status"] for each in simulated_host.records()]
    assert (statuses[0], statuses[-1]) == ("valid", "suspect")
