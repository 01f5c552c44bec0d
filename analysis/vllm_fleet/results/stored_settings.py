"""Server settings from a stored file, as they may be shown."""

from collections.abc import Mapping

from vllm_fleet.common.secrets import conceal_variables
from vllm_fleet.upstream.flags import conceal_command, switched_settings


def without_secrets(settings: Mapping[str, object]) -> dict[str, object]:
    shown = dict(settings)
    if isinstance(args := settings.get("extra_args"), list):
        shown["extra_args"] = conceal_command([str(word) for word in args])
    if isinstance(env := settings.get("extra_env"), dict):
        shown["extra_env"] = conceal_variables({name: str(value) for name, value in env.items()})
    return shown


def as_shown(settings: Mapping[str, object]) -> dict[str, object]:
    """Mends what an earlier release recorded: it kept secrets, and missed switches that `extra_args` turned."""
    shown = without_secrets(settings)
    if isinstance(args := shown.get("extra_args"), list):
        shown |= switched_settings(args)
    return shown
