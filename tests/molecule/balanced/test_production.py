"""Two hosts behind HAProxy. The tests run in order, each on what the one before left."""

import json
import os
import pty
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vllm_fleet.host.servers.endpoint import Endpoint

from tests.hosts.host import wait_until
from tests.hosts.tree import promtool, run
from tests.molecule.balanced.traffic import Traffic, haproxy, stream
from tests.molecule.scenario import controller_environment, files_on
from tests.molecule.stored import ROOT
from tests.standin.files import sha256, write_wheel

FIRST_KEY, KEY, METRICS_KEY = (f"{name}-key-that-must-not-be-shown" for name in ("first", "second", "metrics"))
UNIT = "vllm-fleet-serving-tiny.service"
CHANGING = f"{ROOT}/state/serving/changing.json"
QUICKLY = {"drain_notice": 0, "settle_time": 0}


def release(lab, version):
    wheel = next(lab.folder.glob(f"vllm-{version}*.whl"), None) or write_wheel(lab.folder, version)
    return {"vllm_source": str(wheel), "vllm_sha256": sha256(wheel)}


def endpoint(host, key=KEY):
    return Endpoint(f"http://127.0.0.1:{host.first_port}", key)


def main_pid(host):
    return host.run("systemctl", "show", "--value", "--property=MainPID", UNIT)


def served(lab, code=0):
    (server,) = json.loads(lab.fleet("status", "first", "--json").finish(code).stdout)[0]["serving"]
    return server


def test_capacity_confirms_the_hosts_that_are_then_served(lab):
    done = lab.fleet("capacity", "measured", "--repeats", "1", "--seconds", "5", "--json").finish()
    assert [answer["hosts_enough"] for answer in json.loads(done.stdout)] == [1, 1]


def test_an_upgrade_a_key_rotation_and_a_bad_upgrade_cut_no_request(lab):
    hosts = list(lab.hosts.values())
    keys = lab.from_file({"api_key": FIRST_KEY, "metrics_key": METRICS_KEY})
    lab.fleet("serve", "measured", "--batch", "2", **keys, **QUICKLY).finish()
    upgraded = release(lab, "0.32.0")
    port = min(host.first_port for host in hosts) + 80
    assert "SUCCESS: 3 rules found" in run(promtool(), "check", "rules", lab.results / "_serving/alerts.yml")
    with haproxy(lab.folder, lab.results / "_serving/haproxy.cfg", port), Traffic(port, FIRST_KEY) as traffic:
        lab.fleet("serve", "measured", **upgraded).finish()  # With no key, as from a new shell.
        assert [endpoint(host, FIRST_KEY).version() for host in hosts] == ["0.32.0"] * 2
        assert [endpoint(host, None).version() for host in hosts] == [None] * 2

        both = lab.from_file({"api_key": KEY, "old_api_key": FIRST_KEY})
        lab.fleet("serve", "measured", "-vvv", **both, **upgraded).finish()
        traffic.key = KEY
        lab.fleet("serve", "measured", "--remove-key", "old", **upgraded).finish()

        untouched = main_pid(hosts[1])
        bad = lab.fleet("serve", "measured", extra_env={"STANDIN_FAIL_EVERY": 1}, **release(lab, "0.33.0")).finish(1)
        assert ("The previous servers are back" in bad.output, main_pid(hosts[1])) == (True, untouched)
    assert [fault for fault in traffic.outcomes if fault] == []
    assert len(traffic.outcomes) > 200
    balancer_log = (lab.folder / "haproxy.log").read_text()
    assert balancer_log.count("is DOWN, reason: Layer7 wrong status, code: 503") == 7
    for host in hosts:
        assert [endpoint(host, key).version() for key in (KEY, FIRST_KEY, METRICS_KEY)] == ["0.32.0", None, None]
        assert endpoint(host, METRICS_KEY).counters()["generated_tokens"] > 0
    assert not [log for log in lab.logs.iterdir() if "must-not-be-shown" in log.read_text()]


def test_a_preview_changes_nothing_and_serve_says_the_same_first(lab):
    host = lab["first"]
    assert lab.fleet("serve", "first", "--check", **release(lab, "0.32.0")).finish().stdout == "first: tiny stays\n"
    changes = {**release(lab, "0.32.0"), "max_model_len": 2048, "stall_timeout": 4}
    before = files_on(host), main_pid(host)
    preview = lab.fleet("serve", "first", "--check", "--remove-key", "metrics", **changes).finish()
    assert preview.stdout.splitlines() == [
        "first: tiny restarts",
        "first:   --max-model-len: 4096 -> 2048",
        "first:   the metrics key is REMOVED",
    ]
    assert (files_on(host), main_pid(host)) == before
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(stream, host.first_port, KEY, 4000)
        real = lab.fleet("serve", "first", "--remove-key", "metrics", drain_timeout=1, **changes, **QUICKLY).finish()
    assert " ".join(preview.stdout.split()) in real.output
    assert endless.result() and "raise fleet_drain_timeout" in real.output


