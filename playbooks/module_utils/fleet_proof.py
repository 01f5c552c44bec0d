"""Proves, as the service account, that a venv or an image holds the CPU build that was asked for."""

from __future__ import annotations

import json
import os
import pwd
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ansible.module_utils.fleet_programs import SYSTEM_PATH, BuildError, run
from ansible.module_utils.fleet_venv import metadata_in, packages_in

PROBE = """
import ctypes.util, importlib.metadata, json, os, pathlib, platform, re, sys
import torch, vllm
from vllm.platforms import current_platform
is_cpu = current_platform.is_cpu()
if is_cpu:
    current_platform.import_kernels()
loaded = any(hasattr(space, name) for space, name in (
    (torch.ops._C, "init_cpu_memory_env"), (torch.ops._C, "cpu_attention_with_kv_cache"), (torch.ops._C, "rms_norm")))
first = lambda folder, pattern: next(map(str, pathlib.Path(folder).glob(pattern)), None)
tcmalloc = first(os.path.dirname(vllm.__file__), "libs/libtcmalloc*") or ctypes.util.find_library("tcmalloc_minimal")
print(json.dumps({
    "is_cpu": is_cpu, "extension": loaded, "python": platform.python_version(),
    "libraries": {"tcmalloc": tcmalloc, "iomp": first(sys.prefix, "lib/libiomp5.so")},
    "preload": os.environ.get("LD_PRELOAD", ""),
    "packages": {re.sub("[_.]+", "-", each.name.lower()): each.version
                 for each in importlib.metadata.distributions() if each.metadata["Name"]}}))
"""


def prove_venv(build: dict[str, Any], paths: dict[str, str], user: str | None) -> dict[str, Any]:
    venv = Path(build["venv"])
    packages = packages_in(venv)
    check_versions(build, packages, metadata_in(venv))
    env = {"PATH": f"{venv}/bin:{SYSTEM_PATH}", "HOME": paths["home"], "LC_ALL": "C.UTF-8", **build["environment"]}
    account = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []} if user else {}

    def inside(program: str, arguments: list[str], doing: str) -> Any:
        return run([venv / "bin" / program, *arguments], env, f"{doing} as {user or 'this user'}", **account)

    found = _probe(build, inside, "python")
    return {"python": found["python"], "packages": packages, "libraries": found["libraries"], "image": None}


def image_id(build: dict[str, Any]) -> str | None:
    try:
        argv = [build["engine"], "image", "inspect", "--format={{.Id}}", build["image"]]
        return str(run(argv, dict(os.environ), "find the image").stdout.strip())
    except BuildError:
        return None


def prove_image(build: dict[str, Any], user: str | None, download_env: dict[str, str]) -> dict[str, Any]:
    if not image_id(build):
        doing = f"pull {build['image']} (load it on the host yourself, or name a mirror's in fleet_vllm_image)"
        run([build["engine"], "pull", "--quiet", build["image"]], {**os.environ, **download_env}, doing)
    entry = pwd.getpwnam(user) if user else None
    account = f"{entry.pw_uid}:{entry.pw_gid}" if entry else f"{os.getuid()}:{os.getgid()}"
    env = {"HOME": "/tmp", "USER": "vllm-fleet", **build["environment"]}
    start = [build["engine"], "run", "--rm", "--network=host", "--workdir=/tmp", *[f"--user={account}"] * bool(user)]
    start += [f"--env={name}={value}" for name, value in env.items()]

    def inside(program: str, arguments: list[str], doing: str) -> Any:
        argv = [*start, f"--entrypoint={program}", build["image"], *arguments]
        return run(argv, dict(os.environ), f"{doing} in {build['image']}")

    found = _probe(build, inside, "python3")
    packages = dict(sorted(found["packages"].items()))
    check_versions(build, packages, "")
    image = {"id": image_id(build), "account": account, "preload": found["preload"]}
    return {"python": found["python"], "packages": packages, "libraries": found["libraries"], "image": image}


def check_versions(build: dict[str, Any], packages: dict[str, str], metadata: str) -> None:
    where, version = build["venv"] or build["image"], packages.get("vllm", "nothing")
    if version.partition("+")[0] != build["version"]:
        raise BuildError(f"{where} has vLLM {version}, not {build['version']}. Correct fleet_vllm_version.")
    pins = set(re.findall(r"^Requires-Dist: torch==([\d.]+)", metadata, re.MULTILINE))
    if pins and packages.get("torch", "").partition("+")[0] not in pins:
        raise BuildError(f"vLLM pins torch {' or '.join(sorted(pins))}, but the venv has {packages.get('torch')}.")
    for name, pinned in build["pins"].items():
        if packages.get(name, pinned) != pinned:
            raise BuildError(f"{where} has {name} {packages[name]}, but fleet_packages pins {pinned}. Correct one.")


def _probe(build: dict[str, Any], inside: Callable[[str, list[str], str], Any], python: str) -> dict[str, Any]:
    with ThreadPoolExecutor() as pool:
        described = pool.submit(inside, "vllm", ["collect-env"], "run vllm collect-env")
        probed = inside(python, ["-c", PROBE], "import vLLM")
        found: dict[str, Any] = json.loads(probed.stdout.splitlines()[-1])
        if not found["is_cpu"]:
            raise BuildError("This is not a CPU build of vLLM (PyPI's `vllm` is for CUDA). Use a wheel tagged +cpu.")
        if not found["extension"]:
            cause = re.findall(r"Failed to import from vllm\._C.*", probed.stdout + probed.stderr)
            raise BuildError(
                f"vLLM's compiled extension does not load. {' '.join(cause)} Use a build made for this OS."
            )
        try:
            description = described.result().stdout
        except BuildError as error:  # Evidence only: a server can work without it.
            description = str(error)
    Path(build["folder"], "collect-env.txt").write_text(description)
    return found
