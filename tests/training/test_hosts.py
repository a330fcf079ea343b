"""Two real processes on loopback."""

import re
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest

from jaxformer import UserError
from jaxformer.runtime.distributed import join_hosts
from tests.training.support import (
    NO_DROPOUT,
    assert_close_run,
    list_checkpoints,
    make_signal_callback,
    read_files,
    wait_until,
)

pytestmark = pytest.mark.cpu_only


@contextmanager
def start_two_hosts(tiny, run, *settings):
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--hosts", "2"
    hosts = [tiny.start(run, *settings, *options, "--host-index", index) for index in "01"]
    try:
        yield hosts
    finally:
        for host in hosts:
            host.kill()
            host.communicate()


def list_socket_addresses(process):
    """Both ends of the process's TCP sockets, in the hexadecimal of Linux's tables."""
    own = {
        str(link.readlink()) for link in Path(f"/proc/{process.pid}/fd").glob("*") if link.exists()
    }
    rows = [
        row.split() for t in Path("/proc/net").glob("tcp*") for row in t.read_text().splitlines()
    ]
    rows = [row for row in rows if f"socket:[{row[9]}]" in own]
    listening = "0A"
    return {end.split(":")[0] for row in rows for end in row[1 : 2 if row[3] == listening else 3]}


def test_two_hosts_match_one_and_stop_together(tiny, tmp_path):
    run, alone = tmp_path / "run", tmp_path / "alone"
    settings = *NO_DROPOUT, "train.checkpoint_every=8", "train.max_steps=null"
    tiny.train(run, *settings, progress=make_signal_callback(1))
    with start_two_hosts(tiny, run, *settings) as (primary, other):
        wait_until(lambda: '"step": 4,' in (run / "metrics.jsonl").read_text(), primary)
        ends = list_socket_addresses(primary) | list_socket_addresses(other)
        wait_until((run / "checkpoints" / "8").exists, primary)
        other.terminate()
        errors = [host.communicate(timeout=200)[1] for host in (primary, other)]
        assert (primary.returncode, other.returncode) == (130, 130), errors
    stop = list_checkpoints(run)[-1]
    assert f"Stopped at step {stop}." in errors[0] and "Stopped" not in errors[1]
    assert "Traceback" not in "".join(errors)
    assert ends or sys.platform != "linux"
    assert all(end.endswith("0100007F") for end in ends), "not all on 127.0.0.1"

    for directory in (run, alone):
        tiny.train(directory, *settings, f"train.max_steps={stop + 1}")
    assert_close_run(run, alone)


def test_primary_host_error_stops_all_hosts(tiny, finished_run):
    before = read_files(finished_run / "checkpoints")
    with start_two_hosts(tiny, finished_run, "train.seed=1") as hosts:
        for host in hosts:
            _, errors = host.communicate(timeout=200)
            assert host.returncode == 1 and "Traceback" not in errors
            assert re.search(r"Error: .*train\.seed was 0, not 1", errors)
    assert read_files(finished_run / "checkpoints") == before


@pytest.fixture
def join_calls(monkeypatch):
    """Records the calls that would join a cluster, and makes none."""
    calls = []
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr("jaxformer.runtime.distributed._bind_cpu_collectives", calls.append)
    monkeypatch.setattr("jaxformer.runtime.distributed.wait_for_hosts", lambda *_: None)
    return calls


def test_join_hosts_detects_cluster_only_without_coordinator(join_calls):
    join_hosts(None, None, None)
    join_hosts("127.0.0.1:7000", 2, 1)
    only_there = {
        "cluster_detection_method": "deactivate",
        "coordinator_bind_address": "127.0.0.1:7000",
    }
    assert join_calls == [((), {}), (("127.0.0.1:7000", 2, 1), only_there), "127.0.0.1"]


@pytest.mark.parametrize("coordinator", ["127.0.0.1", ":7000", "127.0.0.1:70000"])
def test_join_hosts_refuses_invalid_coordinator(join_calls, coordinator):
    with pytest.raises(UserError, match="HOST:PORT"):
        join_hosts(coordinator, 2, 0)
    assert not join_calls
