"""The host program, and the Ansible module that carries it to a host."""

import ast
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module
from typing import get_args, get_type_hints

import pytest
from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.host_program_zip import agent_archive, program_sources
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract import host_commands as commands
from vllm_fleet.control.ansible.transport import module_arguments
from vllm_fleet.control.remote import Remote
from vllm_fleet.host.install_host_program import install, is_installed
from vllm_fleet.host.system.os_interface import Machine

from tests.hosts.tree import oldest_host_python
from tests.released.releases import CHECKOUT
from tests.unit.in_process import InProcessTransport, remote_for
from tests.unit.provisioning import provision

MODULE = (CHECKOUT / "plugins/modules/host_program.py").read_text()
# They come with vLLM or are optional, and no module needs them to be imported.
OPTIONAL = {"typing_extensions", "vllm", "torch", "ijson", "tokenizers", "huggingface_hub", "jsonschema", "referencing"}

# Only its own venv runs that folder.
OF_THE_QUANTIZER = {"torch", "transformers", "llmcompressor", "safetensors", "jinja2"}


class PipedModule(InProcessTransport):
    """Pipes the module into a Python, as Ansible does."""

    def __init__(self, python, folder):
        self.python = python
        self.folder = folder
        self.output = ""

    def call(self, paths, command, request):
        arguments = json.dumps(module_arguments(paths, command, request))
        module = MODULE.replace("<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>", arguments)
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TMPDIR": str(self.folder)}
        argv = [self.python, "-S", "-vv"]  # With no packages, and naming each file that it tries to load.
        done = subprocess.run(argv, input=module, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        self.output = done.stderr
        return json.loads(json.loads(done.stdout)["reply"])


def piped(python, folder, variables):
    return Remote("local", variables, PipedModule(python, folder), print)


@pytest.fixture
def oldest_python():
    if not shutil.which("micromamba") and os.environ.get("CI") != "true":
        pytest.skip("getting Python 3.9 needs micromamba")
    return oldest_host_python()


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "root").mkdir()
    return HostPaths(tmp_path / "root")


@pytest.mark.parametrize("command", commands.COMMANDS.values(), ids=lambda command: command.name)
def test_each_handler_takes_and_returns_what_its_command_declares(command):
    module, _, function = command.handler.partition(":")
    hints = get_type_hints(getattr(import_module(f"vllm_fleet.host.{module}"), function))
    answer = hints.pop("return")
    machine, request, *_ = hints.values()
    assert (machine, request, answer) == (Machine, *get_args(command.__orig_class__))


