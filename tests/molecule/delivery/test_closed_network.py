"""Two hosts with no route out. The model and the dataset come from a mirror that only the controller can reach."""

import pytest

from tests.molecule.hub import COMMIT, MODEL, TOKEN, gated_hub
from tests.molecule.stored import ROOT, runs_in
from tests.standin.files import write_model

DATASET = "/datasets/lab/talks/resolve/main/talks.json"
WEIGHTS = f"/{MODEL}/resolve/{COMMIT}/model.safetensors"


@pytest.fixture(scope="module")
def site(lab, tmp_path_factory):
    model, requests = write_model(tmp_path_factory.mktemp("model")), []
    chat = {"dataset": "sharegpt", "source": f"https://huggingface.co{DATASET}", "prompt_tokens": "20-200"}
    variables = {
        "models": {"gated": {"id": MODEL}},
        "workloads": {"chat": chat | {"prompts": 4, "output_tokens": 4, "concurrency": 2}},
    }
    with gated_hub(model, {DATASET: (lab.folder / "sharegpt.json").read_bytes()}, requests) as url:

        def start(limit, **more):
            return lab.site(limit, token=TOKEN, hub_url=url, **variables | more)

        start.requests = requests
        yield start


def test_without_the_setting_preflight_names_it(site):
    assert "set fleet_closed_network" in site("closed1").finish(2).output


def test_everything_is_fetched_once_and_the_token_stays_on_the_controller(lab, site):
    site("closed1,closed2", closed_network=True, study="closed").finish()
    assert [site.requests.count(path) for path in (WEIGHTS, DATASET)] == [1, 1]
    assert len(list((lab.folder / "cache/wheels").glob("*.tar"))) == 1
    for name in ("closed1", "closed2"):
        (run,) = runs_in(lab.results / "closed" / name)
        assert (run.sound, run.record["model"]["revision"]) == (True, COMMIT)
        assert TOKEN not in lab[name].path(f"{ROOT}/config/secrets.json").read_text()
    before = len(site.requests)
    assert "changed=0" in site("closed1,closed2", closed_network=True, study="closed").finish().output
    assert len(site.requests) == before


@pytest.mark.parametrize(("name", "closed"), [("closed2", True), ("boxed", False)])
def test_a_recorded_package_list_gives_another_host_the_same_software(lab, site, tmp_path, name, closed):
    (recorded,) = (lab.results / "closed/closed1/builds").glob("*.packages.txt")
    pins = dict(line.split("==") for line in recorded.read_text().split())
    assert pins["ijson"] != "3.3.0"
    pins["ijson"] = "3.3.0"  # As if the list were some months old.
    (tmp_path / "packages.txt").write_text("".join(f"{package}=={pin}\n" for package, pin in pins.items()))
    site(name, closed_network=closed, study="pinned", packages=str(tmp_path / "packages.txt")).finish()
    (run,) = runs_in(lab.results / "pinned" / name)
    assert run.record["build"]["packages"] == pins
