"""Plans the checkpoints that a host makes from models with `quantize`, and the quantizer that makes them."""

from collections.abc import Callable

from vllm_fleet.common.hashing import digest
from vllm_fleet.common.hostpaths import HostPaths
from vllm_fleet.contract.checkpoints import (
    QUANTIZER,
    QUANTIZER_VERSION,
    W8A8_CONFIG,
    CheckpointOrder,
    PlannedCheckpoint,
)
from vllm_fleet.contract.facts import FoundModel, HostFacts, Installed
from vllm_fleet.contract.plan import BuildPlan
from vllm_fleet.hub.model_files import SAFETENSORS_INDEX
from vllm_fleet.plan.distro import interpreter_for
from vllm_fleet.plan.models import model_folder, shape_of
from vllm_fleet.plan.our_texts import our_texts
from vllm_fleet.plan.request_logs import stored_log
from vllm_fleet.plan.transfers import Staging
from vllm_fleet.sizing import quantizing
from vllm_fleet.sizing.host import GIB, host_from_facts
from vllm_fleet.study.schema import Study
from vllm_fleet.study.servers import expand_servers

_WHEEL = f"{QUANTIZER}=={QUANTIZER_VERSION}"
_WHEEL_SHA256 = "fedc804a45bf3e353b84b8181147474c324ffba3356c9ecebceae29dfc3c5f00"
# These decide a checkpoint's bytes. Its other requirements are those of the day of its release.
_PINS = {"torch": "2.13.0", "transformers": "5.17.0", "compressed-tensors": "0.19.0", "safetensors": "0.8.0"}
_WRITER = 1  # Raise it when quantizer/write_checkpoint.py would write other bytes for one calibration.


def with_checkpoints(
    study: Study, facts: HostFacts, installed: Installed, paths: HostPaths, is_calibrated: Callable[[str], bool]
) -> HostFacts:
    """Returns the facts with each model that has `quantize` as servers will find it.

    `is_calibrated` says of a checkpoint's folder whether some host has done its calibration.
    """
    models = dict(facts["models"])
    for name, found in facts["models"].items():
        if found["error"] is None and study.models[name].quantize:
            path = _folder(name, study, found, paths)
            models[name] = _as_quantized(found, path, facts, installed, calibrates=not is_calibrated(path))
    return {**facts, "models": models}


def checkpoint_order(name: str, study: Study, found: FoundModel, staging: Staging) -> CheckpointOrder | None:
    """Returns None unless the model has a checkpoint that the host is still to make."""
    scheme = study.models[name].quantize
    checkpoint = found.get("checkpoint")
    if not scheme or not checkpoint or checkpoint["made"]:
        return None
    text_files = []
    workloads = {key for each in expand_servers(study) if each.model == name for key in each.workloads}
    for key in sorted(workloads):
        if study.workloads[key].dataset == "prompts" and (own_texts := stored_log(study, key).own_texts):
            text_files.append(staging.stage_private(own_texts))
    return {
        "name": name,
        "scheme": scheme,
        "path": checkpoint["path"],
        "source": model_folder(name, study, staging.paths),
        "weight_files": [file for file in found["files"] if file not in (*found["tokenizer_files"], SAFETENSORS_INDEX)],
        "other_files": found["tokenizer_files"],
        "text_files": text_files,
        "passages": our_texts("calibration_texts.yml")["passages"],
        "seconds": checkpoint["seconds"],
    }


def plan_quantizer(study: Study, facts: HostFacts, paths: HostPaths) -> BuildPlan:
    """The quantizer's venv. It is installed like a build, from the client's sources."""
    client = study.builds[study.client]
    interpreter = interpreter_for(client, study, facts)
    folder = paths.builds / f"{QUANTIZER}-{digest([_WHEEL, _PINS, client.python, interpreter, client.torch_source])}"
    return {
        "name": QUANTIZER,
        "source": QUANTIZER,
        "version": QUANTIZER_VERSION,
        "wheel": _WHEEL,
        "wheel_candidates": [_WHEEL],
        "sha256": _WHEEL_SHA256,
        "pins": _PINS,
        "python": client.python,
        "interpreter": interpreter,
        "torch_source": client.torch_source,
        "folder": str(folder),
        "venv": str(folder / "venv"),
        "wheelhouse": str(folder / "wheels.tar") if study.closed_network else None,
        "environment": {},
        "extras": [],
        "image": None,
        "engine": None,
        "compiler": None,
        "download_bytes": 0,
    }


def _folder(name: str, study: Study, source: FoundModel, paths: HostPaths) -> str:
    """The calibration's text is no part of the name, or a newer log would change what is served, unchecked."""
    model = study.models[name]
    key = digest([name, source["revision"], model.quantize, _WHEEL, _PINS, _WRITER])
    return str(paths.models / f"{name}-{model.quantize}-{key}")


def _as_quantized(
    source: FoundModel, path: str, facts: HostFacts, installed: Installed, calibrates: bool
) -> FoundModel:
    checkpoint: PlannedCheckpoint = {"path": path, "made": None, "problem": None, "seconds": [0, 0]}
    shape = shape_of(source)
    if stored := installed["checkpoints"].get(path):
        checkpoint["made"] = {"recipe": stored["recipe"], "sha256": stored["sha256"]}
        config, weights_bytes = stored["quantization_config"], stored["weights_bytes"]
    elif why := quantizing.why_not_quantizable(shape):
        return {
            **source,
            "checkpoint": {**checkpoint, "problem": f"It cannot be quantized: {why}. Or remove `quantize`."},
        }
    else:
        config, weights_bytes = W8A8_CONFIG, quantizing.most_checkpoint_bytes(shape)
        cores = len(host_from_facts(facts).usable_cores)
        checkpoint["seconds"] = quantizing.seconds_to_quantize(shape, cores, calibrates).as_json()
        checkpoint["problem"] = _memory_problem(quantizing.memory_to_quantize(shape, calibrates), facts, calibrates)
    quantized = {**source["config"], "quantization_config": config}
    return {**source, "config": quantized, "weights_bytes": weights_bytes, "checkpoint": checkpoint}


def _memory_problem(needed: int, facts: HostFacts, calibrates: bool) -> str | None:
    available = facts["memory_available_bytes"]
    if facts["cgroup_available_bytes"] is not None:
        available = min(available, facts["cgroup_available_bytes"])
    if needed <= available:
        return None
    remedy = "Stop what else holds memory"
    if calibrates:
        remedy += ", or run the study on a larger host first: the others then need far less"
    return f"Quantizing it takes {needed / GIB:.1f} GiB of memory, and {available / GIB:.1f} GiB are free. {remedy}."
