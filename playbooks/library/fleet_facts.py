"""Reads a host's raw facts. It stands alone, because it runs before anything is installed."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import http.client
import json
import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: fleet_facts
short_description: Read the facts that sizing and preflight need
description:
  - Reads the CPU topology, memory, limits, OS, disk and ports of a host, and each model's config and files.
  - Changes nothing and decides nothing. Needs no root, and runs in check mode.
author: vllm-fleet
options:
  root:
    description: The install folder, which need not exist yet.
    type: path
    required: true
  ports:
    description: TCP ports to report as busy if they cannot be bound on loopback.
    type: list
    elements: int
    default: []
  paths:
    description: Paths to report the existence of.
    type: list
    elements: str
    default: []
  models:
    description:
      - Each has C(name), C(id), C(revision) and C(path), the folder that it is downloaded to.
      - An id that starts with a slash is a folder on the host.
    type: list
    elements: dict
    default: []
  hf_token:
    description: The token for the model hub. It is sent to no other host.
    type: str
  download_env:
    description: Variables for requests to the hub, such as C(HF_ENDPOINT), C(HTTPS_PROXY) and C(SSL_CERT_FILE).
    type: dict
    default: {}
  secrets:
    description: Values for Ansible to mask in its output.
    type: list
    elements: str
    default: []
"""

MIB = 2**20
HUB_TIMEOUT_SECONDS = 10
COMPLETE_MARKER = ".fleet-model.json"
# Python files are for --trust-remote-code; vLLM runs none without it.
SUPPORT_FILE = re.compile(
    r"((generation_|tokenizer_|(video_)?(pre)?processor_|hf_quant_|quant(ize|ization)?_)?config|tokenizer|tekken"
    r"|special_tokens_map|added_tokens|vocab|chat_template)\.json|(merges|vocab)\.txt"
    r"|[^/]+\.(model(\.v\d+)?|tiktoken|jinja|py)|additional_chat_templates/[^/]+\.jinja"
)


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def fields(text: str, separator: str = ":") -> dict[str, str]:
    """Name-value lines; the first of a repeated name wins."""
    pairs = (line.partition(separator) for line in reversed(text.splitlines()))
    return {name.strip(): value.strip() for name, found, value in pairs if found}


def kib_fields(path: Path) -> dict[str, int]:
    return {name: int(kib) * 1024 for name, kib in re.findall(r"(\S+):\s+(\d+) kB", read(path))}


def cpu_ids(text: str) -> list[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return [cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)]


def topology(system: Path) -> dict[str, Any]:
    cpus = system / "sys/devices/system/cpu"
    online = read(cpus / "online") or f"0-{(os.cpu_count() or 1) - 1}"
    cores = {tuple(cpu_ids(read(cpus / f"cpu{cpu}/topology/thread_siblings_list")) or [cpu]) for cpu in cpu_ids(online)}
    nodes = []
    for folder in (system / "sys/devices/system/node").glob("node[0-9]*"):
        memory = kib_fields(folder / "meminfo")
        # What vLLM counts as available.
        available = sum(memory.get(name, 0) for name in ("MemFree", "Active(file)", "Inactive(file)", "SReclaimable"))
        node = {"id": int(folder.name[4:]), "cpus": read(folder / "cpulist")}
        nodes.append({**node, "total_bytes": memory.get("MemTotal", 0), "available_bytes": available})
    # The kernel's own offline list also has the empty slots for hot-plugged CPUs.
    offline = sorted(set(cpu_ids(read(cpus / "present"))) - set(cpu_ids(online)))
    return {
        "online": online,
        "offline": ",".join(map(str, offline)),
        "cores": [list(core) for core in sorted(cores)],
        "nodes": sorted(nodes, key=lambda node: node["id"]),
    }


