"""The listening socket, and uvicorn's settings."""

import errno
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from jaxformer.errors import UserError
from jaxformer.server.limits import Limits


def bind_socket(host: str, port: int) -> socket.socket:
    """Fails if another server listens on `port`. Refuses connections until `start_listening`."""
    with _report_socket_errors(host, port):
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        if os.name == "posix":  # Lets a restarted server bind. Windows would share a port in use.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        # Accepted sockets inherit this. Without it, a response's body waits for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        listener.bind((host, port))
    return listener


def start_listening(listener: socket.socket) -> str:
    """Returns the server's URL."""
    host, port = listener.getsockname()[:2]
    with _report_socket_errors(host, port):
        listener.listen()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(app: ASGIApp) -> uvicorn.Server:
    """On SIGTERM or SIGINT, the server's `run` finishes open requests and returns."""
    # Its warnings quote bytes of a malformed body, and uvicorn's access log has query strings.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    config = uvicorn.Config(
        app,
        access_log=False,
        log_config=None,
        log_level="error",
        server_header=False,
        ws="none",
        # Some clients send the text in the query string, which the other parsers limit to 64 kB.
        http="h11",
        h11_max_incomplete_event_size=Limits.max_body_bytes,
    )
    return uvicorn.Server(config)


@contextmanager
def _report_socket_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is in use. Pass another with --port.") from None
        raise UserError(f"Cannot listen on --host {host} --port {port}: {error}.") from None
