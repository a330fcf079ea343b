"""Gives SIGTERM the effect of SIGINT: a request to stop, or `KeyboardInterrupt`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A second SIGINT raises `KeyboardInterrupt`."""
    stop_event = threading.Event()

    def handle_signal(number: int, _: object) -> None:
        if stop_event.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop_event.set()

    with _install_handler(handle_signal, signal.SIGINT, signal.SIGTERM):
        yield stop_event


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM raise `KeyboardInterrupt`, so that `finally` blocks run as after Ctrl-C."""
    with _install_handler(signal.default_int_handler, signal.SIGTERM):
        yield


@contextmanager
def _install_handler(handler: Callable, *numbers: signal.Signals) -> Iterator[None]:
    # Only the main thread may install signal handlers.
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in previous_handlers.items():
            signal.signal(number, previous or signal.SIG_DFL)
