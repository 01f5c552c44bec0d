"""tune and capacity through the playbooks, against a stand-in whose speed and limit are known."""

import json

import pytest

from tests.released.keys import assert_has_released_keys
from tests.standin.secrets import TELLTALE
from tests.unit.request_log.logs import workload_of

pytestmark = [pytest.mark.host, pytest.mark.usefixtures("exact_times")]


def test_tune_finds_the_faster_value_replays_and_hands_it_to_the_next_study(fleet, local_host):
    local_host.variables["fleet_extra_env"] |= {"STANDIN_TOKEN_MS": 80, "S3_ACCESS_KEY": TELLTALE}
    local_host.variables["fleet_knobs"] = {"STANDIN_TOKEN_MS": [4]}
    local_host.variables["fleet_slices"] = 2
    command = ("tune", "--knob", "STANDIN_TOKEN_MS", "--json")
    first = fleet(*command)
    assert first.returncode == 0, first.stderr
    (tuning,) = json.loads(first.stdout)
    assert_has_released_keys("tune", [tuning])
    assert (tuning["verdict"], tuning["runs"]) == ("better", 8)
    assert "Tuning tiny on here" in (local_host.folder / "results/default-tune/report.md").read_text()
    confirmations = [run.name.split("_")[2][:5] for run in sorted(local_host.paths.studies.glob("*/runs/*"))[2:]]
    assert confirmations == [{"a": "start", "b": "winne"}[turn] for turn in "abbabaababba"]
    assert "x the best before it; kept (2 of 40 runs spent)" in first.stderr

    again = fleet(*command)
    assert (again.stdout, "runs finished" in again.stderr) == (first.stdout, False)
    (host,) = json.loads(fleet("plan", "--json", "-i", tuning["inventory"]).stdout)
    assert host["servers"][0]["env"]["STANDIN_TOKEN_MS"] == "4"
    stored = [path.read_text() for path in (local_host.folder / "results").rglob("*") if path.is_file()]
    assert not [text for text in (*stored, first.stdout, first.stderr, json.dumps(host)) if TELLTALE in text]


@pytest.mark.slow
def test_capacity_finds_a_known_limit_and_feeds_the_cost_table(fleet, local_host):
    # A fourth request waits for a whole reply, which takes over a second.
    log = local_host.folder / "log.jsonl"
    rows = [{"system": "w0", "prompt": f"w{n}", "output_tokens": 40} for n in range(15)]
    rows.append({"prompt": "w0 " * 1400, "output_tokens": 40})  # The server must hold it.
    log.write_text("\n".join(map(json.dumps, rows)))
    workload = {"dataset": "prompts", "source": str(log), "prompts": 4, "concurrency": 2, "warmups": 0}
    local_host.variables["fleet_extra_env"] |= {"STANDIN_CAPACITY": 3, "STANDIN_TOKEN_MS": 25}
    local_host.variables |= {"fleet_workloads": {"w": workload}, "fleet_price_per_hour": 2}
    done = fleet("capacity", "--slo", "ttft:p95<600ms", "--max", "8", "--repeats", "1", "--json")
    assert done.returncode == 0, done.stderr
    (answer,) = json.loads(done.stdout)
    assert (answer["capacity"], [load["value"] for load in answer["loads"]], answer["runs"]) == (3, [2, 4, 3], 4)
    (group,) = json.loads((local_host.folder / "results/default-capacity/report.json").read_text())["groups"]
    (row,) = group["capacity"]
    assert row["load"]["value"] == 3
    records = (json.loads(path.read_text()) for path in local_host.paths.studies.glob("*/runs/*/record.json"))
    assert {record["server"]["settings"]["max_model_len"] for record in records} == {4096}
    assert row["cost_per_million_output_tokens"] == answer["cost_per_million_output_tokens"] > 0


def test_capacity_confirms_the_hosts_for_a_log_and_a_new_slo_costs_no_run(fleet, local_host):
    # A host has 3 places, and a reply takes 1.2 s, so 6 requests a second need 3 hosts.
    rows = [{"timestamp": n / 6, "prompt_tokens": 20, "completion_tokens": 40} for n in range(240)]
    local_host.variables["fleet_workloads"] = workload_of(local_host.folder, rows, prompts=12, concurrency=[1, 2, 3])
    local_host.variables["fleet_extra_env"] |= {"STANDIN_CAPACITY": 3, "STANDIN_TOKEN_MS": 25}
    local_host.variables["fleet_max_num_seqs"] = 3
    done = fleet("capacity", "--slo", "ttft:p95<600ms", "--repeats", "1", "--json")
    assert done.returncode == 0, done.stderr
    (answer,) = json.loads(done.stdout)
    assert (answer["hosts_enough"], answer["runs"], answer["loads"][0]["meets"]) == (3, 4, True)
    report = json.loads((local_host.folder / "results/default-capacity/report.json").read_text())
    assert (report["groups"][0]["capacity"][0]["hosts_enough"], report["unread"]) == (3, [])

    again = fleet("capacity", "--slo", "ttft:p95<700ms", "--repeats", "1")
    assert "3 hosts are enough" in again.stdout
    assert len(list(local_host.paths.studies.glob("*/runs/*"))) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [("tune", "--knob", "max_num_seqs"), ("capacity", "--slo", "ttft:p95<9s", "--max", "2", "--repeats", "1")],
)
def test_a_search_that_found_nothing_measures_again_once_the_host_is_mended(fleet, local_host, command):
    program = local_host.folder / "venv/bin/vllm"
    whole = program.read_text()
    program.write_text(whole.replace("main()", "import sys\nsys.exit(1) if sys.argv[1] == 'serve' else main()"))
    broken = fleet(*command)
    assert (broken.returncode, "Traceback" in broken.stderr) == (1, False)
    program.write_text(whole)
    mended = fleet(*command)
    assert mended.returncode == 0, mended.stderr


def test_a_search_refuses_a_server_that_failed_its_studys_quality_check(fleet, local_host):
    local_host.variables["fleet_extra_env"] |= {"STANDIN_BREAK_DECODING": 1}
    local_host.variables["fleet_quality"] = True
    assert "Fails the quality check" in fleet("run").stdout
    for command in (["tune"], ["capacity", "--slo", "ttft:p95<1s"]):
        done = fleet(*command)
        assert (done.returncode, "tiny failed the quality check" in done.stderr) == (1, True), done.stderr
    assert [study.name for study in local_host.paths.studies.iterdir()] == ["default"]