def cgroup_limits(system: Path) -> dict[str, Any]:
    """The tightest limits on this process's cgroup and its ancestors, in either version of cgroups."""
    limits, available, quotas = [], [], []
    for controllers, own in re.findall(r"^\d+:([^:]*):/(.*)$", read(system / "proc/self/cgroup"), re.MULTILINE):
        for relative in (Path(own), *Path(own).parents):
            folder = system / "sys/fs/cgroup" / controllers / relative
            limit = read(folder / "memory.max") or read(folder / "memory.limit_in_bytes")
            # Version 1 writes "no limit" as a huge number.
            if limit.isdigit() and int(limit) < 2**60:
                used = fields(read(folder / "memory.stat"), " ")
                held = ("anon", "shmem") if "anon" in used else ("total_rss", "total_shmem")
                limits.append(int(limit))
                available.append(int(limit) - sum(int(used.get(name, 0)) for name in held))
            quota = read(folder / "cpu.max").split() or [read(folder / f"cpu.cfs_{n}_us") for n in ("quota", "period")]
            if all(part.isdigit() for part in quota):
                quotas.append(int(quota[0]) / int(quota[1]))
    return {
        "cgroup_memory_bytes": min(limits, default=None),
        "cgroup_available_bytes": min(available, default=None),
        "cgroup_cpu_quota": min(quotas, default=None),
    }


def machine_facts(system: Path, lscpu: str) -> dict[str, Any]:
    """All that comes from files under `system`, which is / on a real host."""
    cpuinfo, status = (fields(read(system / "proc" / name)) for name in ("cpuinfo", "self/status"))
    memory = kib_fields(system / "proc/meminfo")
    release = fields(read(system / "etc/os-release") or read(system / "usr/lib/os-release"), "=")
    names = fields(lscpu)
    return {
        "topology": topology(system),
        "cpu_name": names.get("Model name") or cpuinfo.get("model name") or names.get("Vendor ID"),
        "cpu_flags": (cpuinfo.get("flags") or cpuinfo.get("Features") or names.get("Flags", "")).split(),
        "affinity": status.get("Cpus_allowed_list"),
        "allowed_memory_nodes": status.get("Mems_allowed_list"),
        "memory_bytes": memory.get("MemTotal", 0),
        "memory_available_bytes": memory.get("MemAvailable", memory.get("MemFree", 0)),
        **cgroup_limits(system),
        "os_release": {name: unquoted(value) for name, value in release.items() if not name.startswith("#")},
        "systemd": read(system / "proc/1/comm") == "systemd" or (system / "run/systemd/system").is_dir(),
    }


def unquoted(value: str) -> str:
    try:
        return " ".join(shlex.split(value))
    except ValueError:
        return value


def output_of(*argv: str) -> str:
    """What a command prints; nothing if it is absent or fails."""
    try:
        env = {**os.environ, "LC_ALL": "C"}
        return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""


def find_pythons() -> dict[str, str]:
    """Each is run, because a version manager's shim is on PATH whether or not it works."""
    found = {}
    for version in ("3.10", "3.11", "3.12", "3.13", "3.14"):
        if path := output_of(f"python{version}", "-I", "-c", "import sys; print(sys.executable)").strip():
            found[version] = path
    return found


def glibc_version() -> str | None:
    with contextlib.suppress(OSError, ValueError):
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    return None


def exists(path: str | Path) -> bool:
    """Unlike Path.exists, this takes a folder that we may not enter for absent."""
    return os.access(path, os.F_OK)


def is_busy(port: int) -> bool:
    with socket.socket() as probe:
        # As vLLM does, so that a closed connection's wait state does not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


class ModelError(Exception):
    """Its arguments are the kind (gated, missing or unreachable) and the detail."""


def weight_files(names: list[str]) -> list[str]:
    top = [name for name in names if "/" not in name]
    weights = [name for name in top if name.endswith(".safetensors")]
    weights = weights or [name for name in top if re.fullmatch(r"(pytorch_)?model.*\.bin", name)]
    # Repositories hold the same weights again as consolidated.safetensors or model.fp16.safetensors.
    usual = [name for name in weights if re.fullmatch(r"(pytorch_)?model([-.]\d+.*)?\.(safetensors|bin)", name)]
    return usual or [name for name in weights if not name.startswith("consolidated")] or weights


