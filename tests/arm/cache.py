"""What is slow to make stays outside the checkout, under a name that changes with its recipe."""

import hashlib
import shutil
import subprocess

from tests.hosts.tree import CACHE


def cached_folder(name, recipe, make):
    """Call make(folder) unless that finished before for this recipe."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    finished = folder.with_suffix(".finished")
    if not (finished.exists() and folder.exists()):
        print(f"Making {folder}", flush=True)
        finished.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        finished.touch()
    return folder


def make_disk(tree, image, gib):
    subprocess.run(["mkfs.ext4", "-q", "-d", tree, image, f"{gib}G"], check=True)
