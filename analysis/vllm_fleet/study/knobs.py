"""A knob is one thing that tuning turns: a setting, a map of settings, a flag of vLLM's or a variable."""

import json
from typing import Any

from pydantic import ValidationError

from vllm_fleet.study.settings import Settings

# These turn several settings at once, so each of their values is a map.
COMPOUND = ("binding", "layout")


def turn(settings: Settings, knob: str, value: Any) -> Settings:
    values = settings.model_dump()
    if knob.startswith("--"):
        values["extra_args"] = [*without_flag(settings.extra_args, knob), *flag_words(knob, value)]
    elif knob.isupper():
        values["extra_env"] = {**settings.extra_env, knob: value}
    else:
        values |= value if knob in COMPOUND else {knob: value}
    return Settings.model_validate(values)


def flag_words(flag: str, value: Any) -> list[str]:
    """True and the empty text are the bare flag; false and null leave it out."""
    if value is True or value == "":
        return [flag]
    if value is False or value is None:
        return []
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # vLLM reads 128.0 as a float, but not as a count.
    return [f"{flag}={json.dumps(value) if isinstance(value, dict | list) else value}"]


def check_knobs(knobs: dict[str, list[Any] | None]) -> dict[str, list[Any] | None]:
    for knob, values in knobs.items():
        if not (knob.startswith("--") or knob.isupper() or knob in COMPOUND or knob in Settings.model_fields):
            raise ValueError(f"{knob} should be a server setting, binding, layout, a --flag or a VARIABLE")
        for value in values or []:
            if knob in COMPOUND and not isinstance(value, dict):
                raise ValueError(f"each value of {knob} should be a map of server settings")
            try:
                turn(Settings(), knob, value)
            except ValidationError as error:
                raise ValueError(f"{knob}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    return knobs


def without_flag(args: list[str], flag: str) -> list[str]:
    kept, dropping = [], False
    for arg in args:
        if arg.startswith("-"):
            dropping = arg.partition("=")[0].replace("_", "-") == flag.replace("_", "-")
        if not dropping:
            kept.append(arg)
    return kept
