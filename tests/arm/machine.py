"""An emulated aarch64 host. It has no route out, and forgets everything when it stops."""

import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vllm_fleet.cli.this_machine import free_port

from tests.arm.cache import cached_folder, make_disk
from tests.arm.tree import debian_tree
from tests.arm.venv import MOUNT_POINT, venv_disk
from tests.hosts.tree import USER, run

# Has bf16 and i8mm, as Neoverse-V2 does. SVE and real pointer authentication are very slow to emulate.
WITH_BF16 = "max,pauth-impdef=on,sve=off"
NEOVERSE_N1 = "neoverse-n1"

_BOOT_SECONDS = 900
_SSH_OPTIONS = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR -o IdentitiesOnly=yes"
_FILES = {
    "etc/hostname": "emulated-arm\n",
    "etc/hosts": "127.0.0.1 localhost emulated-arm\n",
    "etc/fstab": f"/dev/vda {MOUNT_POINT} ext4 ro,x-systemd.device-timeout={_BOOT_SECONDS} 0 0\n",
    "etc/systemd/network/wired.network": "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n",
    f"etc/sudoers.d/{USER}": f"{USER} ALL=(ALL) NOPASSWD: ALL\n",
}
_LINKS = {
    "multi-user.target.wants/systemd-networkd.service": "/usr/lib/systemd/system/systemd-networkd.service",
    **{f"{timer}.timer": "/dev/null" for timer in ("apt-daily", "apt-daily-upgrade", "dpkg-db-backup", "fstrim")},
}


@dataclass
class Machine:
    port: int
    key: Path

    @property
    def connection(self):
        return {
            "ansible_host": "127.0.0.1",
            "ansible_port": self.port,
            "ansible_user": USER,
            "ansible_ssh_private_key_file": str(self.key),
            "ansible_ssh_common_args": _SSH_OPTIONS,
            "ansible_timeout": 120,
        }

    def ssh(self, command):
        login = ["-i", self.key, "-p", self.port, f"{USER}@127.0.0.1"]
        return run("ssh", *_SSH_OPTIONS.split(), "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", *login, command)

    def upload(self, folder, destination):
        self.ssh(f"sudo install -d -o {USER} {destination}")
        login = ["-i", self.key, "-P", self.port]
        run("scp", *_SSH_OPTIONS.split(), *login, "-r", *folder.iterdir(), f"{USER}@127.0.0.1:{destination}")
        self.ssh(f"chmod -R a+rX {destination}")


@contextmanager
def booted(cpu, console_log):
    tree = debian_tree()
    system = cached_folder("arm64-system", (tree.name, _FILES, _LINKS), lambda folder: _make_system(tree, folder))
    machine = Machine(free_port(), system / "key")
    argv = [
        *("nice", "qemu-system-aarch64", "-M", "virt", "-cpu", cpu, "-smp", "1", "-m", "8G"),
        *("-nodefaults", "-display", "none", "-serial", f"file:{console_log}", "-snapshot", "-no-reboot"),
        *("-kernel", next(tree.glob("boot/vmlinuz-*")), "-append", "root=/dev/nvme0n1 rw console=ttyAMA0 panic=-1"),
        # Only one NVMe disk: the kernel numbers several in the order in which they answer.
        *("-device", "nvme,serial=disks"),
        *("-drive", f"id=system,if=none,format=raw,file={system}/disk.img", "-device", "nvme-ns,drive=system"),
        *("-drive", f"id=venv,if=none,format=raw,file={venv_disk()}", "-device", "virtio-blk-pci,drive=venv"),
        *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{machine.port}-:22"),
        *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"),
    ]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as qemu:
        try:
            _wait_for_ssh(machine, qemu, console_log)
            yield machine
        finally:
            qemu.kill()


def _make_system(tree, folder):
    root = folder / "root"
    run("cp", "--archive", tree, root)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    run("useradd", "--prefix", root, "--create-home", "--shell=/bin/bash", "--password=*", USER)
    (root / f"home/{USER}/.ssh").mkdir()
    shutil.copy(folder / "key.pub", root / f"home/{USER}/.ssh/authorized_keys")
    for name, text in _FILES.items():
        (root / name).write_text(text)
    for name, target in _LINKS.items():
        (root / "etc/systemd/system" / name).symlink_to(target)
    make_disk(root, folder / "disk.img", gib=30)
    shutil.rmtree(root)


def _wait_for_ssh(machine, qemu, console_log):
    deadline = time.monotonic() + _BOOT_SECONDS
    while True:
        time.sleep(5)
        if qemu.poll() is not None:
            raise RuntimeError(f"QEMU exited {qemu.returncode}: see {console_log}")
        try:
            machine.ssh(f"mountpoint {MOUNT_POINT}")
            return
        except RuntimeError as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"The emulated host did not come up: see {console_log}") from error
