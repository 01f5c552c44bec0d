"""Follows a study on a host from outside, to strike while a run is being measured."""

import os
import re
import signal
import urllib.request
from contextlib import suppress

from tests.hosts.host import wait_until
from tests.molecule.stored import ROOT, runs_on

PATIENCE = 300


class Watch:
    def __init__(self, host, study, controllers=()):
        self.host, self.study, self.controllers = host, study, controllers

    @property
    def runs(self):
        return runs_on(self.host, self.study)

    @property
    def ended(self):
        return not self.host.path(f"{ROOT}/state/active.json").exists()

    def pid(self, name):
        (pid,) = (pid for pid, (comm, _) in self.host.processes().items() if comm == name)
        return pid

    def until(self, condition, what):
        """Gives up at once if the controllers that should bring it about have all ended."""

        def checked():
            alive = not self.controllers or any(command.running for command in self.controllers)
            value = condition()
            assert value or alive, f"ended before {what}: {[command.output[-2000:] for command in self.controllers]}"
            return value

        return wait_until(checked, f"{what} on {self.host.name}", PATIENCE)

    def _is_measuring(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{self.host.first_port}/metrics", timeout=5) as page:
            return bool(re.search(rb"^vllm:num_requests_running\S* 2", page.read(), re.MULTILINE))
        return False

    def freeze_mid_run(self, after=0):
        """Let one more run than `after` finish soundly, then stop the worker in the next. Returns the runs so far."""
        self.until(lambda: any(run.sound for run in self.runs[after:]), "a sound run")
        self.until(self._is_measuring, "a measurement")
        os.kill(self.pid("VLLM::Worker"), signal.SIGSTOP)
        return self.runs

    def thaw(self):
        os.kill(self.pid("VLLM::Worker"), signal.SIGCONT)
