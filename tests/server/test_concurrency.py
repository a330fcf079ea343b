import socket

import pytest

from jaxformer.server.batcher import Batcher
from tests.server.fakes import wait_until


@pytest.fixture
def futures(monkeypatch):
    """The future of each job that reaches the batcher."""
    futures, submit_job = [], Batcher.submit_job

    def record_job(*arguments):
        future = submit_job(*arguments)
        futures.append(future)
        return future

    monkeypatch.setattr(Batcher, "submit_job", record_job)
    return futures


def test_concurrent_requests_share_batches_by_direction_and_glossary(server, futures):
    server.block_translator()
    cases = {
        "de:A": ("a", {}),
        "de:B": ("b", {}),
        "fr:C": ("c", {"target": "fr"}),
        "de:x": ("d", {"glossary": {"d": "x"}}),
        "de:y": ("d", {"glossary": {"d": "y"}}),
    }
    calls = [server.start_call(server.translate_text, q, **fields) for q, fields in cases.values()]
    wait_until(lambda: len(futures) == 1 + len(cases))
    server.translator.gate.set()
    assert [call.result().json()["translatedText"] for call in calls] == list(cases)
    batches = sorted(sorted(call.texts) for call in server.translator.calls[1:])
    assert batches == [["a", "b"], ["c"], ["d"], ["d"]]
    assert {call.thread for call in server.translator.calls} == {"batcher"}


def test_failing_request_leaves_its_batch_intact(server, futures):
    server.block_translator()
    calls = [server.start_call(server.translate_text, q) for q in ("a", "CRASH", "REJECT", "b")]
    wait_until(lambda: len(futures) == 5)
    server.translator.gate.set()
    assert [call.result().status_code for call in calls] == [200, 500, 400, 200]


def test_disconnect_drops_queued_work(server, futures):
    server.block_translator()
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        request = b"POST /translate?q=a&source=en&target=de HTTP/1.1\r\nHost: localhost\r\n\r\n"
        connection.sendall(request)
        wait_until(lambda: len(futures) == 2)
    wait_until(futures[1].cancelled)
    server.translator.gate.set()
    assert server.translate_text("b").ok
    assert [call.texts for call in server.translator.calls] == [["BLOCK"], ["b"]]


def test_full_queue_answers_429_at_once_and_recovers(start_server):
    server = start_server(max_open_requests=1)
    blocked = server.block_translator()
    response = server.translate_text("a")
    assert response.status_code == 429 and response.headers["Retry-After"] == "1"
    assert "limit of 1 open requests" in response.json()["error"]
    assert server.send_request("GET", "/health").ok
    server.translator.gate.set()
    assert blocked.result().ok and server.translate_text("a").ok


def test_file_limit_leaves_room_for_text(start_server, futures):
    server = start_server(max_open_files=1)
    upload = server.start_call(server.translate_file, "a.txt", "BLOCK")
    wait_until(server.translator.blocked.is_set)
    assert server.translate_file("b.txt", "b").status_code == 429
    text = server.start_call(server.translate_text, "c")
    wait_until(lambda: len(futures) == 2)
    server.translator.gate.set()
    assert upload.result().ok and text.result().ok
