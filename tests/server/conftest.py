"""Every test talks to a real uvicorn server on loopback, with fake translators."""

from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import pytest
import requests

from jaxformer.server.app import create_app
from jaxformer.server.detection import LanguageDetector
from jaxformer.server.directions import DirectionIndex
from jaxformer.server.limits import Limits
from jaxformer.server.listener import bind_socket, make_server, start_listening
from jaxformer.server.security import AccessPolicy
from tests.server.fakes import TIMEOUT_SECONDS, FakeTranslator, wait_until


class RunningServer:
    def __init__(self, detector, policy, limits):
        self.translator = FakeTranslator("en>de", "en>fr")
        translators = {"first": self.translator, "second": FakeTranslator("deu>eng")}
        app = create_app(DirectionIndex(translators), detector, policy, limits)
        listener = bind_socket("127.0.0.1", 0)
        self.url, self.port = start_listening(listener), listener.getsockname()[1]
        self.uvicorn, self._executor = make_server(app), ThreadPoolExecutor(16)
        self._thread = Thread(target=self.uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_until(lambda: self.uvicorn.started)

    def send_request(self, method, path, **options):
        return requests.request(method, self.url + path, timeout=TIMEOUT_SECONDS, **options)

    def translate_text(self, q, headers=None, **fields):
        body = {"q": q, "source": "en", "target": "de", **fields}
        return self.send_request("POST", "/translate", json=body, headers=headers)

    def translate_file(self, name, content, **fields):
        data = {"source": "en", "target": "de", **fields}
        files = {"file": (name, content)}
        return self.send_request("POST", "/translate_file", data=data, files=files)

    def start_call(self, function, *arguments, **fields):
        return self._executor.submit(function, *arguments, **fields)

    def block_translator(self):
        """Returns the future of a request that holds the batcher until `translator.gate` is set."""
        future = self.start_call(self.translate_text, "BLOCK")
        assert self.translator.blocked.wait(TIMEOUT_SECONDS)
        return future

    def stop(self):
        self.translator.gate.set()
        self.uvicorn.should_exit = True


@pytest.fixture(autouse=True)
def disable_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def detector():
    return LanguageDetector()


@pytest.fixture
def start_server(detector):
    servers = []

    def start_server(api_key=None, allowed_hosts=(), **limits):
        policy = AccessPolicy(api_key=api_key, allowed_hosts=allowed_hosts)
        servers.append(RunningServer(detector, policy, Limits(**limits)))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_server):
    return start_server()
