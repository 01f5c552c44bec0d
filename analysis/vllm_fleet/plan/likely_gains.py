"""What a study does not try, although it would likely be faster on this host."""

from dataclasses import replace

from vllm_fleet.contract.checkpoints import W8A8_CONFIG
from vllm_fleet.contract.facts import HostFacts
from vllm_fleet.contract.plan import SizedStudy
from vllm_fleet.plan.models import found_model, shape_in
from vllm_fleet.sizing.host import Host, host_from_facts
from vllm_fleet.sizing.model import ModelShape
from vllm_fleet.sizing.quantization import quantization_problems
from vllm_fleet.sizing.quantizing import has_int8_instructions, why_not_quantizable
from vllm_fleet.study.builds import Build
from vllm_fleet.study.schema import Study

_LARGE_BYTES = 10**9  # A smaller model spends too much of a step outside its matrices.


def likely_gains(study: Study, plan: SizedStudy, facts: HostFacts) -> list[str]:
    host = host_from_facts(facts)
    builds = [build for build in study.builds.values() if not build.client_only]
    if study.url or not builds:
        return []
    shapes = {name: shape_in(builds[0], found_model(name, study, facts)) for name in plan["models"]}
    quantized = {study.family_of(name) for name, model in study.models.items() if model.quantize}
    quantized |= {study.family_of(name) for name, shape in shapes.items() if shape.quantization}
    gains = []
    for name, shape in shapes.items():
        if study.family_of(name) not in quantized and gains_by_8_bits(host, shape):
            model = study.models[name]
            revision = "" if model.revision == "main" else f", revision: {model.revision}"
            gains.append(
                f"This CPU multiplies in 8 bits, so {name} would likely be faster as W8A8. To try it, add to "
                f"fleet_models: `{name}-w8a8: {{id: {model.id}{revision}, quantize: w8a8}}`."
            )
    if gains_by_zentorch(host, builds, list(shapes.values())):
        gains.append(
            "AMD's zentorch kernels may be faster on this CPU, above all in 8 bits. "
            "To compare, set `fleet_builds: {default: {}, zen: {extras: [zen]}}`."
        )
    return gains


def gains_by_8_bits(host: Host, source: ModelShape) -> bool:
    if not (_is_large(source) and has_int8_instructions(host)) or why_not_quantizable(source):
        return False
    quantized = replace(source, config={**source.config, "quantization_config": W8A8_CONFIG})
    return not quantization_problems(host, quantized)


def gains_by_zentorch(host: Host, builds: list[Build], models: list[ModelShape]) -> bool:
    lack_it = all(build.installs_wheel and "zen" not in build.extras for build in builds)
    return host.is_zen and lack_it and any(map(_is_large, models))


def _is_large(model: ModelShape) -> bool:
    return (model.weights_bytes or 0) >= _LARGE_BYTES
