"""`decide` through the playbooks, on stand-in hosts whose speed is known."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.standin.secrets import TELLTALE
from tests.unit.ports import reserved_port

pytestmark = [pytest.mark.host, pytest.mark.usefixtures("exact_times")]
FLEET = Path(sys.executable).with_name("vllm-fleet")


def write_log(folder, rate=6, has_times=True):
    rows = [{"prompt_tokens": 20, "completion_tokens": 40} for _ in range(240)]
    for number, row in enumerate(rows if has_times else []):
        row["timestamp"] = number / rate
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))


class TwoHosts:
    """Each has 3 places. A reply takes 1.2 s on the fast one, so 6 requests a second need 3 of it."""

    def __init__(self, local_host):
        self.folder = local_host.folder
        self.model = local_host.variables.pop("fleet_models")["tiny"]["id"]
        del local_host.variables["fleet_workloads"]
        self.hosts = {}
        for name, token_ms, price in (("fast", 25, 2), ("slow", 75, 3)):
            speed = {"STANDIN_CAPACITY": 3, "STANDIN_TOKEN_MS": token_ms, "S3_ACCESS_KEY": TELLTALE}
            self.hosts[name] = local_host.variables | {
                "ansible_connection": "local",
                "ansible_python_interpreter": sys.executable,
                "fleet_root": str(self.folder / name),
                "fleet_port": reserved_port(),
                "fleet_price_per_hour": price,
                "fleet_currency": "$",
                "fleet_max_num_seqs": 3,
                "fleet_extra_env": local_host.variables["fleet_extra_env"] | speed,
            }
        write_log(self.folder)

    def argv(self, *more, slo="ttft:p95<600ms"):
        (self.folder / "hosts.json").write_text(json.dumps({"all": {"hosts": self.hosts}}))
        return [
            FLEET,
            "decide",
            "-i",
            "hosts.json",
            "--requests",
            "log.jsonl",
            "--model",
            self.model,
            "--slo",
            slo,
            *more,
        ]

    def run(self, argv):
        return subprocess.run(argv, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def runs(self, host):
        return sorted(path.name for path in (self.folder / host).glob("studies/*/runs/[!.]*"))


def hold_tuning_still(hosts):
    """A tuning then measures only its start."""
    knobs = ("dtype", "binding", "layout", "enforce_eager", "max_num_batched_tokens", "max_num_seqs", "preload")
    for variables in hosts.hosts.values():
        variables["fleet_knobs"] = dict.fromkeys(knobs)


def test_it_goes_from_a_log_to_an_order_although_it_is_killed_and_a_released_host_is_gone(local_host):
    two = TwoHosts(local_host)
    hold_tuning_still(two)
    with (two.folder / "killed.log").open("w") as log:
        first = subprocess.Popen(two.argv(), cwd=two.folder, stdout=log, stderr=log, start_new_session=True)
        while len(two.runs("fast")) < 3:  # In its second start.
            assert first.poll() is None, (two.folder / "killed.log").read_text()
            time.sleep(0.05)
        os.killpg(first.pid, signal.SIGKILL)
        first.wait()
    said = (two.folder / "killed.log").read_text()
    assert "Requests: 240 over" in said
    assert "fast will first try model, in one start each." in said
    assert "On all the hosts, that long would cost $30.00" in said
    assert "slow is no longer needed" in said

    on_slow = two.runs("slow")
    two.hosts["slow"]["ansible_python_interpreter"] = str(two.folder / "gone")
    done = two.run(two.argv("--json"))
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    best, other = answer["candidates"]
    assert (answer["decided"], answer["recommendation"], answer["released"]) == (True, best, ["slow"])
    assert (best["host"], best["hosts"], best["hosts_enough"], best["cost_per_month"]) == ("fast", 3, 3, 3 * 2 * 730)
    assert (other["state"], other["starts"], two.runs("slow")) == ("not cheaper", 1, on_slow)
    records = [json.loads(path.read_text()) for path in two.folder.glob("fast/studies/*-decide/runs/*/record.json")]
    assert len({record["key"] for record in records}) == len(records)
    report = Path(answer["report"]).with_suffix(".json")
    assert json.loads(report.read_text())["decision"]["recommendation"] == best
    assert "Recommendation: serve" in done.stderr

    # The inventory gives the server that was measured, whatever else the host's variables say.
    two.hosts["fast"] |= {"fleet_preset": "cross-host", "fleet_max_num_seqs": 50}
    two.argv()
    plan = two.run([FLEET, "plan", "--json", "-i", "hosts.json", "-i", answer["inventory"], "-l", "fast"])
    assert plan.returncode == 0, plan.stderr
    ((server,),) = (host["servers"] for host in json.loads(plan.stdout))
    assert server["settings"] | {"preload": []} == records[0]["server"]["settings"] | {"preload": []}
    assert yaml.safe_load(Path(answer["inventory"]).read_text())["all"].keys() == {"vars"}
    stored = [path.read_bytes() for path in (two.folder / "results").rglob("*") if path.is_file()]
    assert not [text for text in (*stored, done.stderr.encode(), said.encode()) if TELLTALE.encode() in text]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("no times", "--target-rate: the requests have no times"),
        pytest.param("an embedder", "limits no time that log's requests have", marks=pytest.mark.slow),
        pytest.param("no model", "/no/such/model", marks=pytest.mark.slow),
        pytest.param("no log", "log.jsonl", marks=pytest.mark.slow),
    ],
)
def test_bad_input_is_refused_before_a_host_is_changed(local_host, mistake, words):
    two = TwoHosts(local_host)
    write_log(two.folder, has_times=mistake != "no times")
    if mistake == "no log":
        (two.folder / "log.jsonl").write_text("<html>")
    if mistake == "an embedder":
        config = Path(two.model, "config.json")
        config.write_text(
            json.dumps(json.loads(config.read_text()) | {"model_type": "bert", "architectures": ["BertModel"]})
        )
        rows = (json.dumps({"timestamp": number, "input": f"w{number}"}) for number in range(40))
        (two.folder / "log.jsonl").write_text("\n".join(rows))
    done = two.run(two.argv(*(["--model", "/no/such/model"] if mistake == "no model" else [])))
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not (two.folder / "fast").exists()


@pytest.mark.slow
def test_it_tunes_the_leader_and_hands_the_tuned_server_on(local_host):
    two = TwoHosts(local_host)
    del two.hosts["slow"]
    hold_tuning_still(two)
    two.hosts["fast"]["fleet_knobs"]["STANDIN_TOKEN_MS"] = [8]
    two.hosts["fast"]["fleet_slices"] = 2
    write_log(two.folder, rate=5.4)  # At 6, it is on the edge whether a quarter more speed would spare a host.
    done = two.run(two.argv("--json"))
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert (answer["recommendation"]["server"], answer["recommendation"]["hosts_enough"]) == ("model-tuned", 1)
    plan = two.run([FLEET, "plan", "--json", "-i", "hosts.json", "-i", answer["inventory"]])
    assert json.loads(plan.stdout)[0]["servers"][0]["env"]["STANDIN_TOKEN_MS"] == "8"
    runs = two.runs("fast")
    assert (two.run(two.argv("--json")).stdout, two.runs("fast")) == (done.stdout, runs)


@pytest.mark.slow
def test_a_server_that_crashes_is_out_and_is_tried_again_once_it_is_mended(local_host):
    two = TwoHosts(local_host)
    del two.hosts["slow"]
    write_log(two.folder, rate=1)
    program = local_host.folder / "venv/bin/vllm"
    whole = program.read_text()
    program.write_text(whole.replace("main()", "import sys\nsys.exit(1) if sys.argv[1] == 'serve' else main()"))
    broken = two.run(two.argv())
    assert (broken.returncode, "which cannot work" in broken.stdout) == (1, True), broken.stdout + broken.stderr
    program.write_text(whole)
    mended = two.run(two.argv())
    assert (mended.returncode, "Recommendation: serve" in mended.stdout) == (0, True), mended.stderr