def test_a_busy_server_is_left_alone_and_a_hung_one_is_restarted(lab):
    host = lab["first"]
    before = main_pid(host)
    with ThreadPoolExecutor(16) as pool:  # Twice its capacity, so that a new request waits three times the limit.
        assert set(pool.map(lambda _: stream(host.first_port, KEY, 100), range(16))) == {None}
    server = served(lab)
    assert (server["state"], server["restarts"], server["keys"], main_pid(host)) == ("answers", 0, ["api"], before)
    assert (server["description"]["version"], server["description"]["settings"]["max_model_len"]) == ("0.32.0", 2048)

    (worker,) = (pid for pid, (name, _) in host.processes().items() if name == "VLLM::Worker")
    os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: main_pid(host) != before and endpoint(host).version(), "the watchdog")
    assert served(lab)["restarts"] == 1
    host.run("systemctl", "stop", UNIT)
    assert served(lab, code=1)["state"] == "down"
    host.run("systemctl", "start", UNIT)


def test_a_host_that_is_down_changes_before_the_last_one_that_works(lab):
    lab["second"].run("systemctl", "stop", UNIT)
    untouched = main_pid(lab["first"])
    lab.fleet("serve", "measured", extra_env={"STANDIN_FAIL_EVERY": 1}, **release(lab, "0.32.0"), **QUICKLY).finish(1)
    assert (main_pid(lab["first"]), endpoint(lab["second"]).version()) == (untouched, "0.32.0")


def test_a_host_that_loses_power_in_mid_change_comes_back_with_the_old_set(lab):
    host = lab["first"]
    change = lab.fleet("serve", "first", extra_env={"STANDIN_START_SECONDS": 600}, **QUICKLY)
    wait_until(lambda: host.path(CHANGING).exists(), "the change")
    wait_until(lambda: "0.31.0-" in host.run("systemctl", "show", "--property=ExecStart", UNIT), "the new unit")
    host.reboot()
    change.kill()
    wait_until(lambda: endpoint(host).request("/health", timeout=5)[0] == 200, "the old server")
    wait_until(lambda: not host.path(CHANGING).exists(), "the change's end")
    assert (endpoint(host).version(), host.run("systemctl", "is-enabled", UNIT).strip()) == ("0.32.0", "enabled")


def test_prune_keeps_what_is_served_and_the_way_back(lab):
    host = lab["first"]
    (answer,) = json.loads(lab.fleet("prune", "first", "--json").finish().stdout)
    kept = {Path(each["path"]).name[:6]: each["needed_by"][0] for each in answer["kept"]}
    assert kept == {"0.31.0": "a rollback", "0.32.0": "what is served"}
    assert sorted(path.name[:6] for path in host.path(f"{ROOT}/builds").glob("0.*")) == sorted(kept)
    host.run("systemctl", "restart", UNIT)
    wait_until(lambda: stream(host.first_port, KEY, 2) is None, "the server")


def test_teardown_refuses_a_mistyped_root_asks_on_a_terminal_and_leaves_what_is_the_users(lab):
    host = lab["second"]
    exporter = "vllm-fleet-exporter.service"
    host.path(f"/etc/systemd/system/{exporter}").write_text("[Service]\nUser=vllm-fleet\nExecStart=/bin/sleep 9999\n")
    host.run("systemctl", "start", exporter)
    before = files_on(host), main_pid(host)
    assert f"belong to {ROOT}" in lab.fleet("teardown", "second", root="/opt/vllm-flete").finish(1).output
    host.run("install", "-D", "/dev/null", "/opt/former/.vllm-fleet")
    assert f"belong to {ROOT}" in lab.fleet("status", "second", root="/opt/former").finish(1).output
    host.run("rm", "-r", "/opt/former")

    assert "--yes" in lab.fleet("teardown", "second").finish(1).output
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    argv = ["vllm-fleet", "teardown", "-i", lab.inventory_folder, "-l", "second"]
    asked = subprocess.run(argv, stdin=terminal, env=controller_environment(), capture_output=True, text=True)
    assert (asked.returncode, f"{UNIT}, which is SERVING NOW" in asked.stderr) == (1, True), asked.stderr
    assert (files_on(host), main_pid(host)) == before

    host.path(f"{ROOT}/.vllm-fleet.json").unlink()  # As an earlier release left it.
    lab.fleet("teardown", "second", "--yes", "--remove-results", "--remove-models").finish()
    assert [path.name for path in host.path("/etc/systemd/system").rglob("vllm-fleet-*")] == [exporter]
    assert host.run("systemctl", "is-active", exporter).strip() == "active"
    assert "vllm-fleet" in host.path("/etc/passwd").read_text()
    assert not host.path(ROOT).exists()
    assert not endpoint(host).is_open()
