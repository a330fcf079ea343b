import tempfile

import pytest
import requests

from tests.server.fakes import TIMEOUT_SECONDS, wait_until


def download_file(upload):
    return requests.get(upload.json()["translatedFileUrl"], timeout=TIMEOUT_SECONDS)


def test_html_file_is_served_as_an_attachment(server):
    upload = server.translate_file("../Seite ü.html", "<p>a <b>dog</b></p>", glossary='{"a": "x"}')
    response = download_file(upload)
    assert response.text == "<p>x <b>DOG</b></p>"
    assert response.headers["Content-Type"] == "application/octet-stream"
    expected = "attachment; filename*=utf-8''Seite%20%C3%BC.de.html"
    assert response.headers["Content-Disposition"] == expected


def test_text_file_keeps_its_layout(server):
    upload = server.translate_file("A.TXT", "\ufeff  a b \r\n\r\n\tsüß".encode(), source="auto")
    assert download_file(upload).content.decode() == "\ufeff  A B \r\n\r\n\tSÜSS"


@pytest.mark.parametrize(
    ("name", "content", "status_code", "expected"),
    [
        ("a.pdf", b"a", 400, "a.pdf does not have a supported extension: .txt, .html"),
        ("a.txt", "a\nü".encode("cp1252"), 400, "line 2: not valid utf-8. Save it as UTF-8."),
        ("a.html", "<p>ü".encode("cp1252"), 400, "Save it as UTF-8."),
        ("a.txt", b"a" * 51, 400, "51 characters, over the limit of 50"),
        ("a.txt", b" " * 101, 413, "101 bytes, over the limit of 100"),
    ],
)
def test_translate_file_explains_refusal(start_server, name, content, status_code, expected):
    server = start_server(max_file_bytes=100, max_file_characters=50)
    response = server.translate_file(name, content)
    assert response.status_code == status_code and expected in response.json()["error"]


def test_download_needs_its_own_token(server):
    urls = [server.translate_file("a.txt", "a").json()["translatedFileUrl"] for _ in range(2)]
    tokens = {url.split("/")[-2] for url in urls}
    assert len(tokens) == 2 and min(map(len, tokens)) >= 32
    assert server.send_request("GET", "/download_file/0/a.de.txt").status_code == 404


def test_download_expires(start_server):
    upload = start_server(download_ttl_seconds=0.05).translate_file("a.txt", "a")
    wait_until(lambda: download_file(upload).status_code == 404)


@pytest.mark.parametrize("limits", [{"max_download_bytes": 5}, {"max_download_count": 2}])
def test_full_store_deletes_the_oldest_download(start_server, limits):
    server = start_server(**limits)
    uploads = [server.translate_file("a.txt", "ab") for _ in range(3)]
    assert [download_file(upload).status_code for upload in uploads] == [404, 200, 200]


@pytest.mark.parametrize("api_key", ["secret", "wrong"])
def test_upload_is_deleted_before_the_response(start_server, monkeypatch, api_key):
    files = []

    def create_file(**options):
        files.append(tempfile.SpooledTemporaryFile(**options))  # noqa: SIM115
        return files[-1]

    monkeypatch.setattr("starlette.formparsers.SpooledTemporaryFile", create_file)
    start_server(api_key="secret").translate_file("a.txt", "a", api_key=api_key)
    assert [file.closed for file in files] == [True]
