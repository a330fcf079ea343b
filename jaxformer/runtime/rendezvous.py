"""Waits until all hosts have reached the coordinator's address, before JAX uses that address.

`jax.distributed.initialize` crashes the process, with no exception, if the port is in use or a host
is missing. So host 0 first listens there itself. Every other host sends one line with its index and
the host count, and receives `ready` or an error message.
"""

import ipaddress
import logging
import os
import re
import socket
import time
from contextlib import ExitStack, suppress

from jaxformer.errors import UserError

logger = logging.getLogger(__name__)

JOIN_TIMEOUT_SECONDS = 300.0
CONNECTION_TIMEOUT_SECONDS = 5.0
RETRY_INTERVAL_SECONDS = 0.2
_MAX_LINE_BYTES = 1000
_PREFIX = "jaxformer "
_READY = "ready"


def wait_for_hosts(host: str, port: int, host_count: int, host_index: int) -> None:
    """Returns when all hosts have called it. Raises `UserError` if they cannot meet in time."""
    deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS
    peer = "the coordinator" if host_index else "the other hosts"
    logger.info(f"Waiting up to {JOIN_TIMEOUT_SECONDS:g} s for {peer} at {host}:{port}.")
    if host_index:
        _register_host(host, port, f"{host_index} {host_count}", deadline)
    else:
        _accept_hosts(host, port, host_count, deadline)


def _resolve_address(host: str, port: int) -> tuple[socket.AddressFamily, tuple]:
    """Returns the first address of `host` that is not loopback, unless `host` names loopback."""
    name = host.strip("[]")
    entries = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
    for family, *_, address in sorted(entries, key=lambda entry: entry[0] != socket.AF_INET):
        if name in ("localhost", address[0]) or not ipaddress.ip_address(address[0]).is_loopback:
            return family, address
    raise UserError(
        f"--coordinator {host}:{port} resolves to the loopback address {entries[0][4][0]}, which "
        "other machines cannot reach.\nGive host 0's network IP address, or "
        f"localhost:{port} if all hosts run on this machine."
    )


def _accept_hosts(host: str, port: int, host_count: int, deadline: float) -> None:
    try:
        family, address = _resolve_address(host, port)
        server = socket.create_server(address, family=family, backlog=host_count + 128)
    except OSError as error:
        is_lookup_error = isinstance(error, socket.gaierror) or not error.errno
        cause = error.strerror if is_lookup_error else os.strerror(error.errno or 0)
        raise UserError(
            f"Cannot listen on --coordinator {host}:{port}: {cause}.\n"
            "Give an address of the machine with --host-index 0, and a free port."
        ) from None
    connections: dict[int, socket.socket] = {}
    with ExitStack() as stack:
        with server:  # It closes before the replies, so that the hosts next reach JAX's service.
            while len(connections) < host_count - 1 and time.monotonic() < deadline:
                server.settimeout(RETRY_INTERVAL_SECONDS)
                with suppress(OSError):
                    connection = stack.enter_context(server.accept()[0])
                    _add_connection(connections, connection, host_count)
        missing = [str(index) for index in range(1, host_count) if index not in connections]
        failure = (
            f"No host with --host-index {', '.join(missing[:10])} reached {host}:{port} in "
            f"{JOIN_TIMEOUT_SECONDS:g} s. Start every host, and check that no firewall blocks it."
        )
        for connection in connections.values():
            _send_line(connection, failure if missing else _READY)
    if missing:
        raise UserError(failure)


def _add_connection(
    connections: dict[int, socket.socket], connection: socket.socket, host_count: int
) -> None:
    connection.settimeout(CONNECTION_TIMEOUT_SECONDS)
    if not (match := re.fullmatch(r"(\d+) (\d+)", _receive_line(connection))):
        connection.close()
        return
    index, count = map(int, match.groups())
    if count != host_count or not 0 < index < count:
        _send_line(connection, f"Host 0 has --hosts {host_count}, and this host --hosts {count}.")
        return
    if index in connections:  # The later one wins, since a host may have been restarted.
        _send_line(connections[index], f"Another host also has --host-index {index}.")
    connections[index] = connection


def _register_host(host: str, port: int, request: str, deadline: float) -> None:
    cause = "timed out"
    while (remaining := deadline - time.monotonic()) > 0:
        try:
            address = _resolve_address(host, port)[1][:2]
            timeout = min(remaining, CONNECTION_TIMEOUT_SECONDS)
            with socket.create_connection(address, timeout) as connection:
                _send_line(connection, request)
                # Host 0 replies when the last host arrives, or at its own deadline.
                connection.settimeout(JOIN_TIMEOUT_SECONDS + CONNECTION_TIMEOUT_SECONDS)
                if (reply := _receive_line(connection)) == _READY:
                    return
            if reply:
                raise UserError(reply)
            cause = "another program has that port, or host 0 stopped"
        except OSError as error:  # Host 0, or its DNS entry, may not exist yet.
            cause = error.strerror or str(error)
        time.sleep(RETRY_INTERVAL_SECONDS)
    raise UserError(
        f"No coordinator answered at {host}:{port} in {JOIN_TIMEOUT_SECONDS:g} s: {cause}.\n"
        "Start the host with --host-index 0, and check --coordinator and the firewall."
    )


def _send_line(connection: socket.socket, text: str) -> None:
    with suppress(OSError):  # The peer has exited.
        connection.sendall(f"{_PREFIX}{text}\n".encode())


def _receive_line(connection: socket.socket) -> str:
    """Returns the text that `_send_line` sent, or an empty string for any other data."""
    with connection.makefile("rb") as file:
        line = file.readline(_MAX_LINE_BYTES).decode(errors="replace")
    return line.removeprefix(_PREFIX).strip() if line.startswith(_PREFIX) else ""
