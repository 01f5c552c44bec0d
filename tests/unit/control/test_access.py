"""Who can read and write below a root, tried as accounts that every Linux has."""

import errno
import json
import os
import pwd
import subprocess
import tempfile
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest
from vllm_fleet.common.hostpaths import OUR_HEADER, HostPaths, served_unit
from vllm_fleet.control.provision.secrets import download_secrets
from vllm_fleet.host.access.keep_private import keep_private
from vllm_fleet.host.access.needed_files import needed_files
from vllm_fleet.host.access.readability import unreadable_by
from vllm_fleet.host.access.repairs import CannotShare
from vllm_fleet.host.serve.staged_and_last_good import ServedServer
from vllm_fleet.host.steps import access
from vllm_fleet.host.system.os_interface import Machine

from tests.unit.local_host import LocalHost

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other accounts")
FORMER, PRESENT, STRANGER = "daemon", "bin", "nobody"
VENV = "builds/0.31.0-0123456789ab/venv/lib/python3.12/site-packages"
# Where the last release left text or a signed URL in files that all could read.
PRIVATE = (
    "config/plan.json",
    "config/serving/plan.json",
    "state/agent.log",
    "studies/default/plan.json",
    "studies/default/runs/1/result.json",
    "studies-copied-to-0a/default/runs/1/server.log",
    "data/scratch/result.json",
    "files/0a/dataset.json",
    "files/0b/.dataset.json.partial",
    "tools/cache/wheels-v5/url/0a/vllm.http",
    f"{VENV}/vllm-0.31.0.dist-info/direct_url.json",
)
FOR_SERVERS = ("config/agent.pyz", "files/0c/o200k_base.tiktoken", f"{VENV}/vllm.py", "data/models/m/config.json")
SUBSET, COMPILED = "subsets/0a.jsonl", "data/home/vllm/build/kernel.so"


def succeeds(user, *argv):
    group = pwd.getpwnam(user).pw_gid
    return subprocess.run(argv, user=user, group=group, extra_groups=[], cwd="/", capture_output=True).returncode == 0


def apply(paths, user, forget_keys=False):
    """With a user it is the step of provisioning, and otherwise what any command does. Returns whether it had work."""
    if user is None:
        return keep_private(Machine(paths), {"forget_keys": forget_keys})["changed"]
    setup = SimpleNamespace(paths=paths, plan={"user": user, "builds": {}, "servers": {}})
    differences = access.check(setup)
    access.apply(setup)
    return bool(differences)


def serve_as(paths, unit_text):
    paths.serving.mkdir(exist_ok=True)
    blank = dict.fromkeys(field.name for field in fields(ServedServer))
    paths.proven.write_text(json.dumps([blank | {"unit_text": unit_text}]))


