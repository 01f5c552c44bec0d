"""Real vLLM, left running behind a key."""

import http.client
import json
import re

import pytest
from vllm_fleet.host.servers.endpoint import Endpoint

from tests.molecule.stored import ROOT, runs_in

KEY = "dummy-key-that-must-not-be-shown"
MODEL = "support-bot"
OFFICIAL_CLIENT = """
import json, sys, openai
key, bodies = json.load(sys.stdin)
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key=key)
for body in bodies:
    pieces = [chunk.choices[0].delta.content for chunk in client.chat.completions.create(**body, stream=True)]
    print(json.dumps([pieces, client.chat.completions.create(**body).choices[0].message.model_dump()]))
"""


@pytest.fixture(scope="module")
def url(lab, with_tools, log_workload):
    host = lab["real"]
    lab.fleet(
        "serve", "real", listen="0.0.0.0", api_key=KEY, models=with_tools, workloads={"log": log_workload}
    ).finish()
    yield f"http://{host.address}:{host.first_port}"
    lab.fleet("serve", "real", "--remove").finish()


def test_the_official_client_gets_the_logs_requests_answered_with_the_key(lab, url, conversations):
    (vllm,) = lab["real"].run("sh", "-c", f"ls {ROOT}/builds/*/venv/bin/vllm").split()
    python = vllm.removesuffix("vllm") + "python"
    said = lab["real"].run(python, "-c", OFFICIAL_CLIENT, url, input=json.dumps([KEY, conversations]))
    (pieces, _), (_, called), (_, formatted), _ = map(json.loads, said.splitlines())
    assert sum(map(bool, pieces)) > 2
    assert json.loads(called["tool_calls"][0]["function"]["arguments"]).keys() == {"open"}
    assert json.loads(formatted["content"]).keys() == {"open"}
    assert KEY not in lab["real"].journal() + str(lab["real"].processes())


@pytest.mark.slow
def test_its_chat_endpoint_counts_the_tokens_that_a_study_sent(url, retrieval, conversations):
    """The study has a wider scope, and so comes before the server, beside which a host would refuse it."""
    (sent,) = (run.result["input_lens"] for run in runs_in(retrieval / "real") if "ttfts" in run.result)
    bodies = [body | {"max_tokens": 1} for body in conversations]
    replies = [Endpoint(url, KEY).request("/v1/chat/completions", body, timeout=120)[1] for body in bodies]
    assert sorted(json.loads(reply)["usage"]["prompt_tokens"] for reply in replies) == sorted(sent)


def test_it_takes_a_prompt_far_longer_than_the_study_sent(url):
    body = {"model": MODEL, "prompt": [1000] * 4000, "max_tokens": 1, "temperature": 0}
    status, reply = Endpoint(url, KEY).request("/v1/completions", body, timeout=500)
    assert (status, json.loads(reply)["usage"]["prompt_tokens"]) == (200, 4000)


def test_every_route_but_the_health_check_is_refused_without_it(url):
    listed = json.loads(Endpoint(url, KEY).request("/openapi.json", timeout=60)[1])["paths"]
    assert {"/invocations", "/tokenize", "/metrics", "/v1/chat/completions"} <= listed.keys()
    routes = [(method.upper(), path) for path, methods in listed.items() for method in [*methods, "options"]]
    answered = {}
    for method, path in [*routes, ("GET", "/docs"), ("GET", "/openapi.json")]:
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
        connection.request(method, re.sub(r"\{.*?\}", "x", path), "{}", {"Content-Type": "application/json"})
        if (status := connection.getresponse().status) != 401:
            answered[method, path] = status
        connection.close()
    assert answered == {("GET", "/health"): 200}


@pytest.mark.slow
def test_it_can_be_measured_by_its_url(lab, url, with_tools):
    lab.fleet("run", "real", study="by-url", url=url, api_key=KEY, models=with_tools).finish()
    runs = runs_in(lab.results / "by-url/real")
    assert [(run.record["status"], run.record["evidence"]["prefix_cache_hits"]) for run in runs] == [("valid", 0)] * 2
    assert (runs[0].record["build"]["version"][:6], runs[0].record["host"]["cpu"]) == ("0.31.0", None)
    assert not [name for run in runs for name, content in run.files.items() if KEY.encode() in content]
