"""What uv is to resolve beside a vLLM wheel: on the host, or on the controller for a closed network."""

import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from vllm_fleet.contract.checkpoints import QUANTIZER
from vllm_fleet.contract.plan import BuildPlan
from vllm_fleet.host.builds.package_indexes import at_github_mirror, cutoff_for, torch_index
from vllm_fleet.host.builds.subprocesses import BuildError

TORCH_PACKAGES = ("torch", "torchaudio", "torchcodec", "torchvision")
# PyPI has these only for CUDA, and serving text needs neither.
NOT_ON_PYPI = ("torchaudio", "torchcodec")
EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")
TRUE_MARKER = 'python_version >= "3"'


def project_of(build: BuildPlan) -> str:
    """The name of its wheel's project on the package index."""
    return QUANTIZER if build["source"] == QUANTIZER else "vllm"


def resolve(build: BuildPlan, metadata: str, uv: Callable[[list[str], Path], object]) -> list[str]:
    """Calls `uv` with options and a file of requirements, and returns warnings. It must raise BuildError to fail."""
    with tempfile.TemporaryDirectory() as name:  # Private, because a mirror's URL may hold a password.
        folder = Path(name)
        needed = _needed(build, metadata)
        options = _options(build, needed, folder)
        project = _write_project(build, needed, folder)
        if build["source"] == "custom":  # Its version does not say when it was built.
            uv(options, project)
            return []
        why = "the package index does not say when it was released"
        # The community's post-releases repack a release of vLLM's.
        release = build["version"].partition(".post")[0] if build["source"] == "community" else build["version"]
        if cutoff := cutoff_for(release, project_of(build)):
            try:
                uv([*options, *_no_later_than(cutoff, build)], project)
                return []
            except BuildError as error:
                if "No solution found" not in str(error):
                    raise
                why = f"the packages from before {cutoff[:10]} do not satisfy it"
        uv(options, project)
        if build["source"] == QUANTIZER:  # What decides its output is pinned.
            return []
        return [
            f"vLLM {build['version']} got today's packages and not those of its time, because {why}. "
            "Pin them with fleet_packages if it fails, or to get the same again."
        ]


def write_list(path: Path, lines: list[str]) -> Path:
    path.write_text("\n".join(lines) + "\n")
    return path


def _needed(build: BuildPlan, metadata: str) -> list[str]:
    """The wheel's requirements, those of its chosen extras, and pandas, which reads users' prompts."""
    offered = [_normal(name) for name in re.findall(r"^Provides-Extra: (\S+)", metadata, re.MULTILINE)]
    if unknown := [extra for extra in build["extras"] if extra not in offered]:
        raise BuildError(
            f"vLLM {build['version']} has no extra {unknown[0]}, only {', '.join(offered) or 'none'}. "
            "Correct fleet_vllm_extras, or the build's extras."
        )
    lines = re.findall(r"^Requires-Dist: (.+?)\r?$", metadata, re.MULTILINE)
    chosen = [line for line in lines if set(map(_normal, EXTRA.findall(line))) <= set(build["extras"])]
    needed = [at_github_mirror(EXTRA.sub(TRUE_MARKER, line)) for line in chosen]
    if any(line.startswith("pandas") for line in lines):
        needed.append("pandas")
    if build["torch_source"] == "pypi":
        return [line if "://" in line else line.replace("+cpu", "") for line in needed]
    return needed


def _options(build: BuildPlan, needed: list[str], folder: Path) -> list[str]:
    lists = {"constraints": [f"{name}=={version}" for name, version in build["pins"].items()]}
    if build["torch_source"] == "pypi":
        lists["excludes"] = list(NOT_ON_PYPI)
        # PyPI's torch pins a Triton of its own, for CUDA.
        lists["overrides"] = [line for line in needed if re.match(r"triton\s*[@=<>]", line)]
    return [f"--{kind}={write_list(folder / f'{kind}.txt', lines)}" for kind, lines in lists.items() if lines]


def _write_project(build: BuildPlan, needed: list[str], folder: Path) -> Path:
    """Only a project can take some packages, and no others, from a second index."""
    lines = ["[project]", 'name = "vllm-requirements"', 'version = "0"', f"dependencies = {json.dumps(needed)}"]
    if build["torch_source"] == "cpu":
        lines += ["[[tool.uv.index]]", 'name = "pytorch"', f"url = {json.dumps(torch_index())}", "explicit = true"]
        lines += ["[tool.uv.sources]", *(f'{name} = {{index = "pytorch"}}' for name in TORCH_PACKAGES)]
    return write_list(folder / "pyproject.toml", lines)


def _no_later_than(cutoff: str, build: BuildPlan) -> list[str]:
    """uv refuses a file that has no date, and PyTorch's index need not give one."""
    free = [*build["pins"], *(TORCH_PACKAGES if build["torch_source"] == "cpu" else ())]
    return [f"--exclude-newer={cutoff}", *(f"--exclude-newer-package={name}=false" for name in dict.fromkeys(free))]


def _normal(extra: str) -> str:
    return re.sub("[_.]+", "-", extra.lower())
