import json
import socket
from http.client import HTTPResponse

import pytest

from tests.server.fakes import TIMEOUT_SECONDS


def send_incomplete_request(server, headers, body=b"", path="/translate"):
    """Returns the status code and the error that arrive while the body is still incomplete."""
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"
        connection.sendall(head.encode() + body)
        with HTTPResponse(connection) as response:
            response.begin()
            return response.status, json.load(response)["error"]


def test_host_header_must_name_loopback(server):
    for host in ("localhost:5000", "LOCALHOST", "127.0.0.1", "[::1]:5000"):
        assert server.send_request("GET", "/", headers={"Host": host}).ok, host
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "[", ""):
        assert server.send_request("GET", "/", headers={"Host": host}).status_code == 403, host


def test_allowed_host_is_accepted(start_server):
    server = start_server(api_key="secret", allowed_hosts=["Proxy.example"])
    assert server.send_request("GET", "/", headers={"Host": "proxy.example:443"}).ok
    assert server.send_request("GET", "/", headers={"Host": "other.example"}).status_code == 403


def test_other_origins_are_refused_without_a_key(server):
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert server.translate_text("a", headers={"Origin": origin}).status_code == 403
    assert not server.translator.calls
    assert server.translate_text("a", headers={"Origin": server.url}).ok


def test_other_origins_are_allowed_with_the_key(start_server):
    server, headers = start_server(api_key="secret"), {"Origin": "https://other.example"}
    assert server.translate_text("a", headers).status_code == 403
    response = server.translate_text("a", headers, api_key="secret")
    assert response.ok and response.headers["Access-Control-Allow-Origin"] == "*"
    headers |= {"Access-Control-Request-Method": "POST"}
    headers |= {"Access-Control-Request-Headers": "content-type"}
    assert server.send_request("OPTIONS", "/translate", headers=headers).ok


def test_every_post_route_needs_the_key(start_server):
    server = start_server(api_key="sécret")
    for path in ("/translate", "/translate_file", "/detect"):
        for key in (None, "", "sécre", "sécret ", "\ud800", ["sécret"], True):
            response = server.send_request("POST", path, json={"api_key": key})
            assert response.status_code == 403 and "API key" in response.json()["error"]
    assert server.translate_text("a", api_key="sécret").ok


def test_declared_body_size_is_refused_before_the_body_arrives(server):
    result = send_incomplete_request(server, "Content-Length: 1000001")
    assert result == (413, "The request body is over the limit of 1,000,000 bytes.")
    result = send_incomplete_request(server, "Content-Length: 11000001", path="/translate_file")
    assert result == (413, "The file is over the limit of 10,000,000 bytes.")


def test_chunked_body_is_refused_at_the_limit(start_server):
    server, chunks = start_server(max_body_bytes=5), b"3\r\nabc\r\n" * 2
    assert send_incomplete_request(server, "Transfer-Encoding: chunked", chunks)[0] == 413


def test_stalled_body_times_out(start_server):
    server = start_server(body_timeout_seconds=0.05)
    assert send_incomplete_request(server, "Content-Length: 10", b"q=")[0] == 408


@pytest.mark.parametrize("path", ["/", "/docs", "/missing"])
def test_content_security_policy_allows_only_this_origin(server, path):
    policy = server.send_request("GET", path).headers["Content-Security-Policy"]
    sources = {source for directive in policy.split(";") for source in directive.split()[1:]}
    assert policy.startswith("default-src 'none'") and sources == {"'none'", "'self'", "data:"}
