"""HAProxy with the file that `serve` wrote, and clients that stream through it without a pause."""

import http.client
import json
import subprocess
import threading
from contextlib import closing, contextmanager

from vllm_fleet.host.servers.endpoint import Endpoint

from tests.hosts.host import wait_until

TOKENS = 150  # About 7 s, so that a stream outlasts the notice of a drain.


@contextmanager
def haproxy(folder, settings, port):
    with (folder / "haproxy.log").open("w") as log:
        process = subprocess.Popen(["/usr/sbin/haproxy", "-db", "-f", settings], stdout=log, stderr=log)
    try:
        wait_until(Endpoint(f"http://127.0.0.1:{port}").is_open, "HAProxy")
        yield
    finally:
        process.kill()
        process.wait()


def stream(port, key, tokens=TOKENS):
    """What was wrong with one reply, if anything."""
    body = {"model": "tiny", "prompt": "w", "max_tokens": tokens, "ignore_eos": True, "stream": True}
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
            connection.request("POST", "/v1/completions", json.dumps(body), {"Authorization": f"Bearer {key}"})
            reply = connection.getresponse()
            text = reply.read().decode()
    except (OSError, http.client.HTTPException) as error:
        return repr(error)
    if reply.status != 200 or text.count("word") != tokens or not text.endswith("[DONE]\n\n"):
        return f"{reply.status}, {text.count('word')} tokens"
    return None


class Traffic:
    """Long streams, which a drain must wait for, and short ones, which find any moment without a server."""

    def __init__(self, port, key):
        self.key = key
        self.outcomes = []
        self._ended = threading.Event()
        self._clients = [threading.Thread(target=self._ask, args=(port, size)) for size in (*[TOKENS] * 4, 2)]

    def __enter__(self):
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        for client in self._clients:
            client.join()

    def _ask(self, port, tokens):
        while not self._ended.is_set():
            self.outcomes.append(stream(port, self.key, tokens))