def describe_model(config: bytes, sizes: dict[str, int], revision: str, present: bool) -> dict[str, Any]:
    weights = weight_files(sorted(sizes))
    if not weights:
        raise ModelError("missing", "it has no safetensors or .bin weights")
    try:
        parsed = json.loads(config)
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise ModelError("missing", "its config.json is not a JSON object")
    index = "model.safetensors.index.json" if weights[0].endswith(".safetensors") else "pytorch_model.bin.index.json"
    files = sorted({*weights, *(name for name in sizes if name == index or SUPPORT_FILE.fullmatch(name))})
    return {
        "config": parsed,
        "revision": revision,
        "weights_bytes": sum(sizes[name] for name in weights),
        "download_bytes": 0 if present else sum(sizes[name] for name in files),
        "files": files,
        "present": present,
        "error": None,
    }


def folder_model(folder: Path, revision: str | None) -> dict[str, Any]:
    try:
        config = (folder / "config.json").read_bytes()
        paths = [*folder.iterdir(), *folder.glob("additional_chat_templates/*")]
        sizes = {str(path.relative_to(folder)): path.stat().st_size for path in paths if path.is_file()}
        model = describe_model(config, sizes, revision or "", present=True)
        return {**model, "revision": revision or fingerprint(folder, {name: sizes[name] for name in model["files"]})}
    except OSError as error:
        raise ModelError("missing", f"{error.filename}: {error.strerror}") from None


def fingerprint(folder: Path, sizes: dict[str, int]) -> str:
    """Tells checkpoints apart without reading tens of gigabytes."""
    digest = hashlib.sha256(json.dumps(sizes, sort_keys=True).encode())
    for name in sorted(sizes):
        with (folder / name).open("rb") as file:
            digest.update(file.read(MIB))
            file.seek(max(sizes[name] - MIB, 0))
            digest.update(file.read(MIB))
    return f"local-{digest.hexdigest()[:16]}"


class KeepRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow a redirect to any host with the token still attached."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class Hub:
    def __init__(self, token: str | None) -> None:
        self.endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self.token = (token or "").strip()

    def get(self, url: str) -> tuple[bytes, str | None]:
        """The body, and the next page's URL."""
        try:
            bundle = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
            https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=bundle or None))
            return self._follow(urllib.request.build_opener(KeepRedirects, https), url)
        except (OSError, http.client.HTTPException) as error:
            raise ModelError("unreachable", f"{urlsplit(url).hostname}: {getattr(error, 'reason', error)}") from None

    def _follow(self, opener: urllib.request.OpenerDirector, url: str) -> tuple[bytes, str | None]:
        for _ in range(6):
            if urlsplit(url).scheme not in ("http", "https"):
                raise ModelError("unreachable", "the hub's address does not start with https://")
            trusted = self.token and urlsplit(url)[:2] == urlsplit(self.endpoint)[:2]
            request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self.token}"} if trusted else {})
            try:
                with opener.open(request, timeout=HUB_TIMEOUT_SECONDS) as response:
                    following = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
                    return response.read(64 * MIB), urljoin(url, following[1]) if following else None
            except urllib.error.HTTPError as error:
                error.close()
                if error.code not in (301, 302, 303, 307, 308):
                    raise self._refusal(error) from None
                url = urljoin(url, error.headers.get("Location", ""))
        raise ModelError("unreachable", "the hub redirects without end")

    def _refusal(self, error: urllib.error.HTTPError) -> ModelError:
        code = error.headers.get("X-Error-Code", "")
        detail = f"HTTP {error.code} {code}".strip() + ("" if self.token else ", without a token")
        # Without a token the hub answers 401 for a repository that does not exist, too.
        unknown = error.code == 401 and not self.token and code != "GatedRepo" and "/api/models/" in error.url
        if error.code == 404 or code.endswith("NotFound") or unknown:
            return ModelError("missing", detail)
        return ModelError("gated" if error.code in (401, 403) else "unreachable", detail)

    def model(self, model_id: str, revision: str) -> dict[str, Any]:
        api = f"{self.endpoint}/api/models/{quote(model_id)}"
        sizes: dict[str, int] = {}
        try:
            sha = json.loads(self.get(f"{api}/revision/{quote(revision, safe='')}")[0])["sha"]
            page: str | None = f"{api}/tree/{quote(sha)}?recursive=true"
            seen = set()
            while page and page not in seen:
                seen.add(page)
                body, page = self.get(page)
                sizes.update({item["path"]: int(item["size"]) for item in json.loads(body) if item["type"] == "file"})
            config = self.get(f"{self.endpoint}/{quote(model_id)}/resolve/{quote(sha)}/config.json")[0]
        except (ValueError, LookupError, TypeError):
            # The exception's own text could quote the token.
            raise ModelError("unreachable", "the answer is not a model hub's, or the token is malformed") from None
        return describe_model(config, sizes, sha, present=False)


