"""Log messages and progress. Both go to stderr, since stdout carries only results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jaxformer.cli.escaping import escape_control_characters
from jaxformer.runtime.progress import ProgressMeter as ProgressMeter


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up on each call: a progress bar replaces sys.stderr to print messages above itself.
        sys.stderr.write(f"{label}{escape_control_characters(record.getMessage())}\n")


@contextmanager
def log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("jaxformer"), _StderrHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
