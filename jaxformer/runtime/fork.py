"""Detects a forked child, in which JAX would wait forever for threads that only its parent has."""

import os

from jaxformer.errors import UserError

_owner_pid: int | None = None


def check_not_forked() -> None:
    """Raises `UserError` if this process was forked from one that had already called this."""
    global _owner_pid
    _owner_pid = _owner_pid or os.getpid()
    if _owner_pid != os.getpid():
        raise UserError(
            f"This process was forked after process {_owner_pid} had loaded a model, and JAX does "
            'not work after a fork. Use threads, or multiprocessing.get_context("spawn").'
        )
