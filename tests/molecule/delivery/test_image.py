"""A build that is an image, under Podman and the same units. The image holds the stand-in."""

import json
import os
import signal
import zipfile

import pytest
from vllm_fleet.host.servers.endpoint import Endpoint

from tests.hosts.host import wait_until
from tests.hosts.image import import_image, install_podman
from tests.molecule.stored import ROOT, files_open_to_all_that_hold, runs_in
from tests.standin import secrets

IMAGE = "localhost/standin:0.31.0"
KEY = "dummy-key-that-must-not-be-shown"


@pytest.fixture(scope="module")
def host(lab):
    host = lab["boxed"]
    install_podman(host)
    host.run("/usr/bin/python3", "-m", "venv", "--without-pip", "/opt/venv")
    with zipfile.ZipFile(next(lab.folder.glob("*.whl"))) as wheel:
        wheel.extractall(next(host.path("/opt/venv/lib").glob("*/site-packages")))
    program = host.path("/opt/venv/bin/vllm")
    program.write_text("#!/opt/venv/bin/python\nfrom vllm.entrypoints.cli.main import main\nmain()\n")
    program.chmod(0o755)
    import_image(host, IMAGE, ["/opt/venv"], "/opt/venv/bin")
    host.run("rm", "-r", "/opt/venv")
    return host


def test_a_wheel_is_compared_with_an_image_on_the_same_evidence(lab, host):
    lengths = {"input_tokens": 32, "output_tokens": 64, "burst": 8}
    variables = {
        "builds": {"wheel": {}, "image": {"image": IMAGE}},
        "workloads": {"online": lengths, "offline": lengths | {"kind": "throughput"}},
        "extra_env": {"STANDIN_TOKEN_MS": 15, **secrets.SETTINGS["extra_env"]},
        "extra_args": secrets.SETTINGS["extra_args"],
    }
    lab.fleet("run", "boxed", study="images", **variables).finish()
    of_the_image = [run for run in runs_in(lab.results / "images/boxed") if run.record["build"]["name"] == "image"]
    assert [run.sound for run in of_the_image if run.record["workload"]["kind"] == "quality"] == [True]
    runs = [run for run in of_the_image if run.record["workload"]["kind"] != "quality"]
    assert [(run.sound, len(run.record["evidence"]["workers"])) for run in runs] == [(True, 1)] * 2
    assert runs[0].record["build"]["sha256"] == host.run("podman", "inspect", "--format={{.Id}}", IMAGE).strip()
    assert (runs[0].record["client"]["build"], runs[0].record["build"]["python"][:4]) == ("wheel", "3.13")
    every_run = runs_in(lab.results / "images/boxed")
    online = [run for run in every_run if run.record["workload"]["name"] == "online"]
    assert [secrets.RECEIPT.encode() in run.files["server.log"] for run in online] == [True, True]
    assert not [
        name for run in every_run for name, content in run.files.items() if secrets.TELLTALE.encode() in content
    ]
    assert files_open_to_all_that_hold(host, secrets.TELLTALE) == []
    groups = json.loads((lab.results / "images/report.json").read_text())["groups"]
    assert [[pair["axis"] for pair in group["comparisons"]] for group in groups] == [["build"], ["build"]]
    assert host.run("podman", "ps", "--all", "--quiet") == ""


def test_rivals_are_up_together_each_with_its_own_container_log_and_secrets(lab, host):
    variables = {
        "vllm_image": IMAGE,
        "variants": {"plain": {}, "secret": secrets.SETTINGS},
        "workloads": {"online": {"input_tokens": 32, "output_tokens": 8, "burst": 4}},
        "slices": 2,
    }
    lab.fleet("run", "boxed", study="rivals", **variables).finish()
    runs = sorted(runs_in(lab.results / "rivals/boxed"), key=lambda run: run.record["order"])
    seen = [(run.record["server"]["variant"], secrets.RECEIPT.encode() in run.files["server.log"]) for run in runs]
    assert seen == [("plain", False), ("secret", True), ("secret", True), ("plain", False)]
    assert all(run.sound for run in runs)
    assert len({run.record["server"]["start_id"] for run in runs}) == 2
    assert host.run("podman", "ps", "--all", "--quiet") == ""
    assert host.run("find", "/var/log", ROOT, "-name", "vllm-fleet-server.log*", "-o", "-name", "server-secrets*") == ""


def test_an_image_is_served_without_root_behind_the_key_and_returns_when_killed(lab, host):
    lab.fleet("serve", "boxed", vllm_image=IMAGE, api_key=KEY).finish()
    url = f"http://127.0.0.1:{host.first_port}"

    def workers():
        return [pid for pid, (name, _) in host.processes().items() if name == "VLLM::Worker"]

    (worker,) = workers()
    assert os.stat(f"/proc/{worker}").st_uid == int(host.run("id", "-u", "vllm-fleet"))  # noqa: PTH116
    assert KEY not in str(host.processes())
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: workers() not in ([], [worker]) and Endpoint(url, KEY).version(), "the container")
    assert Endpoint(url).version() is None
    lab.fleet("teardown", "boxed", "--yes").finish()
    assert host.run("podman", "ps", "--all", "--quiet") == ""
