"""The product as users install it, far from any checkout, with the oldest and the newest ansible-core."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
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
    shutil.copytree(CHECKOUT, folder, ignore=lambda at, names: {*unwanted(at, names), *_outputs(at)})
    for name in ("hosts.yml", "production.yml"):
        (folder / "inventory" / name).write_text(f"all: {{hosts: {{{PRIVATE}: }}}}\n")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=test"]):
        run(*git, *arguments)
    run(find_uv_bin(), "build", "--wheel", "--python", sys.executable, folder)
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


def test_no_users_inventory_ships(source):
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if PRIVATE.encode() in wheel.read(name)]
        assert any(name.endswith("licenses/LICENSE") for name in wheel.namelist())


@pytest.mark.parametrize("core", ["oldest", "newest"])
def test_init_run_and_report_work(source, tmp_path, core):
    venv, work = tmp_path / "venv", tmp_path / "my work"
    if core == "oldest":
        python, wanted = sys.executable, [next(source.glob("dist/*.whl")), "ansible-core==2.19.0"]
    else:
        python, wanted = newest_python(tmp_path / "python"), [f"git+file://{source}", "ansible-core>=2.21"]
    run(find_uv_bin(), "venv", "--python", python, venv)
    run(find_uv_bin(), "pip", "install", "--python", venv / "bin/python", *wanted)
    print(run(find_uv_bin(), "pip", "show", "--python", venv / "bin/python", "ansible-core"))
    installed = files_in(venv)
    work.mkdir()

    def fleet(*arguments, code=0, **env):
        env |= {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
        done = subprocess.run([venv / "bin/vllm-fleet", *arguments], cwd=work, env=env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    assert fleet("--version").startswith("vllm-fleet 0.")
    assert fleet(_VLLM_FLEET_COMPLETE="complete_bash", COMP_WORDS="vllm-fleet tu", COMP_CWORD="1").split() == ["tune"]
    fleet("init")
    assert "exists already" in fleet("init", code=2)
    assert "Add yours to the inventory" in fleet("plan", code=2)

    # A dynamic inventory beside the study that init wrote.
    (tmp_path / "host").mkdir()
    host = LocalHost(tmp_path / "host").variables | {"ansible_connection": "local", "fleet_results_dir": "results"}
    listing = {"arm_hosts": ["here"], "_meta": {"hostvars": {"here": host}}}
    script = work / "inventory/cloud"
    script.write_text(f"#!/bin/sh\ncat <<'END'\n{json.dumps(listing)}\nEND\n")
    script.chmod(0o755)
    output = fleet(
        "run", "-i", "inventory/cloud", "-l", "arm_hosts", "-e", f"ansible_python_interpreter={sys.executable}"
    )
    assert "3 of 3 runs finished" in output
    fleet("report", "results/first", "--out", "again")
    assert (work / "again/report.html").exists()
    assert files_in(venv) == installed
