"""Reads what is already on a host, of ours and of what we need."""

from __future__ import annotations

import pwd
import re
import subprocess
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: fleet_installed
short_description: Read which packages, account, units and files are already there
description: Changes nothing. Unlike the apt module, it works in check mode on a host without python3-apt.
author: vllm-fleet
options:
  root: {description: Our folder on the host., type: path, required: true}
  user: {description: The service account., type: str, required: true}
  manager: {description: The package manager., type: str, choices: [apt, dnf]}
  packages: {description: Packages to look for., type: list, elements: str, default: []}
"""

ACCOUNT_COMMENT = "vllm-fleet service account"
WANTED = ("config", "config/serving", "data", "data/*", "builds/*/build.json", "files/*/*")
UNITS = Path("/etc/systemd/system")


def output_of(*argv: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, capture_output=True, text=True, check=False)


def missing_packages(manager: str, packages: list[str]) -> list[str]:
    if not packages:
        return []
    if manager == "dnf":
        return [name for name in packages if output_of("rpm", "-q", "--whatprovides", name).returncode]
    listing = output_of("dpkg-query", "-W", "-f", "${db:Status-Status} ${Package} ${Provides}\n").stdout
    present = {
        word.rstrip(",") for line in listing.splitlines() if line.startswith("installed ") for word in line.split()
    }
    return [name for name in packages if name not in present]


def account(user: str) -> str:
    try:
        return "ours" if pwd.getpwnam(user).pw_gecos == ACCOUNT_COMMENT else "theirs"
    except KeyError:
        return "absent"


def serving_ports() -> list[int]:
    units = (path.read_text() for path in UNITS.glob("vllm-fleet-serving-*.service"))
    return sorted(int(port) for unit in units for port in re.findall(r" --port (\d+)", unit)[:1])


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "root": {"type": "path", "required": True},
            "user": {"type": "str", "required": True},
            "manager": {"type": "str", "choices": ["apt", "dnf"]},
            "packages": {"type": "list", "elements": "str", "default": []},
        },
        supports_check_mode=True,
    )
    root = Path(module.params["root"])
    names = {path.name for path in root.glob("*")} - {"lost+found"}
    module.exit_json(
        changed=False,
        missing_packages=missing_packages(module.params["manager"], module.params["packages"]),
        account=account(module.params["user"]),
        our_root=".vllm-fleet" in names,
        foreign_root=bool(names) and ".vllm-fleet" not in names,
        present=[str(path) for pattern in WANTED for path in root.glob(pattern)],
        units=sorted(path.name for path in UNITS.glob("vllm-fleet-*.service")),
        serving_ports=serving_ports(),
    )


if __name__ == "__main__":
    main()
