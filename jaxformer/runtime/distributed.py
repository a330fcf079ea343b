"""Multi-host runs: joining the hosts, and making them succeed or fail together."""

import json
import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from jaxformer.errors import UserError
from jaxformer.runtime.compiler import GPU_OPTIONS
from jaxformer.runtime.rendezvous import wait_for_hosts

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MESSAGE_BYTES = 8192
_MAX_ERROR_LENGTH = 600


def join_hosts(coordinator: str | None, host_count: int | None, host_index: int | None) -> None:
    """Joins a multi-host run. Without `coordinator`, reads the hosts from Slurm or Cloud TPU."""
    # JAX's preemption service would consume SIGTERM, which training handles itself.
    jax.config.update("jax_enable_preemption_service", False)
    # A multi-host `pmap` takes no compiler options. The user's own flags come last, and win.
    flags = [f"--{name}={str(value).lower()}" for name, value in GPU_OPTIONS.items()]
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    try:
        if coordinator is None:
            jax.distributed.initialize()
        else:
            _connect_to_coordinator(coordinator, host_count, host_index)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Cannot join the other hosts: {error}") from error


def _connect_to_coordinator(address: str, host_count: int | None, host_index: int | None) -> None:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"--coordinator must be HOST:PORT, such as node0:7000, not {address}.")
    assert host_count and host_index is not None
    wait_for_hosts(host, int(port), host_count, host_index)
    jax.distributed.initialize(
        address,
        host_count,
        host_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,  # The default is every interface.
    )
    if host in ("localhost", "127.0.0.1", "[::1]"):
        _bind_cpu_collectives(host.strip("[]"))


def _bind_cpu_collectives(host: str) -> None:
    """Makes Gloo listen on `host` and not on the machine's name. JAX has no public setting."""
    try:
        from jax._src import distributed, xla_bridge
        from jaxlib import _jax

        assert distributed.global_state.client
        gloo = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=host)
        make_client = partial(xla_bridge.make_cpu_client, gloo)
        xla_bridge.register_backend_factory("cpu", make_client, fail_quietly=False)
    except (ImportError, AttributeError, TypeError):
        logger.warning(f"With jax {jax.__version__}, CPU collectives cannot be bound to {host}.")


def is_primary_host() -> bool:
    return jax.process_index() == 0


def run_on_all_hosts(function: Callable[[], T]) -> T:
    """Calls `function` on each host. If it raises on one host, all hosts raise."""
    if jax.process_count() == 1:
        return function()
    try:
        result = function()
    except Exception as error:
        _all_gather(f"Host {jax.process_index()} stopped: {error}"[:_MAX_ERROR_LENGTH])
        raise
    if failures := list(filter(None, _all_gather(None))):
        raise UserError(failures[0])
    return result


def run_on_primary_host(function: Callable[[], T]) -> T:
    """Calls `function` on host 0 and broadcasts its result, which must be a small JSON value."""
    if jax.process_count() == 1:
        return function()
    return _all_gather(run_on_all_hosts(lambda: function() if is_primary_host() else None))[0]


def _all_gather(value: Any) -> list[Any]:
    """Returns every host's `value`. Messages have a fixed size, so this compiles once."""
    from jax.experimental.multihost_utils import process_allgather

    message = np.frombuffer(json.dumps(value).encode().ljust(_MESSAGE_BYTES), np.uint8)
    return [json.loads(row.tobytes()) for row in process_allgather(message)]
