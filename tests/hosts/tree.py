"""The file trees that hosts boot from. They are built once and kept outside the checkout."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("FLEET_TEST_CACHE", Path.home() / ".cache/vllm-fleet-tests"))
USER = "tester"
PYTHON_PREFIX = "/opt/python3.12"
PYTHON = f"{PYTHON_PREFIX}/bin/python3.12"

_BASE = "systemd systemd-sysv dbus openssh-server python3 sudo procps ca-certificates"
# What provisioning installs. A bare host has only the downloaded files; the others skip the slow unpacking too.
_STOCK = "acl g++ libnuma1 libtcmalloc-minimal4t64 numactl python3-apt python3-dev python3-venv util-linux"


def run(*argv, **options):
    done = subprocess.run([str(arg) for arg in argv], capture_output=True, errors="replace", check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _cached(name, recipe, build):
    folder = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    with locked(name):
        if not folder.exists():
            partial = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            build(partial)
            partial.rename(folder)
    return folder


def _apt_install(tree, *options):
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
    run("chroot", tree, "apt-get", "install", "-y", *options, *_STOCK.split(), env=environment)


def _build_bare(tree):
    run(
        "mmdebstrap",
        "--variant=minbase",
        f"--include={_BASE}",
        "--skip=cleanup/apt/lists",
        '--aptopt=Acquire::Check-Valid-Until "false"',
        '--aptopt=Acquire::Check-Date "false"',
        '--aptopt=Acquire::Languages "none"',
        '--aptopt=APT::Install-Recommends "false"',
        "--dpkgopt=force-unsafe-io",
        "trixie",
        tree,
        "deb http://deb.debian.org/debian trixie main",
    )
    _apt_install(tree, "--download-only")
    run("chroot", tree, "useradd", "--create-home", "--shell=/bin/bash", "--password=*", USER)
    (tree / "etc/sudoers.d" / USER).write_text(f"{USER} ALL=(ALL) NOPASSWD: ALL\n")
    # Their work would show up in a run's evidence as a noisy neighbour.
    for timer in ("apt-daily", "apt-daily-upgrade", "dpkg-db-backup", "fstrim"):
        (tree / f"etc/systemd/system/{timer}.timer").symlink_to("/dev/null")


def bare_tree():
    return _cached("bare", _BASE + _STOCK, _build_bare)


def stocked_tree():
    def build(tree):
        run("cp", "--archive", bare_tree(), tree)
        _apt_install(tree)

    return _cached("stocked", _BASE + _STOCK, build)


def python_tree():
    """Debian 13 has Python 3.13, so hosts get conda-forge's 3.12."""

    def build(folder):
        options = ["--yes", "--override-channels", "--channel=conda-forge", "--relocate-prefix", PYTHON_PREFIX]
        run("micromamba", "create", *options, "--prefix", folder, "python=3.12")
        # Hosts mount it read-only, so bytecode that is missing now would be compiled at every start.
        run(folder / "bin/python3.12", "-m", "compileall", "-q", "-x", "site-packages", folder / "lib/python3.12")

    return _cached("python", PYTHON, build)


def oldest_host_python():
    """Python 3.9, as on RHEL 9, to run on this machine."""

    def build(folder):
        options = ["--yes", "--override-channels", "--channel=conda-forge"]
        run("micromamba", "create", *options, "--prefix", folder, "python=3.9")

    return _cached("oldest-python", "3.9", build) / "bin/python3.9"


def promtool():
    """Prometheus's checker. Debian 12 has it only in the server's package, which is unpacked so that nothing starts."""

    def build(folder):
        folder.mkdir()
        package = "promtool" if run("apt-cache", "search", "--names-only", "^promtool$") else "prometheus"
        run("apt-get", "download", package, cwd=folder)
        run("dpkg", "--extract", *folder.glob("*.deb"), folder)

    return _cached("promtool", "Debian's", build) / "usr/bin/promtool"


def why_unavailable():
    """Why this machine cannot boot hosts, or None."""
    if os.geteuid() != 0:
        return "booting systemd hosts needs root"
    tools = ("systemd-nspawn", "mmdebstrap", "ip", "ssh", "micromamba")
    missing = [tool for tool in tools if not shutil.which(tool)]
    return f"booting systemd hosts needs {', '.join(missing)} (see docs/internals/testing.md)" if missing else None
