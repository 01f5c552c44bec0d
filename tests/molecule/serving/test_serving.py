"""Two hosts that each serve two models. The tests run in order, each on what the one before left."""

import json
import os
import shutil
import signal

import pytest
from vllm_fleet.host.servers.endpoint import Endpoint

from tests.hosts.host import wait_until
from tests.molecule.stored import ROOT, files_open_to_all_that_hold, runs_in
from tests.released.keys import assert_has_released_keys
from tests.standin import secrets
from tests.standin.files import sha256, write_model, write_wheel
from tests.unit.request_log.logs import support_rows, workload_of

KEY = 'dummy-key-$HOME-%i-"that"-must-not-be-shown'
MODELS = ("tiny", "other")
UNITS = [f"vllm-fleet-serving-{model}.service" for model in MODELS]
TINY = UNITS[0]


def endpoint(host, model="tiny", key=None, address="127.0.0.1"):
    return Endpoint(f"http://{address}:{host.first_port + MODELS.index(model)}", key)


def answers(host, model="tiny", **where):
    chat = {"model": model, "messages": [{"role": "user", "content": "w1"}]}
    return endpoint(host, model, **where).request("/v1/chat/completions", chat, timeout=10)[0] == 200


def main_pid(host):
    return host.run("systemctl", "show", "--value", "--property=MainPID", TINY)


def states(command):
    assert_has_released_keys("serve", json.loads(command.stdout))
    return {host["host"]: host["state"] for host in json.loads(command.stdout)}


def test_servers_whose_sum_is_too_large_change_nothing(lab):
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**31
    assert "Together the servers need" in lab.fleet("serve", "measured", kv_cache_gib=half).finish(1).output
    assert lab.changes_since_boot("first") == []


def test_each_model_gets_its_own_port_and_core_on_loopback_and_a_rerun_changes_nothing(lab):
    assert states(lab.fleet("serve", "measured", "--json").finish()) == {"first": "changed", "second": "changed"}
    host = lab["first"]
    assert all(answers(each, model) for each in lab.hosts.values() for model in MODELS)
    assert not answers(host, address=host.address)
    one, two = (os.sched_getaffinity(pid) for pid, (name, _) in host.processes().items() if name == "VLLM::Worker")
    assert one.isdisjoint(two)
    before = main_pid(host)
    assert "changed=0" in lab.start(["ansible-playbook", "playbooks/serve.yml"], "first", {}).finish().output
    assert main_pid(host) == before


@pytest.mark.parametrize("victim", ["vllm", "VLLM::Worker"])
def test_a_killed_server_returns(lab, victim):
    host, before = lab["first"], main_pid(lab["first"])
    for pid in (pid for pid, (name, _) in host.processes().items() if name == victim):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: main_pid(host) != before and all(answers(host, model) for model in MODELS), "the servers")


def test_serve_restarts_a_hung_server_without_waiting_for_a_timeout(lab):
    host = lab["first"]
    before = main_pid(host)
    host.run("sh", "-c", f"pkill -STOP --parent {before.strip()}")  # Its worker, so /health still passes.
    assert "hung, and was stopped" in lab.fleet("serve", "first").finish(seconds=300).output
    assert (main_pid(host) != before, answers(host)) == (True, True)


def test_a_previous_server_that_no_longer_works_does_not_keep_the_others_down(lab):
    host = lab["first"]
    drop_in = host.path(f"/etc/systemd/system/{TINY}.d/broken.conf")
    drop_in.parent.mkdir()
    last_words = "ExecStop=/bin/sh -c 'printenv STANDIN_CRASH || echo RuntimeError: out of memory'"
    drop_in.write_text(f"[Service]\nEnvironment=STANDIN_FAIL_EVERY=1\n{last_words}\n")
    host.run("systemctl", "daemon-reload")
    output = lab.fleet("serve", "first", extra_env={"STANDIN_CRASH": "x"}).finish(1).output
    of_the_new_server, verdict, _ = output.partition("DO NOT WORK")
    assert (verdict, "memory" in of_the_new_server) == ("DO NOT WORK", False), output
    assert "out of memory" in host.journal(f"--unit={TINY}")
    assert host.run("systemctl", "is-enabled", *UNITS).split() == ["enabled"] * 2
    shutil.rmtree(drop_in.parent)
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "restart", TINY)
    wait_until(lambda: all(answers(host, model) for model in MODELS), "the servers")


def test_a_bad_upgrade_is_undone_and_goes_no_further(lab, tmp_path):
    wheel, untouched = write_wheel(tmp_path, "0.32.0"), main_pid(lab["second"])
    upgrade = {"vllm_source": str(wheel), "vllm_sha256": sha256(wheel)}
    # It starts and is healthy, but cannot complete.
    command = lab.fleet("serve", "measured", "--json", extra_env={"STANDIN_FAIL_EVERY": 1}, **upgrade).finish(1)
    assert states(command) == {"first": "failed", "second": "not reached"}
    assert "first chat completion failed" in command.output
    assert "The previous servers are back" in command.output
    assert main_pid(lab["second"]) == untouched
    lab["first"].reboot()
    wait_until(lambda: all(answers(lab["first"], model) for model in MODELS), "the servers after a reboot")
    assert endpoint(lab["first"]).version() == "0.31.0"

    both = lab.fleet("serve", "measured", "--json", "--batch", "2", extra_env={"STANDIN_CRASH": "x"}).finish(1)
    assert states(both) == {"first": "failed", "second": "failed"}
    lab.fleet("serve", "measured", **upgrade).finish()
    assert [endpoint(host).version() for host in lab.hosts.values()] == ["0.32.0"] * 2


