"""Downloads, against a small stand-in for the hub on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from ocdlib.training.data import HostedData, download

NAME, CONTENT, COMMIT = "data/train.parquet", b"PAR1 the images PAR1" * 50, "a" * 40
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()
DATA = HostedData("lab/set", {NAME: CHECKSUM})


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.body
        if "/tree/" in self.path:
            body = json.dumps([{"type": "file", "path": NAME, "size": self.server.length, "oid": COMMIT}]).encode()
        elif "/api/" in self.path:
            body = json.dumps({"id": "lab/set", "sha": COMMIT, "siblings": [{"rfilename": NAME}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body) if "/api/" in self.path else self.server.length)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{CHECKSUM}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between its retries.
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.body, server.length, server.endpoint = CONTENT, len(CONTENT), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("body", "length"), [(b"<html>Sign in</html>".ljust(1000), 1000), (b"", 1000)])
def test_a_bad_download_gives_the_checksum_and_does_not_spoil_the_next(hub, body, length):
    hub.body, hub.length = body, length
    with pytest.raises(OSError, match=f"{NAME}.*{CHECKSUM}"):
        download(DATA, hub.endpoint)
    hub.body, hub.length = CONTENT, len(CONTENT)
    assert (download(DATA, hub.endpoint) / NAME).read_bytes() == CONTENT
