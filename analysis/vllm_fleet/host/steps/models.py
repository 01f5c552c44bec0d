"""Downloads the models and their vocabularies. In a closed network the controller has copied them just before."""

from pathlib import Path

from vllm_fleet.contract.plan import Download, ModelDownload
from vllm_fleet.host.provision.step_context import Setup
from vllm_fleet.hub.download import is_downloaded

IS_LONG = True
BLOCKS_LAUNCH = False  # A model that could not be downloaded costs only its own runs.


def check(setup: Setup) -> list[str]:
    return [missing["path"] for missing in _models(setup)] + [missing["path"] for missing in _vocabularies(setup)]


def apply(setup: Setup) -> None:
    if setup.closed_network:
        return
    for model in _models(setup):
        name = model["name"]
        if is_downloaded(model, model["path"]):  # Just now, as another model's source.
            continue
        with setup.may_fail(f"fleet_models.{name}"), setup.doing(f"downloading {name}", Path(model["path"])):
            request = {"model": model, "token": setup.secrets["hf_token"]}
            setup.in_client_build("model", request, user=setup.plan["user"])
    for vocabulary in _vocabularies(setup):
        setup.download(vocabulary, mode=0o644)  # Servers read it.


def _models(setup: Setup) -> list[ModelDownload]:
    return [model for model in setup.missing_models if not is_downloaded(model, model["path"])]


def _vocabularies(setup: Setup) -> list[Download]:
    if setup.closed_network:  # They are among the uploads.
        return []
    needed = {model["vocabulary"] for model in setup.plan["models"].values()}
    return [item for path, item in setup.plan["downloads"].items() if path in needed and not Path(path).exists()]
