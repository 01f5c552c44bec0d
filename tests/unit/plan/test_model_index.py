"""A model's index decides which weights are downloaded, and whether its folder is whole."""

import functools
import json
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from vllm_fleet.common.hostpaths import model_marker
from vllm_fleet.control.airgap.downloads import relay
from vllm_fleet.control.provision.secrets import secrets_for_host
from vllm_fleet.host.steps import models
from vllm_fleet.hub import model_files
from vllm_fleet.hub.client import Hub

from tests.unit.provisioning import apply_step

SHA = "a" * 40
INDEX = "model.safetensors.index.json"
SHARD = "model-00001-of-00001.safetensors"
MTP = "model_mtp.safetensors"


def index_of(*names):
    return json.dumps({"weight_map": {f"layer.{number}": name for number, name in enumerate(names)}})


def write(folder, files):
    for name, text in ({"config.json": "{}"} | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts files on a hub on loopback, as the commit SHA of a/b, to which `main` no longer points."""
    site = tmp_path / "hub"

    def publish(files):
        folder = write(site / f"a/b/resolve/{SHA}", files)
        tree = [{"type": "file", "path": name, "size": (folder / name).stat().st_size} for name in files]
        tree.append({"type": "file", "path": "config.json", "size": 2})
        write(site / "api/models/a/b", {f"revision/{SHA}": json.dumps({"sha": SHA}), f"tree/{SHA}": json.dumps(tree)})

    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=site)) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield publish
        server.shutdown()


def look_up(folder, model_id="a/b", revision=SHA):
    query = {"name": "m", "id": model_id, "revision": revision, "weights": True}
    query |= {"path": str(folder)}
    return model_files.model_facts(query, Hub(None))


@pytest.mark.parametrize("is_local", [False, True], ids=["hub", "folder"])
@pytest.mark.parametrize(
    ("index", "named", "others"),
    [
        (INDEX, [SHARD, MTP], ["model.safetensors", "consolidated.safetensors", "pytorch_model.bin"]),
        (INDEX, ["tensors/one.safetensors"], ["original/model.safetensors"]),
        ("pytorch_model.bin.index.json", ["pytorch_model-00001.bin", "vision.bin"], ["training_args.bin"]),
    ],
)
def test_the_weights_are_those_that_the_index_names(publish, tmp_path, is_local, index, named, others):
    files = dict.fromkeys([*named, *others], "12345") | {index: index_of(*named)}
    publish(files)
    found = look_up(tmp_path / "new", str(write(tmp_path / "own", files)) if is_local else "a/b")
    assert (found["files"], found["weights_bytes"]) == (sorted(["config.json", index, *named]), 5 * len(named))


@pytest.mark.parametrize(
    ("index", "said"),
    [
        (index_of(SHARD, MTP), f"it lacks {MTP}"),
        (index_of(SHARD, "../outside.safetensors"), "it lacks ../outside.safetensors"),
        ("[]", "not a JSON object"),
        ("{}", "no weight_map"),
    ],
)
def test_a_model_that_does_not_match_its_index_is_refused_by_name(publish, tmp_path, index, said):
    publish({SHARD: "1", INDEX: index})
    assert said in look_up(tmp_path / "new")["error"]["detail"]


def test_mistrals_own_format_needs_no_index(publish, tmp_path):
    publish({"consolidated.safetensors": "1", INDEX: index_of(SHARD)})
    assert look_up(tmp_path / "new")["files"] == ["config.json", "consolidated.safetensors"]


@pytest.mark.host
@pytest.mark.parametrize("is_closed", [False, True], ids=["host", "controller"])
def test_a_folder_that_was_marked_whole_too_soon_is_completed_from_its_commit(publish, local_host, is_closed):
    files = {SHARD: "1", INDEX: index_of(SHARD, MTP)}
    publish(files | {MTP: "2"})
    folder = write(local_host.folder / "cache/models/a--b", files)
    model_marker(folder).write_text(json.dumps({"id": "a/b", "revision": SHA}))
    found = look_up(folder, revision="main")
    assert (found["present"], found["revision"]) == (False, SHA)

    download = {"name": "m", "id": "a/b", "path": str(folder), "whole": True}
    download |= {key: found[key] for key in ("revision", "files", "checksums")}
    hub_url = Hub(None).endpoint
    if is_closed:
        study = local_host.study(cache_dir=str(local_host.folder / "cache"), hub_url=hub_url)
        missing = {"models": [download], "quantizer": None}
        work = {"plan": {"builds": {}, "downloads": {}, "models": {}}, "missing": missing}
        relay(study, work, [download["path"]], warn=pytest.fail)
    else:
        local_host.provision(hub_url=hub_url)
        secrets = secrets_for_host(local_host.study(hub_url=hub_url), None)
        assert apply_step(local_host.machine, models, local_host.plan(), models=[download], secrets=secrets) == []
    assert (folder / MTP).read_text() == "2"
    assert look_up(folder, revision="main")["present"]


def test_a_closed_network_gets_from_the_controller_only_what_it_lacks(local_host, publish):
    files = {path.name: path.read_text("latin-1") for path in (local_host.folder / "model").glob("*.json")}
    publish(files | {"model.safetensors": "1", "prompts.json": (local_host.folder / "sharegpt.json").read_text()})
    hub_url = Hub(None).endpoint
    source = f"{hub_url}/a/b/resolve/{SHA}/prompts.json"
    closed = {
        "closed_network": True,
        "cache_dir": str(local_host.folder / "cache"),
        "hub_url": hub_url,
        "models": {"tiny": {"id": "a/b", "revision": SHA}},
        "workloads": {"w": {"dataset": "sharegpt", "source": source, "prompts": 4, "concurrency": 2}},
    }
    assert local_host.provision(**closed) == []
    (model,) = local_host.paths.models.iterdir()
    (dataset,) = local_host.paths.files.glob("*/*")
    assert model_marker(model).exists() and (model / "model.safetensors").read_text() == "1"
    assert dataset.stat().st_mode & 0o777 == 0o600

    dataset.write_text("left alone")
    model_marker(model).unlink()
    assert local_host.provision(**closed) == []
    assert model_marker(model).exists() and dataset.read_text() == "left alone"
