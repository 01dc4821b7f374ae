import json
import os
import re
import shutil
import subprocess
import time
from itertools import count

import pytest
import websocket
from playwright.sync_api import sync_playwright

OFFLINE = {
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.manage-offline-status": False,
    "network.proxy.type": 0,
}


class Firefox:
    """One tab, driven by WebDriver BiDi. Playwright drives only a build of Firefox of its own."""

    def __init__(self, address):
        self.socket = websocket.create_connection(f"{address}/session", 120, suppress_origin=True, http_no_proxy=["*"])
        self.ids, self.errors = count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        number = next(self.ids)
        self.socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self.socket.recv())).get("id") != number:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, address):
        self.errors.clear()
        self.send("browsingContext.navigate", context=self.tab, url=address, wait="complete")

    def set_viewport_size(self, size):
        self.send("browsingContext.setViewport", context=self.tab, viewport=size)

    def evaluate(self, function):
        expression = f"Promise.resolve(({function})()).then(JSON.stringify)"
        outcome = self.send("script.evaluate", expression=expression, target={"context": self.tab}, awaitPromise=True)
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"]["value"])


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None)


@pytest.fixture(scope="module")
def browser():
    program = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def firefox(tmp_path):
    program = installed("firefox-esr", "firefox")
    assert program, "Install Firefox first."
    profile, log = tmp_path / "profile", tmp_path / "firefox.log"
    profile.mkdir()
    (profile / "user.js").write_text("".join(f'user_pref("{key}", {json.dumps(to)});\n' for key, to in OFFLINE.items()))
    command = [program, "--headless", "--offline", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    environment = os.environ | {"HOME": str(tmp_path)}
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
        try:
            deadline = time.monotonic() + 120
            while not (address := re.search(r"ws://127\.0\.0\.1:\d+(?=\n)", log.read_text())):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield Firefox(address[0])
        finally:
            process.terminate()