def test_a_change_that_breaks_the_logs_tool_calls_is_undone(lab, tmp_path):
    host = lab["first"]
    write_model(host.path("/srv/with-tools"), with_tools=True)
    models = {name: {"id": "/srv/with-tools", "served_name": name} for name in MODELS}
    logged = {"models": models, "workloads": workload_of(tmp_path, support_rows())}
    command = lab.fleet("serve", "first", extra_env={"STANDIN_BREAK_CALLS": 1}, **logged).finish(1)
    assert "has no parsed tool call" in command.output
    assert "The previous servers are back" in command.output
    assert "Zebedee" not in command.output + host.journal()
    assert all(answers(host, model) for model in MODELS)


def test_a_study_refuses_a_serving_host_or_brings_its_servers_back(lab):
    host, before = lab["first"], main_pid(lab["first"])
    assert "--pause-serving" in lab.fleet("run", "first", "--model", "tiny").finish(1).output
    assert main_pid(host) == before
    lab.fleet("run", "first", "--model", "tiny", "--pause-serving").finish()
    assert [run.sound for run in runs_in(lab.results / "default/first")] == [True]
    assert all(answers(host, model) for model in MODELS)
    assert (endpoint(host).version(), main_pid(host) != before) == ("0.32.0", True)


def test_the_network_needs_a_key_which_then_guards_all_but_the_health_check(lab):
    host = lab["second"]
    assert "needs an API key" in lab.fleet("serve", "second", listen="0.0.0.0").finish(1).output
    opened = {"listen": "0.0.0.0", "api_key": f"{{{{ lookup('file', '{lab.folder}/api-key') }}}}"}
    (lab.folder / "api-key").write_text(KEY)
    unguarded = lab.fleet("serve", "second", extra_env={"STANDIN_IGNORE_MIDDLEWARE": 1}, **opened).finish(1)
    assert "answers without its API key" in unguarded.output
    assert not endpoint(host, address=host.address).is_open()

    lab.start(
        ["ansible-playbook", "playbooks/serve.yml", "-vvv", "--diff"],
        "second",
        opened | lab.from_file(secrets.SETTINGS),
    ).finish()
    assert secrets.RECEIPT in host.journal(f"--unit={TINY}")
    assert not [log for log in lab.logs.iterdir() if secrets.TELLTALE in log.read_text()]
    assert files_open_to_all_that_hold(host, secrets.TELLTALE) == []
    assert answers(host, address=host.address, key=KEY)
    stranger = endpoint(host, address=host.address)
    statuses = {path: stranger.request(path, timeout=10)[0] for path in ("/health", "/metrics", "/v1/models")}
    assert statuses == {"/health": 200, "/metrics": 401, "/v1/models": 401}
    shown = [*(log.read_text() for log in lab.logs.iterdir()), host.journal(), str(host.processes())]
    assert not [text for text in shown if "must-not-be-shown" in text]
    holders = host.run("grep", "-rlF", "--file=-", "/etc", f"{ROOT}/config", f"{ROOT}/state", input="must-not-be-shown")
    assert set(host.run("stat", "--format=%a", *holders.split()).split()) == {"600"}


def test_a_filter_removes_only_what_it_names_and_nothing_is_taken_unasked(lab):
    host = lab["second"]
    before = main_pid(host)
    renamed = {"models": {"tiny": {"id": "{{ lab_model }}"}}, "serve": {"tiny": None}}
    assert "--allow address" in lab.fleet("serve", "second", **renamed).finish(1).output
    lab.fleet("serve", "second", "--remove", "--model", "other").finish()
    assert (main_pid(host), answers(host, address=host.address, key=KEY)) == (before, True)
    assert not endpoint(host, "other").is_open()


def test_a_preview_does_not_promise_to_start_a_server_that_the_filter_leaves_out(lab):
    lab["first"].run("systemctl", "stop", UNITS[1])
    preview = lab.fleet("serve", "first", "--check", "--remove", "--model", "tiny").finish()
    assert sorted(preview.stdout.splitlines()) == ["first: other stays", "first: tiny stops"]
    lab["first"].run("systemctl", "start", UNITS[1])


def test_removing_leaves_no_unit_or_process(lab):
    lab.fleet("serve", "measured", "--remove").finish()
    for host in lab.hosts.values():
        assert not list(host.path("/etc/systemd/system").rglob("vllm-fleet-serving-*"))
        assert [argv for _, argv in host.processes().values() if ROOT in argv] == []
    search = f"grep -rlF --file=- /etc {ROOT}/config {ROOT}/state || true"
    assert lab["second"].run("sh", "-c", search, input='"that"-must-not\nthat\\"-must-not') == ""
