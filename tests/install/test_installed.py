"""The product as users install it, far from any checkout, with the oldest and the newest ansible-core."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.hosts.tree import run
from tests.unit.local_host import LocalHost

CHECKOUT = Path(__file__).parents[2]
PRIVATE = "a-users-private-host"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the checkout, in which a user has written an inventory."""
    folder = tmp_path_factory.mktemp("source") / "vllm-fleet"
    unwanted = shutil.ignore_patterns(".venv", ".git", "__pycache__", ".*_cache", ".ansible")
    shutil.copytree(CHECKOUT, folder, symlinks=True, ignore=lambda at, names: {*unwanted(at, names), *_outputs(at)})
    for name in ("hosts.yml", "production.yml"):
        (folder / "inventory" / name).write_text(f"all: {{hosts: {{{PRIVATE}: }}}}\n")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=test"]):
        run(*git, *arguments)
    run(find_uv_bin(), "build", "--python", sys.executable, folder)  # The wheel is made from the sdist.
    galaxy = Path(sys.executable).with_name("ansible-galaxy")
    run(galaxy, "collection", "build", "--output-path", folder / "galaxy", folder)
    return folder


def _outputs(folder):
    return ("demo", "results", "dist") if Path(folder) == CHECKOUT else ()


def newest_python(folder):
    """The newest ansible-core needs a newer Python than the oldest that we support."""
    if not shutil.which("micromamba"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("getting Python 3.13 needs micromamba")
    run("micromamba", "create", "-y", "--override-channels", "-c", "conda-forge", "-p", folder, "python=3.13")
    return folder / "bin/python"


def files_in(venv):
    return {path: path.stat().st_mtime_ns for path in venv.rglob("*.*") if "__pycache__" not in path.parts}


class User:
    """Somebody with a venv and an empty folder."""

    def __init__(self, home, python):
        self.home = home
        self.venv = home / "venv"
        self.work = home / "my work"
        self.work.mkdir()
        run(find_uv_bin(), "venv", "--python", python, self.venv)

    def pip(self, command, *arguments):
        return run(find_uv_bin(), "pip", command, "--python", self.venv / "bin/python", *arguments)

    def run(self, program, *arguments, code=0, **env):
        env |= {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "LC_ALL": "C.UTF-8"}
        argv = [self.venv / "bin" / program, *arguments]
        done = subprocess.run(argv, cwd=self.work, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def this_machine(self):
        (self.home / "host").mkdir()
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        return LocalHost(self.home / "host").variables | local | {"fleet_results_dir": "results"}


def test_no_users_inventory_ships(source):
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if PRIVATE.encode() in wheel.read(name)]
        assert any(name.endswith("licenses/LICENSE") for name in wheel.namelist())
    for pattern in ("dist/*.tar.gz", "galaxy/*.tar.gz"):
        with tarfile.open(next(source.glob(pattern))) as archive:
            files = [member for member in archive if member.isfile()]
            assert any(file.name.endswith("playbooks/site.yml") for file in files)
            assert not [file.name for file in files if PRIVATE.encode() in archive.extractfile(file).read()]


def test_the_galaxy_artifact_works_beside_its_package_and_names_any_other(source, tmp_path):
    user = User(tmp_path, sys.executable)
    (user.work / "hosts.json").write_text(json.dumps({"all": {"hosts": {"here": user.this_machine()}}}))

    def site(code):
        output = user.run("ansible-playbook", "vllm_fleet.cpu.site", "-i", "hosts.json", code=code)
        assert output.count("[ERROR]") == (1 if code else 0), output
        assert "Traceback" not in output
        return output

    user.pip("install", "ansible-core")
    user.run("ansible-galaxy", "collection", "install", "--offline", next(source.glob("galaxy/*.tar.gz")))
    assert "needs the Python package vllm-fleet" in site(code=1)

    user.pip("install", next(source.glob("dist/*.whl")))
    assert "1 of 1 runs finished" in site(code=0)

    collection = tmp_path / ".ansible/collections/ansible_collections/vllm_fleet/cpu"
    (collection / "templates/agent.service.j2").write_text("#!/bin/sh\n")
    assert "is from other sources than the Python package" in site(code=1)

    manifest = json.loads((collection / "MANIFEST.json").read_text())
    manifest["collection_info"]["version"] = "9.0.0"
    (collection / "MANIFEST.json").write_text(json.dumps(manifest))
    assert "does not match the Python package" in site(code=1)
    assert "1 of 1 runs finished" in user.run("vllm-fleet", "status", "-i", "hosts.json")


@pytest.mark.parametrize("core", [pytest.param("oldest", marks=pytest.mark.slow), "newest"])
def test_init_run_and_report_work(source, tmp_path, core):
    if core == "oldest":
        python, wanted = sys.executable, [next(source.glob("dist/*.whl")), "ansible-core==2.19.4"]
    else:
        python, wanted = newest_python(tmp_path / "python"), [f"git+file://{source}", "ansible-core>=2.21"]
    user = User(tmp_path, python)
    user.pip("install", *wanted)
    print(user.pip("show", "ansible-core"))
    installed = files_in(user.venv)
    fleet = partial(user.run, "vllm-fleet")

    assert fleet("--version").startswith("vllm-fleet 0.")
    assert fleet(_VLLM_FLEET_COMPLETE="complete_bash", COMP_WORDS="vllm-fleet tu", COMP_CWORD="1").split() == ["tune"]
    fleet("init")
    assert "exists already" in fleet("init", code=2)
    assert "Add yours to the inventory" in fleet("plan", code=2)

    # A dynamic inventory beside the study that init wrote.
    groups = {"vllm_hosts": {"children": ["arm_hosts"]}, "arm_hosts": ["here"], "databases": ["db"]}
    hostvars = {"here": user.this_machine(), "db": {"ansible_ssh_executable": "/bin/false"}}
    script = user.work / "inventory/cloud"
    script.write_text(f"#!/bin/sh\ncat <<'END'\n{json.dumps(groups | {'_meta': {'hostvars': hostvars}})}\nEND\n")
    script.chmod(0o755)
    assert "6 of 6 runs finished" in fleet("run", "-i", "inventory/cloud")
    again = user.run("ansible-playbook", "site.yml", "-i", "inventory/cloud", "-l", "arm_hosts")
    assert re.search(r"here +: ok=\d+ +changed=0", again)
    fleet("report", "results/first", "--out", "again")
    assert (user.work / "again/report.html").exists()

    assert "fleet_kv_cache_gib" in user.run("ansible-doc", "-t", "role", "vllm_fleet.cpu.serve")
    for kind, folder, pattern in (("module", "modules", "*.py"), ("filter", "filter", "*.yml")):
        names = [f"vllm_fleet.cpu.{path.stem}" for path in CHECKOUT.glob(f"plugins/{folder}/{pattern}")]
        documented = user.run("ansible-doc", "-t", kind, *names)
        assert all(name in documented for name in names)
    assert files_in(user.venv) == installed
