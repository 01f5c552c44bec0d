"""Our HTTP client, against a server that misbehaves as told."""

import hashlib
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import URLError

import pytest
from vllm_fleet.common import web
from vllm_fleet.common.downloads import fetch
from vllm_fleet.common.errors import FleetError

PART = 2**17
CONTENT = bytes(range(256)) * (3 * PART // 256)
CHANGED = CONTENT[::-1]


class Handler(BaseHTTPRequestHandler):
    """Each request takes the next step of the script: a status, "cut", "change", or a URL to redirect to."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        step = server.script.pop(0) if server.script else None
        if step == "change":
            server.content = CHANGED
        tag = f'"{hashlib.sha256(server.content).hexdigest()}"'
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.headers.get("If-Range", tag) == tag else 0
        server.seen.append({"path": self.path, "start": start, **self.headers})
        if isinstance(step, int) or str(step).startswith("http"):
            self.send_response(step if isinstance(step, int) else 302)
            headers = {**server.busy, "Content-Length": "0"} if isinstance(step, int) else {"Location": step}
            body = b""
        else:
            self.send_response(206 if start else 200)
            body = server.content[start:]
            headers = {"Content-Length": str(len(body))} | ({"ETag": tag} if server.has_tags else {})
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:PART] if step == "cut" else body)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.seen, server.waits, server.content, server.has_tags = [], [], [], CONTENT, True
        server.busy = {"Retry-After": "7"}
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(time, "sleep", server.waits.append)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["a download", "preflight"])
def get(request, tmp_path):
    def download(url, header=None):
        fetch(url, tmp_path / "file", None, {url: header} if header else None)
        return (tmp_path / "file").read_bytes()

    return download if request.param == "a download" else lambda url, header=None: web.get(url, header)[0]


def test_a_cut_download_resumes_and_the_hubs_mirror_is_used(server, tmp_path, monkeypatch):
    server.script = ["cut", "cut"]
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    fetch("https://huggingface.co/file", tmp_path / "file", hashlib.sha256(CONTENT).hexdigest())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CONTENT]
    assert [(each["path"], each["start"]) for each in server.seen] == [("/file", n * PART) for n in range(3)]


@pytest.mark.parametrize("has_tags", [True, False])
def test_a_file_that_changes_half_way_is_not_spliced(server, get, has_tags):
    server.script, server.has_tags = ["cut", "change"], has_tags
    assert get(server.url) == CHANGED


def test_a_busy_server_is_given_the_time_that_it_asks_for(server, get):
    server.script = [429, 503]
    assert get(server.url) == CONTENT
    assert server.waits == [7, 7]
    assert {each["User-Agent"] for each in server.seen} == {"vllm-fleet"}


@pytest.mark.parametrize(
    ("header", "wait"),
    [('"api";r=0;t=55', 56), ('"pages";r=9;t=200, "api";r=0;t=20', 21), ('"api";r=0;t=86400', 300)],
)
def test_the_hubs_rate_limit_is_waited_for(server, get, header, wait):
    server.script, server.busy = [429], {"RateLimit": header}
    assert get(server.url) == CONTENT
    assert server.waits == [wait]


def test_a_limit_that_is_not_used_up_is_not_waited_for(server, get):
    server.script, server.busy = [503], {"RateLimit": '"api";r=499;t=200'}
    assert get(server.url) == CONTENT
    assert sum(server.waits) < 10


def test_a_rate_limit_that_lasts_is_not_blamed_on_the_proxy(server, tmp_path):
    server.script = [429] * 20
    with pytest.raises(FleetError, match="limits the rate") as raised:
        fetch(server.url, tmp_path / "file", None)
    assert "proxy" not in str(raised.value)


def test_an_unknown_ca_gets_the_option_to_type(server, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise URLError(ssl.SSLCertVerificationError("self-signed certificate in certificate chain"))

    monkeypatch.setattr(web, "open_url", refuse)
    with pytest.raises(FleetError, match=r"self-signed.* `-e fleet_ca_bundle=/"):
        fetch(server.url, tmp_path / "file", None)


@pytest.mark.parametrize(("status", "is_retried"), [(503, True), (404, False)])
def test_a_refusal_ends_with_its_status(server, get, status, is_retried):
    server.script = [status] * 20
    with pytest.raises((FleetError, OSError), match=str(status)):
        get(server.url)
    assert (len(server.seen) > 1) is is_retried


def test_a_redirect_to_another_server_takes_no_token_along(server, get):
    server.script = [server.url.replace("127.0.0.1", "localhost")]
    assert get(server.url, "Bearer token") == CONTENT
    assert [each.get("Authorization") for each in server.seen] == ["Bearer token", None]


def test_a_wrong_checksum_leaves_nothing(server, tmp_path):
    with pytest.raises(FleetError, match="checksum"):
        fetch(server.url, tmp_path / "file", "0" * 64)
    assert not list(tmp_path.iterdir())


def test_a_login_in_the_url_goes_to_its_own_server_only(server, get):
    server.script = [server.url.replace("127.0.0.1", "localhost")]
    assert get(server.url.replace("//", "//me:p%40ss@") + "/a file?b=%2F") == CONTENT
    assert [each.get("Authorization") for each in server.seen] == ["Basic bWU6cEBzcw==", None]
    assert server.seen[0]["path"] == "/a%20file?b=%2F"


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("", True), ("127.0.0.1", False), ("a.b, 127.0.0.0/8", False)])
def test_the_proxy_is_used_but_for_the_names_and_networks_in_no_proxy(server, get, monkeypatch, no_proxy, is_proxied):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    assert get(f"{server.url}/file") == CONTENT
    assert server.seen[0]["path"] == (f"{server.url}/file" if is_proxied else "/file")


def test_a_download_begins_again_if_the_server_has_less_than_we_do(server, tmp_path):
    server.script = ["cut", 416]
    fetch(server.url, tmp_path / "file", None)
    assert (tmp_path / "file").read_bytes() == CONTENT
    assert [each["start"] for each in server.seen] == [0, PART, 0]


def test_a_malformed_token_is_not_quoted(server, get):
    with pytest.raises((FleetError, OSError), match="malformed") as raised:
        get(server.url, "Bearer sec\nret")
    assert "ret" not in str(raised.value)