def downloaded_revision(model: dict[str, Any]) -> str | None:
    """The commit in the model's folder, if the download finished and is of this model."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        marker = json.loads(read(Path(model["path"]) / COMPLETE_MARKER))
        pinned = re.fullmatch(r"[0-9a-f]{40}", model.get("revision") or "")
        if marker["id"] == model["id"] and (not pinned or pinned[0] == marker["revision"]):
            return str(marker["revision"])
    return None


def model_facts(model: dict[str, Any], hub: Hub) -> dict[str, Any]:
    try:
        if model["id"].startswith("/"):
            return folder_model(Path(model["id"]), None)
        if revision := downloaded_revision(model):
            return folder_model(Path(model["path"]), revision)
        return hub.model(model["id"], str(model.get("revision") or "main"))
    except ModelError as error:
        unknown = dict.fromkeys(("config", "revision", "weights_bytes", "download_bytes"))
        return {**unknown, "files": [], "present": False, "error": {"kind": error.args[0], "detail": error.args[1]}}


def gather(params: dict[str, Any]) -> dict[str, Any]:
    lscpu, root = output_of("lscpu"), Path(params["root"]).absolute()
    disk = next(folder for folder in (root, *root.parents) if exists(folder))
    facts = {
        **machine_facts(Path("/"), lscpu),
        "architecture": os.uname().machine,
        "kernel": os.uname().release,
        "glibc": glibc_version(),
        "uid": os.geteuid(),
        "pythons": find_pythons(),
        "has_lscpu": bool(lscpu),
        "has_compiler": shutil.which("g++") is not None,
        "disk_path": str(disk),
        "disk_free_bytes": shutil.disk_usage(disk).free,
        "shm_free_bytes": shutil.disk_usage("/dev/shm").free if exists("/dev/shm") else None,
        "busy_ports": [port for port in params["ports"] if is_busy(port)],
        "paths": {path: exists(path) for path in params["paths"]},
    }
    os.environ.update({name: str(value) for name, value in params["download_env"].items()})
    hub = Hub(params["hf_token"])
    # In parallel, so that a hub out of reach costs one time-out and not one for each model.
    with ThreadPoolExecutor(8) as pool:
        models = pool.map(lambda model: (model["name"], model_facts(model, hub)), params["models"])
        return {**facts, "models": dict(models)}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "root": {"type": "path", "required": True},
            "ports": {"type": "list", "elements": "int", "default": []},
            "paths": {"type": "list", "elements": "str", "default": []},
            "models": {"type": "list", "elements": "dict", "default": []},
            "hf_token": {"type": "str", "no_log": True},
            "download_env": {"type": "dict", "default": {}},
            "secrets": {"type": "list", "elements": "str", "default": [], "no_log": True},
        },
        supports_check_mode=True,
    )
    module.exit_json(changed=False, facts=gather(module.params))


if __name__ == "__main__":
    main()
