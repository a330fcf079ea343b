"""Downloads, from a mock hub on loopback."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

from jaxformer.errors import UserError
from jaxformer.interop import load_model
from tests.fixtures.servers import reject_handshake


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path.rpartition("/")[2]))
        _, _, model, _, revision, name = map(unquote, self.path.split("/"))
        path = self.server.directory / model / ("" if revision == "main" else revision) / name
        content = path.read_bytes() if path.is_file() else b""
        self.send_response(403 if model == "blocked" else 200 if content else 404)
        if not content and model not in ("blocked", "mirrored"):
            missing = "EntryNotFound" if path.parent.is_dir() else "RepoNotFound"
            if revision != "main" and not path.parent.is_dir():
                missing = "RevisionNotFound"
            self.send_header("X-Error-Code", missing)
        self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.directory, server.requests = tmp_path, []
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)  # whatever the environment says
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def get_downloaded_files(hub):
    return {name for method, name in hub.requests if method == "GET"}


def test_hub_downloads_only_required_files_once(hub, t5):
    (t5 / "pytorch_model.bin").write_text("the same weights again")
    assert load_model("hf://owner/t5").config == load_model(t5).config
    assert get_downloaded_files(hub) == {
        "config.json",
        "generation_config.json",
        "spiece.model",
        "tokenizer_config.json",
        "model.safetensors",
    }
    hub.requests.clear()
    load_model("hf://owner/t5")
    assert hub.requests == []


def test_hub_caches_missing_files(hub, marian):
    (marian / "tokenizer_config.json").unlink()
    assert load_model("hf://owner/marian").target == "und"
    hub.requests.clear()
    load_model("hf://owner/marian")
    assert hub.requests == []


def test_hub_rejects_unknown_architecture_before_downloading_weights(hub, t5):
    (t5 / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="'bert' model"):
        load_model("hf://owner/t5")
    assert get_downloaded_files(hub) == {"config.json"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("owner/t5", "There is no directory"), ("hf://a/b/c", "Write hf://OWNER"), ("hf://", "Write")],
)
def test_invalid_model_name_makes_no_request(hub, t5, name, message):
    with pytest.raises(UserError, match=message):
        load_model(name)
    assert hub.requests == []


def test_hub_reports_missing_or_unreachable_model(hub, monkeypatch):
    with pytest.raises(UserError, match="no public model hf://owner/typo"):
        load_model("hf://owner/typo")
    with pytest.raises(UserError, match=r"Cannot download config.json of hf://owner/blocked.*403"):
        load_model("hf://owner/blocked")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="Cannot download"):
        load_model("hf://owner/t5")


def test_hub_reports_failed_xet_transfer(hub, t5, monkeypatch):
    def fail_transfer(*arguments, **options):
        raise RuntimeError("Data processing error: CAS service error\nbacktrace")

    monkeypatch.setattr("huggingface_hub.file_download.http_get", fail_transfer)
    with pytest.raises(UserError, match=r"config.json of hf://owner/t5 \(.*CAS service error\)"):
        load_model("hf://owner/t5")


def test_hub_reports_tls_error(hub, monkeypatch):
    """The mock speaks plain HTTP, so the handshake fails."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace("http:", "https:")
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
    monkeypatch.setattr(Handler, "handle", reject_handshake)
    with pytest.raises(UserError, match="TLS error: "):
        load_model("hf://owner/t5")


def test_hub_loads_revision(hub, marian, tmp_path):
    pull_request = shutil.copytree(marian, tmp_path / "copy")
    (marian / "model.safetensors").unlink()
    shutil.move(pull_request, marian / "refs" / "pr" / "26")
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        load_model("hf://owner/marian")
    assert load_model("hf://owner/marian@refs/pr/26").target == "de"
    hub.requests.clear()
    load_model("hf://owner/marian@refs/pr/26")
    assert hub.requests == []
    with pytest.raises(UserError, match="has no revision 'v2'"):
        load_model("hf://owner/marian@v2")


def test_mirror_without_error_codes_serves_model_online_and_offline(hub, t5, monkeypatch, caplog):
    t5.rename(t5.with_name("mirrored"))
    expected = load_model("hf://owner/mirrored").tokenizer.fingerprint
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_model("hf://owner/mirrored").tokenizer.fingerprint == expected
    assert "tokenizer.json of hf://owner/mirrored is not cached" in caplog.text
