"""Run Molecule scenarios, each in a temporary lab of its own."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.hosts.lab import Lab
from tests.hosts.tree import why_unavailable
from tests.molecule.scenario import CHECKOUT, SCENARIOS, controller_environment

# The longest first, so that neither core is idle at the end.
USUAL = ["real", "serving", "faults"]
OTHERS = ["balanced", "delivery", "team", "rehearsal", "default"]
AT_ONCE = 2  # `real` takes as long as the other two together, and a third would slow it.


@dataclass
class Outcome:
    passed: bool
    seconds: float
    failed_tests: list[str]


def play(name, options):
    """Beside other scenarios, its output waits until it ends."""
    started = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix=f"fleet-{name}-"))
    try:
        with tempfile.TemporaryFile("w+") as output:
            passed = run_molecule(name, folder, options, output if len(options.scenarios) > 1 else None)
            output.seek(0)
            print(output.read(), flush=True)
        failures = failed_tests(folder / "tests.xml")
    finally:
        if options.keep:
            print(f"Kept {folder}. Remove its hosts with: python -m tests.hosts down {folder}")
        else:
            Lab(folder).down()  # Molecule does not, when it is interrupted.
            shutil.rmtree(folder)
    return Outcome(passed, time.monotonic() - started, failures)


def run_molecule(name, folder, options, output):
    (folder / "inventory").mkdir()
    environment = controller_environment() | {
        "FLEET_TEST_LAB": str(folder),
        "MOLECULE_EPHEMERAL_DIRECTORY": str(folder / "molecule"),
        "MOLECULE_GLOB": str(SCENARIOS / "*/molecule.yml"),
        # Keeps --limit from create and destroy, which run before and after there are hosts.
        "MOLECULE_ANSIBLE_ARGS_STRICT_MODE": "1",
        "PYTEST_ADDOPTS": shlex.join([f"--junitxml={folder}/tests.xml", "-m", "" if options.all else "not slow"]),
    }
    argv = ["molecule", "--base-config", SCENARIOS / "base.yml", "test", "--scenario-name", name]
    argv += ["--no-command-borders", f"--destroy={'never' if options.keep else 'always'}"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    return subprocess.run(argv, cwd=CHECKOUT, env=environment, **streams).returncode == 0


def failed_tests(junit_file):
    """Each test that failed, with the start of its message."""
    if not junit_file.exists():
        return []
    lines = []
    for case in ElementTree.parse(junit_file).iter("testcase"):
        for failure in [*case.iter("failure"), *case.iter("error")]:
            lines.append(f"{case.get('name')}: {' '.join(failure.get('message').split())[:400]}")
    return lines


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.molecule", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(USUAL + OTHERS)}; the first three by default")
    parser.add_argument("--all", action="store_true", help="run the slow tests too, and by default every scenario")
    parser.add_argument("--keep", action="store_true", help="leave the hosts running and the results in place")
    options = parser.parse_args()
    if not options.scenarios:
        options.scenarios = USUAL + OTHERS if options.all else USUAL
    if reason := why_unavailable():
        if os.environ.get("CI") == "true":
            sys.exit(f"The Molecule scenarios may not be skipped in CI, but {reason}.")
        print(f"SKIPPED the Molecule scenarios: {reason}.")
        return 0
    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = list(pool.map(lambda name: play(name, options), options.scenarios))
    # The causes come last, because CI may keep only the end of its log.
    for name, outcome in zip(options.scenarios, outcomes, strict=True):
        print(f"Scenario {name} {'passed' if outcome.passed else 'FAILED'} in {outcome.seconds:.0f} s")
        for line in outcome.failed_tests[:3]:
            print(f"    {line}")
    return 0 if all(outcome.passed for outcome in outcomes) else 1


sys.exit(main())
