import socketserver
import ssl
import threading

import pytest

from jaxformer.config import Download
from jaxformer.data.download import describe_download_error, download_corpus
from jaxformer.errors import UserError
from tests.fixtures.servers import reject_handshake


def test_download_reports_tls_error(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(socketserver.StreamRequestHandler):
        handle = reject_handshake

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_address[1]}"
        with pytest.raises(UserError, match=r"train\.en: TLS error: .*--data"):
            download_corpus(Download(url=url, sha256={"train.en": "0" * 64}))


def test_describe_download_error_names_certificate_problem():
    error = OSError("Max retries exceeded")
    error.__cause__ = ssl.SSLCertVerificationError(1, "certificate verify failed")
    error.__cause__.verify_message = "certificate has expired"
    assert describe_download_error(error) == "TLS error: certificate has expired"
