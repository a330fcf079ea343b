import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from jaxformer.cli import main
from jaxformer.errors import UserError
from jaxformer.server.listener import bind_socket
from tests.server.fakes import TIMEOUT_SECONDS, FakeTranslator, wait_until


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def get_error(monkeypatch, capsys):
    """Returns the stderr of a command that must fail. Unless patched, it may not load a model."""
    monkeypatch.delenv("JAXFORMER_API_KEY", raising=False)
    monkeypatch.setattr("jaxformer.cli.options.load_translator", None)

    def get_error(*arguments):
        with pytest.raises(SystemExit, match="1"):
            main(["--model", "model", *map(str, arguments)], "serve")
        return capsys.readouterr().err

    return get_error


def test_serve_finishes_open_requests_on_sigterm_and_logs_no_user_text():
    command = [sys.executable, "-m", "tests.server.fakes", "--model", "fake", "--port", "0"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"JAXFORMER_API_KEY": "private-key"}
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, env=environment, text=True, **pipes) as process:
        try:
            assert process.stderr.readline() == "Compiling fake\n"
            url, port = re.search(r"http://127.0.0.1:(\d+)", process.stderr.readline()).group(0, 1)

            def translate_text(q, api_key="private-key"):
                fields = {"q": q, "source": "en", "target": "de", "api_key": api_key}
                return requests.post(f"{url}/translate", params=fields, timeout=TIMEOUT_SECONDS)

            assert translate_text("private text", "private-guess").status_code == 403
            assert translate_text("private CRASH").status_code == 500
            open_request = ThreadPoolExecutor(1).submit(translate_text, "private BLOCK")
            assert process.stdout.readline() == "blocked\n"
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: not is_listening(int(port)))
            log = "".join(process.communicate("\n", TIMEOUT_SECONDS))
        finally:
            process.kill()
    assert open_request.result().json() == {"translatedText": "de:PRIVATE BLOCK"}
    assert process.returncode == 0
    assert "failed with ValueError" in log and not re.search("private[ +-]", log)


@pytest.mark.parametrize(
    "arguments",
    [("--host", "0.0.0.0"), ("--host", "::", "--api-key", ""), ("--allow-host", "proxy.example")],
)
def test_serve_needs_a_key_beyond_loopback(get_error, monkeypatch, arguments):
    monkeypatch.setattr("jaxformer.server.listener.bind_socket", None)
    assert "needs an API key" in get_error(*arguments)


def test_serve_reports_a_port_in_use_before_loading_models(get_error):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"Port {port} is in use" in get_error("--port", port)


def test_serve_refuses_connections_while_it_compiles(get_error, monkeypatch):
    with bind_socket("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]

    def report_port_state():
        raise UserError(f"is_listening={is_listening(port)}")

    translator = FakeTranslator("en>de")
    translator.precompile = report_port_state
    monkeypatch.setattr("jaxformer.cli.options.load_translator", lambda *_: translator)
    assert "is_listening=False" in get_error("--port", port)


def test_serve_names_the_missing_extra(get_error, monkeypatch):
    monkeypatch.delitem(sys.modules, "jaxformer.server.app")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "pip install 'jaxformer[serve]'" in get_error()