def test_the_program_needs_only_itself_and_the_standard_library_of_python_3_9():
    """Reads all the code for what Python 3.9 would refuse only when it came to run that line."""
    own = {name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in program_sources()}
    for name, source in program_sources().items():
        for node in ast.walk(ast.parse(source, feature_version=(3, 9))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for imported in (
                    [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                ):
                    top = imported.partition(".")[0]
                    is_lazy = top in OPTIONAL and node.col_offset > 0
                    is_lazy |= name.startswith("vllm_fleet/quantizer/") and top in OF_THE_QUANTIZER
                    assert top in sys.stdlib_module_names or imported in own or is_lazy, f"{name}: {imported}"
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "zip":
                assert not node.keywords, f"{name}: {ast.unparse(node)}"
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "cast"):
                types = node.args[0] if ast.unparse(node.func) == "cast" else node.args[1]
                assert "|" not in ast.unparse(types), f"{name}: {ast.unparse(node)}"


@pytest.mark.host
def test_every_module_imports_on_the_oldest_python(oldest_python, tmp_path):
    (tmp_path / "program.zip").write_bytes(agent_archive())
    modules = [name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in program_sources()]
    modules = [name for name in modules if not name.startswith("vllm_fleet.quantizer.")]
    code = f"import sys; sys.path.insert(0, 'program.zip'); import {', '.join(modules)}"
    done = subprocess.run([oldest_python, "-I", "-S", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.host
def test_the_oldest_python_provisions_a_host_and_runs_a_study_whose_client_is_on_another(oldest_python, local_host):
    remote = piped(oldest_python, local_host.folder, local_host.variables)
    provision(remote)
    assert os.path.realpath(oldest_python) in os.path.realpath(_python_of(local_host.paths))
    assert remote.call(commands.LAUNCH({}))["changed"]
    assert local_host.wait()["state"] == "done"
    exported = remote.call(commands.EXPORT({"study": "default", "have": [], "stamp": None, "seconds": 0}))
    assert exported["status"]["sound"] == exported["status"]["total"] > 0


def _python_of(paths):
    return paths.agent.read_text().partition("\npython=")[2].splitlines()[0]


def test_a_call_needs_nothing_installed_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('The working folder was searched for modules.')")
    remote = piped(sys.executable, tmp_path, {"fleet_root": "~/fleet", "fleet_supervisor": "process"})
    assert remote.paths.root == tmp_path / "fleet"
    assert remote.call(commands.STATUS({"study": "default"})) == {"state": "not started"}
    assert remote.call(commands.CANCEL({})) == {"changed": False}
    assert [path.name for path in tmp_path.iterdir()] == ["json.py"]


def test_any_text_arrives_whole_and_an_error_is_a_sentence(paths):
    remote = piped(sys.executable, paths.root, {"fleet_root": str(paths.root)})
    file = paths.root / '""" {{ é }} \\ <<ANSIBLE_VERSION>>'
    file.mkdir()
    assert list(remote.call(commands.DISK_USE([str(file)]))) == [str(file)]
    paths.state.mkdir()
    paths.active.write_text("{")
    with pytest.raises(FleetError, match=r"active\.json is damaged"):
        remote.call(commands.BUSY({}))


def test_the_installed_program_is_used_only_while_it_is_whole_and_of_this_release(paths):
    remote = piped(sys.executable, paths.root, {"fleet_root": str(paths.root)})

    def starts_from_bytecode():
        assert remote.call(commands.BUSY({})) == {"active": None}
        tried = re.findall(r"^# trying /proc/.*/host/main(\.pyc?)$", remote.transport.output, re.MULTILINE)
        return set(tried) == {".pyc"}

    install(Machine(paths))
    assert starts_from_bytecode()
    whole = paths.agent_archive.read_bytes()
    of_another_release = whole.replace(zipfile.ZipFile(paths.agent_archive).comment, b"0" * 64)
    for content in (of_another_release, whole.replace(b"run_command", b"run_commanD"), whole[:1000]):
        paths.agent_archive.write_bytes(content)
        assert not starts_from_bytecode()
        assert not is_installed(paths)
        install(Machine(paths))
        assert paths.agent_archive.read_bytes() == whole


def test_the_installed_command_outlives_its_python(paths):
    install(Machine(paths))
    paths.agent.write_text(paths.agent.read_text().replace(_python_of(paths), "/deleted/bin/python"))
    assert json.loads(subprocess.check_output([paths.agent, "busy"], input=b"")) == {"answer": {"active": None}}


def test_the_zip_is_not_replaced_under_an_agent_of_another_release(paths):
    remote = remote_for({"fleet_root": str(paths.root)})
    paths.config.mkdir()
    paths.state.mkdir()
    paths.agent_archive.write_bytes(b"0.2.0")
    paths.active.write_text('{"study": "old", "fingerprint": "f", "systemd": false, "launch": "abcdef"}')
    with paths.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert remote.call(commands.BUSY({}))["active"]["study"] == "old"
        with pytest.raises(FleetError, match="busy with a study"):
            install(Machine(paths))
    assert paths.agent_archive.read_bytes() == b"0.2.0"
    # A watchdog of any release ends when this time changes, and systemd starts it from the new zip.
    os.utime(paths.agent_archive, (0, 0))
    install(Machine(paths))
    assert paths.agent_archive.stat().st_mtime > 0


def test_an_install_that_was_cut_off_before_the_zip_is_finished(paths):
    install(Machine(paths))
    paths.agent_archive.unlink()
    assert not is_installed(paths)
    install(Machine(paths))
    assert json.loads(subprocess.check_output([paths.agent, "busy"], input=b"")) == {"answer": {"active": None}}
