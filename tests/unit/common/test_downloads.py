import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from vllm_fleet.common.downloads import fetch
from vllm_fleet.common.errors import FleetError

CONTENT = bytes(range(256)) * 4


@pytest.fixture
def flaky_server(monkeypatch):
    """Cuts every reply after 400 bytes."""
    starts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            starts.append((self.path, start))
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(CONTENT) - start))
            self.end_headers()
            self.wfile.write(CONTENT[start : start + 400])

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", starts
        server.shutdown()


def test_a_cut_download_resumes_and_the_hubs_mirror_is_used(flaky_server, tmp_path, monkeypatch):
    url, starts = flaky_server
    monkeypatch.setenv("HF_ENDPOINT", url)
    fetch("https://huggingface.co/file", tmp_path / "file", hashlib.sha256(CONTENT).hexdigest())
    assert (tmp_path / "file").read_bytes() == CONTENT
    assert starts == [("/file", 0), ("/file", 400), ("/file", 800)]


def test_a_wrong_checksum_leaves_nothing(flaky_server, tmp_path):
    with pytest.raises(FleetError, match="checksum"):
        fetch(flaky_server[0], tmp_path / "file", "0" * 64)
    assert not list(tmp_path.iterdir())
