"""A host returns to its last good set with no further command. tests/unit/serving does this for many more seeds."""

import json
import os
import random
import signal
import time
from contextlib import contextmanager, suppress

import pytest
from vllm_fleet.host.servers.endpoint import Endpoint

from tests.hosts.host import wait_until
from tests.molecule.stored import ROOT

SEEDS = int(os.environ.get("FLEET_TEST_HOST_SEEDS", "2"))
UNIT = "vllm-fleet-serving-tiny.service"
AGENT = "vllm-fleet-agent.service"
WATCHDOG = "vllm-fleet-watchdog.service"
SERVING = f"{ROOT}/state/serving"
STALL_SECONDS = 8
ONE_START = 60  # Ample for a slow machine, and far below the start timeout.
ENDLESS = {"long": {"input_tokens": 8, "output_tokens": 500, "prompts": 1000, "concurrency": 1, "warmups": 0}}


class Production:
    """One model, whose every change has a new key, so that the key tells which set answers."""

    def __init__(self, lab):
        self.lab = lab
        self.host = lab["first"]
        self._changes = 0
        self.change()

    def command(self, name, *options, **variables):
        return self.lab.fleet(name, "first", "--model", "tiny", *options, stall_timeout=STALL_SECONDS, **variables)

    def begin_change(self, **variables):
        self._changes += 1
        self.next_key = f"the-key-of-change-{self._changes}"
        return self.command("serve", api_key=self.next_key, serve={"tiny": None}, **variables)

    def change(self):
        self.begin_change().finish()
        self.key = self.next_key

    def begin_slow_change(self, seconds):
        """Returns once the new server is starting."""
        command = self.begin_change(extra_env={"STANDIN_START_SECONDS": seconds})

        def is_starting():
            with suppress(OSError):
                return self.next_key in self.host.path(f"{SERVING}/tiny.env").read_text() and self.main_pid() != "0"

        wait_until(is_starting, "the new server")
        return command

    def begin_study(self):
        command = self.command("run", "--pause-serving", study="endless", workloads=ENDLESS)
        wait_until(lambda: self.host.path(f"{ROOT}/data/scratch/client.log").exists() and self.is_paused(), "a run")
        return command

    def is_paused(self):
        return self.host.path(f"{ROOT}/state/serving-paused").exists() and self.main_pid() == "0"

    def main_pid(self):
        return self.host.run("systemctl", "show", "--value", "--property=MainPID", UNIT).strip()

    def status_of(self, key):
        body = {"model": "tiny", "prompt": "w1", "max_tokens": 1}
        return Endpoint(f"http://127.0.0.1:{self.host.first_port}", key).request("/v1/completions", body, timeout=2)[0]

    def is_back(self):
        health = Endpoint(f"http://127.0.0.1:{self.host.first_port}").request("/health", timeout=2)[0]
        return (health, self.status_of(self.key), self.status_of(None)) == (200, 200, 401)

    def wait_until_back(self, story):
        wait_until(self.is_back, f"the last good set after {story}", STALL_SECONDS + ONE_START)

    def signal(self, number, words):
        for pid, (name, argv) in self.host.processes().items():
            if words in name or argv.endswith(words):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)


@contextmanager
def small_disk(host):
    """Holds the served set. Yields what fills it."""
    host.run("sh", "-ec", f"mount --mkdir -t tmpfs -o size=1M tmpfs /run/small; cp -a {SERVING}/. /run/small")
    host.run("mount", "--bind", "/run/small", SERVING)
    try:
        yield lambda: host.run("sh", "-c", "cat /dev/zero > /run/small/filler || true")
    finally:
        host.run("sh", "-ec", f"rm -f /run/small/filler; umount -l {SERVING}; cp -a /run/small/. {SERVING}")
        host.run("umount", "-l", "/run/small")


def a_change(production, choose):
    production.change()


def a_hung_worker(production, choose):
    production.signal(signal.SIGSTOP, "VLLM::Worker")


def a_reboot(production, choose):
    production.host.reboot()


def a_change_that_is_cut_off(production, choose):
    command = production.begin_slow_change(600)
    if choose.random() < 0.5:
        production.host.reboot()
    else:
        production.signal(signal.SIGKILL, f"{ROOT} serve")
    command.kill()


def a_disk_that_fills_during_a_change(production, choose):
    with small_disk(production.host) as fill:
        command = production.begin_slow_change(8)
        fill()
        assert "No space left" in command.finish(1).output
        production.wait_until_back("a full disk")


def a_study_that_is_cancelled(production, choose):
    command = production.begin_study()
    if choose.random() < 0.5:
        production.host.run("systemctl", "kill", "--signal=KILL", AGENT)
    else:
        production.host.reboot()
    command.kill()
    production.lab.fleet("cancel", "first").finish()


def a_study_that_dies(production, choose):
    production.begin_study().kill()
    production.host.run("systemctl", "stop", AGENT)
    production.wait_until_back("a dead study")
    production.host.reboot()
    production.wait_until_back("a reboot")
    assert not production.host.path(f"{ROOT}/state/active.json").exists()


EVENTS = [
    a_change,
    a_hung_worker,
    a_reboot,
    a_change_that_is_cut_off,
    a_disk_that_fills_during_a_change,
    a_study_that_is_cancelled,
    a_study_that_dies,
]


@pytest.fixture(scope="module")
def production(lab):
    return Production(lab)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, SEEDS))])
def test_the_last_good_set_answers_with_its_key_after_each_event(production, seed):
    """Each two seeds share out one shuffle, so that every event is seen."""
    events = random.Random(seed // 2).sample(EVENTS, len(EVENTS))[seed % 2 :: 2]
    choose = random.Random(seed)
    for event in events:
        event(production, choose)
        production.wait_until_back(event.__name__)
        wait_until(lambda: not production.host.path(f"{SERVING}/changing.json").exists(), "the host to come to rest")


@pytest.mark.slow
def test_a_search_has_one_pause_in_which_nothing_answers_on_the_served_port(production):
    def starts():
        return production.host.journal(f"--unit={UNIT}", "--output=cat").count("Application startup complete")

    before = starts()
    options = ("--pause-serving", "--knob", "max_num_seqs", "--max-runs", "6", "--repeats", "2")
    command = production.command("tune", *options, knobs={"max_num_seqs": [1]}, slices=2)
    unkeyed = set()
    while command.running:
        unkeyed.add(production.status_of(None))
        time.sleep(0.1)
    assert command.process.returncode in (0, 3)  # On so small a budget, noise can leave it undecided.
    assert production.is_back()
    assert len(json.loads((production.lab.results / "default-tune/first/.rounds.json").read_text())) > 1
    assert (starts() - before, unkeyed) == (1, {0, 401})


def test_the_watchdog_outlasts_the_venv_that_the_last_study_chose(production):
    production.host.run("sed", "-i", "s|^python=.*|python=/opt/deleted/bin/python|", f"{ROOT}/config/agent")
    production.host.run("systemctl", "restart", WATCHDOG)
    production.signal(signal.SIGSTOP, "VLLM::Worker")
    production.wait_until_back("a hang")


def test_status_does_not_count_a_watchdog_that_keeps_crashing(production):
    host = production.host
    drop_in = host.path(f"/etc/systemd/system/{WATCHDOG}.d/broken.conf")
    drop_in.parent.mkdir()
    drop_in.write_text("[Service]\nExecStart=\nExecStart=/bin/false\n")
    host.run("systemctl", "daemon-reload")
    host.run("sh", "-c", f"systemctl restart {WATCHDOG} || true")
    assert "No watchdog runs" in production.lab.fleet("status", "first").finish().output
