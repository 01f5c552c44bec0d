"""Gives tuned settings their secrets back. `tuned.yml` is a result, so it has a mask in place of each."""

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.secrets import MASK, conceal
from vllm_fleet.study.knobs import turn
from vllm_fleet.study.schema import Study
from vllm_fleet.study.settings import Settings
from vllm_fleet.upstream.flags import conceal_command, parse_flags


def tuned_settings(study: Study, model: str) -> Settings:
    """Return a model's fleet_tuned, with each masked flag or variable taken from the rest of the study."""
    tuned = study.tuned.get(model, Settings())
    sources = [study, study.models[model].settings, *study.variants.values()]
    sources += [turn(Settings(), knob, value) for knob, values in study.knobs.items() for value in values or []]
    changes: dict[str, object] = {}
    if any(MASK in word for word in tuned.extra_args):
        changes["extra_args"] = _arguments(tuned.extra_args, sources)
    if any(MASK in value for value in tuned.extra_env.values()):
        changes["extra_env"] = {name: _variable(name, value, sources) for name, value in tuned.extra_env.items()}
    return tuned.model_copy(update=changes)


def _arguments(concealed: list[str], sources: list[Settings]) -> list[str]:
    originals = {flag.words for source in sources for flag in parse_flags(source.extra_args)}
    words: list[str] = []
    for flag in parse_flags(concealed):
        if any(MASK in word for word in flag.words):
            matches = [each for each in originals if tuple(conceal_command(each)) == flag.words]
            _require_one(len(matches), flag.spelling)
            words += matches[0]
        else:
            words += flag.words
    return words


def _variable(name: str, concealed: str, sources: list[Settings]) -> str:
    if MASK not in concealed:
        return concealed
    originals = {source.extra_env[name] for source in sources if name in source.extra_env}
    matches = [value for value in originals if conceal(name, value) == concealed]
    _require_one(len(matches), name)
    return matches[0]


def _require_one(matches: int, name: str) -> None:
    if matches != 1:
        raise FleetError(
            f"fleet_tuned: {name} has a secret left out, and the study has {'several values' if matches else 'none'} "
            f"to put in its place. Write it in place of {MASK}, from Ansible Vault."
        )
