"""Podman inside a test host, with an image that is made here because none can be pulled."""

from tests.hosts.tree import bare_tree, run

# A host is itself a container: it has no cgroups to give away, and overlays do not stack on its root.
_CONFIG = """
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
"""
_STORAGE = "/var/lib/containers"
_ARCHIVE = "/var/tmp/image.tar"


def install_podman(host):
    host.run("sh", "-ec", "apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qqy podman crun")
    host.path("/etc/containers/containers.conf").write_text(_CONFIG)
    host.run("sh", "-ec", f"mkdir -p {_STORAGE}; mount -t tmpfs -o size=12G tmpfs {_STORAGE}")


def import_image(host, name, folders, path, tree=None):
    """Debian, with these folders of the host at the same places and `path` first on PATH."""
    archive = host.path(_ARCHIVE)
    left_out = ["--exclude=./var/cache/apt", "--exclude=./var/lib/apt", "--exclude=./usr/share/doc"]
    added = [f".{folder}" for folder in folders]
    run("tar", "-cf", archive, *left_out, "-C", tree or bare_tree(), ".", "-C", f"{host.path('/')}/", *added)
    host.run("podman", "import", f"--change=ENV PATH={path}:/usr/sbin:/usr/bin:/sbin:/bin", _ARCHIVE, name)
    archive.unlink()
