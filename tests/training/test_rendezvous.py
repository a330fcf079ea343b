"""Hosts that cannot meet get a message, before JAX could crash. Everything is on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from jaxformer import UserError
from jaxformer.runtime import rendezvous
from jaxformer.runtime.distributed import join_hosts
from jaxformer.runtime.rendezvous import wait_for_hosts


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(rendezvous, "JOIN_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(rendezvous, "CONNECTION_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(rendezvous, "RETRY_INTERVAL_SECONDS", 0.01)
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: pytest.fail("JAX ran"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_hosts(port, *hosts):
    """Returns the error message of each (host count, host index), or `None`."""
    with ThreadPoolExecutor(len(hosts)) as pool:
        futures = [pool.submit(wait_for_hosts, "localhost", port, *host) for host in hosts]
    return [str(future.exception()) for future in futures]


def test_wait_for_hosts_returns_and_frees_port(port, monkeypatch):
    monkeypatch.setattr(rendezvous, "JOIN_TIMEOUT_SECONDS", 60)
    assert run_hosts(port, (3, 2), (3, 1), (3, 0)) == ["None"] * 3
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("host_index", [0, 1])
def test_join_hosts_refuses_name_that_resolves_to_loopback(port, monkeypatch, host_index):
    entry = socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.1.1", port)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [entry])
    with pytest.raises(UserError, match=r"node0:\d+ resolves to the loopback address 127\.0\.1\.1"):
        join_hosts(f"node0:{port}", 2, host_index)


def test_join_hosts_reports_unknown_name(port, monkeypatch):
    def raise_unknown_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", raise_unknown_name)
    for host_index in (0, 1):
        with pytest.raises(UserError, match="Name or service not known"):
            join_hosts(f"node0:{port}", 2, host_index)


@pytest.mark.parametrize(
    ("host_index", "message"), [(0, "Address already in use"), (1, "No coordinator answered")]
)
def test_join_hosts_reports_port_in_use(port, host_index, message):
    with socket.create_server(("127.0.0.1", port)), pytest.raises(UserError, match=message):
        join_hosts(f"127.0.0.1:{port}", 2, host_index)


def test_join_hosts_reports_missing_coordinator(port, caplog):
    caplog.set_level("INFO", "jaxformer")
    with pytest.raises(UserError, match=r"No coordinator answered .* Connection refused"):
        join_hosts(f"127.0.0.1:{port}", 2, 1)
    assert "Waiting up to 0.3 s for the coordinator" in caplog.text


def test_wait_for_hosts_reports_missing_and_misconfigured_hosts(port, monkeypatch):
    monkeypatch.setattr(rendezvous, "JOIN_TIMEOUT_SECONDS", 2)
    primary, *duplicates, other_count = run_hosts(port, (3, 0), (3, 1), (3, 1), (4, 2))
    assert primary.startswith("No host with --host-index 2 reached")
    assert sorted(duplicates) == ["Another host also has --host-index 1.", primary]
    assert other_count == "Host 0 has --hosts 3, and this host --hosts 4."