@pytest.fixture
def open_folder():
    """Unlike tmp_path, one that other accounts can enter."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)
    os.umask(before)


@pytest.fixture
def paths(open_folder):
    paths = HostPaths(open_folder / "root")
    for name in (*PRIVATE, *FOR_SERVERS, SUBSET, COMPILED, paths.marker.name):
        (paths.root / name).parent.mkdir(parents=True, exist_ok=True)
        (paths.root / name).write_text("text")
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", f"{FORMER}:", paths.home, paths.scratch, paths.models], check=True)
    return paths


@as_root
def test_any_command_closes_what_was_open_and_servers_keep_what_they_need(paths):
    assert all(succeeds(STRANGER, "cat", paths.root / name) for name in PRIVATE)
    assert access.check(SimpleNamespace(paths=paths, plan={"user": None})) and succeeds(STRANGER, "cat", paths.plan)
    assert apply(paths, None)
    assert [name for name in PRIVATE if succeeds(STRANGER, "cat", paths.root / name)] == []
    for name in (*FOR_SERVERS, SUBSET, COMPILED, "data/scratch/result.json"):
        assert succeeds(FORMER, "cat", paths.root / name), name
    assert not apply(paths, None)


def test_a_root_that_is_not_ours_is_left_alone(paths):
    paths.marker.unlink()
    assert not apply(paths, None)
    assert paths.plan.stat().st_mode & 0o777 == 0o644


@as_root
def test_owners_follow_the_account_and_nothing_of_the_users_changes(paths, open_folder):
    own_model, outside = paths.models / "own", open_folder / "outside"
    for path, owner in ((own_model, STRANGER), (outside, FORMER)):
        path.mkdir()
        os.chown(path, pwd.getpwnam(owner).pw_uid, -1)
    (paths.home / "link").symlink_to(outside)
    for user, other in ((PRESENT, FORMER), (FORMER, PRESENT)):
        assert apply(paths, user)
        for path in (paths.root / COMPILED, paths.client_result, paths.models / "m/more"):
            assert succeeds(user, "touch", path) and not succeeds(other, "touch", path), path
        assert succeeds(user, "cat", paths.root / SUBSET) and not succeeds(other, "cat", paths.root / SUBSET)
        assert (own_model.owner(), outside.owner()) == (STRANGER, FORMER)
        assert not apply(paths, user)


@as_root
@pytest.mark.parametrize("unit_text", [f"User={FORMER}\n", "ExecStart=podman run --user={uid}:1 image\n"])
def test_an_account_that_still_serves_shares_the_home_until_it_stops(paths, unit_text):
    serve_as(paths, unit_text.format(uid=pwd.getpwnam(FORMER).pw_uid))
    assert apply(paths, PRESENT) and not apply(paths, PRESENT)
    for maker, other in ((FORMER, PRESENT), (PRESENT, FORMER)):
        assert succeeds(maker, "touch", paths.root / COMPILED)
        assert succeeds(maker, "mkdir", paths.compiled / maker)
        assert succeeds(other, "touch", paths.compiled / maker / "kernel.so")
    assert not succeeds(STRANGER, "ls", paths.home) and not succeeds(FORMER, "cat", paths.client_result)

    serve_as(paths, f"User={PRESENT}\n")
    assert apply(paths, PRESENT)
    assert not succeeds(FORMER, "ls", paths.home)
    assert {path.owner() for path in paths.home.rglob("*")} == {PRESENT}


@as_root
def test_without_access_lists_a_serving_account_is_not_locked_out(paths, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "setxattr", unsupported)
    serve_as(paths, f"User={FORMER}\n")
    with pytest.raises(CannotShare, match="serve --remove"):
        apply(paths, PRESENT)
    assert succeeds(FORMER, "touch", paths.root / COMPILED, paths.home / "new")


def test_the_keys_go_with_the_last_server_and_the_other_secrets_stay(paths):
    paths.units = paths.root
    unit = paths.root / served_unit("a")
    unit.write_text(f"{OUR_HEADER}\nEnvironmentFile={paths.serving}/a.env\n")
    secrets = {"api_key": "the-key", "other_keys": {"old": "the-old-key"}, "hf_token": "token"}
    paths.secrets.write_text(json.dumps(secrets))
    apply(paths, None, forget_keys=True)
    unit.unlink()
    apply(paths, None)
    assert json.loads(paths.secrets.read_text()) == secrets
    assert apply(paths, None, forget_keys=True) and not apply(paths, None, forget_keys=True)
    assert json.loads(paths.secrets.read_text()) == {"api_key": None, "hf_token": "token"}
    assert paths.secrets.stat().st_mode & 0o777 == 0o600


@as_root
@pytest.mark.parametrize("user", [PRESENT, "not-made-yet"])
def test_each_file_of_the_users_that_the_account_cannot_read_is_found(open_folder, user):
    host = LocalHost(open_folder)
    template = open_folder / "chat.jinja"
    template.touch()
    plan = host.plan(extra_args=[f"--chat-template={template}", "--root-path", "/no/such/file"])
    # The venv's Python is this machine's, wherever that lies.
    (open_folder / "venv/bin/python").unlink()
    needs = needed_files(plan)
    assert unreadable_by(user, needs) == []
    for variable, name in (
        ("fleet_models.tiny", "model"),
        ("fleet_models.tiny", "model/model.safetensors"),
        ("fleet_builds.default", "venv/lib"),
        ("fleet_extra_args", "chat.jinja"),
    ):
        path = open_folder / name
        mode = path.stat().st_mode
        path.chmod(0o700)
        assert unreadable_by(user, needs) == [(variable, path)]
        path.chmod(mode)

    open_folder.chmod(0o700)
    assert {path for _, path in unreadable_by(user, needs)} == {open_folder}
    mounted = [need | {"is_mounted": True} for need in needs if need["variable"] == "fleet_models.tiny"]
    assert unreadable_by(user, mounted) == []


def test_a_plan_conceals_a_signed_url_and_the_secrets_have_it(local_host):
    wheel = "https://example.com/vllm-0.31.0-py3-none-any.whl?se=1&x=canary%2F1"
    logs = [f"https://example.com/log.jsonl?id={number}" for number in (1, 2)]
    variables = {
        "builds": {"default": {"source": wheel, "sha256": "0" * 64}},
        "workloads": {f"w{log[-1]}": {"dataset": "sharegpt", "source": log, "concurrency": 1} for log in logs},
    }
    assessment = local_host.assess(**variables)
    assert "canary" not in json.dumps(assessment)
    plan, secrets = assessment["plan"], download_secrets(local_host.study(**variables))
    shown = [*plan["builds"]["default"]["wheel_candidates"], *(each["url"] for each in plan["downloads"].values())]
    assert [secrets["urls"][url] for url in shown] == [wheel, *logs]
    assert {"se=1&x=canary%2F1", "se=1&x=canary/1"} <= set(secrets["hidden"])
    assert "id=1" not in secrets["hidden"]
