"""A model hub on loopback with one gated model, so that the dummy token has real work to do."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_dummy0token0that0must0not0be0shown"
MODEL = "lab/gated"
COMMIT = "c0ffee" + "0" * 34


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        files = self.server.files
        listing = [{"type": "file", "path": name, "size": len(content)} for name, content in files.items()]
        pages = {f"/{MODEL}/resolve/{COMMIT}/{name}": content for name, content in files.items()}
        pages[f"/api/models/{MODEL}/revision/main"] = json.dumps({"sha": COMMIT}).encode()
        pages[f"/api/models/{MODEL}/tree/{COMMIT}"] = json.dumps(listing).encode()
        page = pages.get(self.path.partition("?")[0])
        status = 401 if self.headers["Authorization"] != f"Bearer {TOKEN}" else 404 if page is None else 200
        body = page if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@contextmanager
def gated_hub(model_folder):
    """Yields the value for HF_ENDPOINT."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = {file.name: file.read_bytes() for file in model_folder.iterdir()}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
