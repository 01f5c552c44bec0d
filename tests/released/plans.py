"""Plans studies for a made-up systemd host, to see the runs and units that a real one would keep.

Unlike the rest of this folder it calls the package, so it follows the package. What it returns must not change.
"""

import tempfile

import jinja2
import yaml
from vllm_fleet.common.files import write_atomically
from vllm_fleet.common.hostpaths import HostPaths, subset_marker
from vllm_fleet.common.quoting import environment_value, exec_line
from vllm_fleet.contract.formats import FORMAT_VERSION
from vllm_fleet.control.provision.secrets import secrets_for_host
from vllm_fleet.host.study.match_stored_runs import StoredRuns
from vllm_fleet.plan.for_serving import assess_serving, complete_serving
from vllm_fleet.plan.for_study import assess_study, complete_study
from vllm_fleet.plan.installs import expected_proofs
from vllm_fleet.plan.request_logs import downloaded_copy
from vllm_fleet.run_identity import describe_run, hash_concealed, run_identity, short_hash
from vllm_fleet.study.types import is_url
from vllm_fleet.study.variables import load_study, merge

from tests.released.releases import CHECKOUT
from tests.unit.local_host import NOTHING_INSTALLED
from tests.unit.sizing.samples import SMALL, W8A8, facts

PATHS = HostPaths("/opt/vllm-fleet")
SUBSET_SHA256 = "5" * 64
_CACHE = tempfile.TemporaryDirectory()


def _model(config, revision):
    sizes = {"weights_bytes": 2**28, "download_bytes": 2**28}
    files = {
        "files": ["model.safetensors", "tokenizer.json"],
        "tokenizer_files": ["tokenizer.json"],
        "checksums": {},
        "side_configs": {},
    }
    return {"error": None, "config": config, "revision": revision, "present": False, **sizes, **files}


FACTS = facts(
    cores=(16, 16),
    glibc="2.39",
    os_release={"ID": "ubuntu", "VERSION_ID": "24.04"},
    systemd=True,
    uid=0,
    engines=["podman"],
    paths={},
    models={"full": _model(SMALL, "a" * 40), "small": _model(SMALL | W8A8, "b" * 40)},
)


def cases_of(release):
    return yaml.safe_load((release / "inputs/plans.yml").read_text())


def study_of(cases, variables):
    return with_downloaded_logs(load_study(merge(cases["common"], variables)))


def with_downloaded_logs(study):
    """The study on a controller that has fetched its URLs, and found what a release could send: plain prompts."""
    study = study.model_copy(update={"cache_dir": _CACHE.name})
    for workload in study.workloads.values():
        if workload.dataset == "prompts" and is_url(workload.source):
            write_atomically(downloaded_copy(study, workload), b'{"question": "one", "documents": ["two"]}\n')
    return study


def study_plan(study, host_facts=FACTS, paths=PATHS, installed=NOTHING_INSTALLED):
    """On a host that has read the study's own prompts, and found what a release could send: one short turn each."""
    subsets = assess_study("host", study, host_facts, installed, paths)["plan"]["subsets"]
    rows = {"read": 128, "left_out": {}, "altered": {}}
    sizing = {"form": "bare", "longest_request": 300, "usual_prompt": 20, "rows": rows}
    counted = {str(subset_marker(subset["path"])): sizing for subset in subsets}
    assessment = assess_study("host", study, host_facts, installed | {"subsets": counted}, paths)
    assert (assessment["problems"], assessment["skipped"]) == ([], [])
    return complete_study(assessment["plan"], expected_proofs(assessment["plan"]["builds"]))


def serving_plan(study):
    assessment = assess_serving("host", study, FACTS, NOTHING_INSTALLED, PATHS)
    assert assessment["problems"] == []
    return complete_serving(assessment["plan"], expected_proofs(assessment["plan"]["builds"]))


def planned_runs(study, plan, subset_sha256=SUBSET_SHA256):
    """Each run of the plan, as its record would describe it."""
    hashes = hash_concealed(plan, secrets_for_host(study, None)["servers"])
    runs = []
    for index, repeat in plan["order"]:
        point = plan["points"][index]
        sha256 = subset_sha256 if point["subset"] else None
        runs.append(describe_run(plan, point, repeat, sha256, hashes.get(point["server"])))
    return runs


def identities_of(study, plan=None):
    return {short_hash(run_identity(run)) for run in planned_runs(study, plan or study_plan(study))}


def render(template, plan, unit):
    """As Ansible's template module does."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(CHECKOUT / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {f"vllm_fleet.cpu.{each.__name__}": each for each in (exec_line, environment_value)}
    return environment.get_template(template).render(host_plan=plan, provision_server=unit)


def served_files(study):
    plan = serving_plan(study)
    files = {}
    for unit in plan["units"].values():
        files[unit["unit"]] = render("served.service.j2", plan, unit)
        files[unit["live_env_file"]] = render("server.env.j2", plan, unit)
    return files


def observe_served(release):
    cases = cases_of(release)
    return {"served": {name: served_files(study_of(cases, variables)) for name, variables in cases["served"].items()}}


def observe_begun_runs(release):
    """The first repeat of one model's runs in each study, with the study's name."""
    cases = cases_of(release)
    for name, case in cases["studies"].items():
        study = study_of(cases, case["variables"])
        for run in planned_runs(study, study_plan(study)):
            if (run["repeat"], run["model"]["name"]) == (1, "small"):
                key = StoredRuns([]).key_for(run)
                run["server"] |= {"fingerprint": key["fingerprint"], "reasons": {}}
                stored = {"format_version": FORMAT_VERSION, "study": name, "key": key["key"]}
                yield stored | run | {"evidence": {}, "failure": None}
