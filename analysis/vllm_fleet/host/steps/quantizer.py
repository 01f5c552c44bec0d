"""Installs llm-compressor in a venv of its own, because its requirements are not vLLM's."""

import os
from pathlib import Path

from vllm_fleet.common.files import write_json
from vllm_fleet.common.hostpaths import BUILD_PROOF
from vllm_fleet.host.builds.installer import Installer, packages_in
from vllm_fleet.host.builds.stored import current_proof
from vllm_fleet.host.builds.subprocesses import working_on
from vllm_fleet.host.provision.step_context import Setup

IS_LONG = True
BLOCKS_LAUNCH = False


def check(setup: Setup) -> list[str]:
    quantizer = setup.quantizer
    if not quantizer or current_proof(quantizer):
        return []
    return [quantizer["wheelhouse"] or "the venv of llm-compressor"]


def apply(setup: Setup) -> None:
    if not (setup.quantizer and check(setup)):
        return
    quantizer = setup.quantizer
    folder = Path(quantizer["folder"])
    doing = setup.doing("installing llm-compressor", folder, setup.paths.tools)
    with setup.may_fail("The quantizer"), working_on(quantizer), doing:
        installer = Installer(quantizer, setup.paths, setup.secrets["download_env"])
        installer.make_venv()
        installer.install(kept_sha256=None)
        os.sync()  # The proof must not outlive, through a power cut, the files that it vouches for.
        write_json(folder / BUILD_PROOF, {"packages": packages_in(installer.venv)})
