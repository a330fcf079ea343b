"""Refuses an output that would destroy an input, a model or a read-only file."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from jaxformer.errors import UserError

_MODEL_MARKERS = ("*.safetensors", "pytorch_model*.bin", "run.json")
"""A directory with one of these is a model or a run."""
_MODEL_FILES = (
    *_MODEL_MARKERS,
    *("model.json", "*config.json", "config.yaml", "*.index.json", "metrics.*"),
    *("tokenizer*.json", "*tokens*.json", "vocab.json", "*.model", "*.spm"),
)


def stat_stream(stream: IO | None) -> os.stat_result | None:
    """Returns the status of the regular file that `stream` has open, or else None."""
    with suppress(OSError, ValueError):
        if stream and stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            return status
    return None


def check_not_input(
    name: str, status: os.stat_result | None, inputs: Sequence[Path | None]
) -> None:
    """Raises `UserError` if the output `name` with `status` is stdin or one of `inputs`."""
    statuses = [stat_stream(sys.stdin), *(path.stat() for path in inputs if path and path.exists())]
    if status and any(os.path.samestat(status, other) for other in statuses if other):
        raise UserError(f"{name} is also the input. Write the output to another file.")


def check_replaceable(path: Path, inputs: Sequence[Path | None]) -> None:
    """Raises `UserError` if `path` exists and must not be replaced."""
    if not path.exists():
        return
    if not path.is_file():
        kind = "a directory" if path.is_dir() else "not a regular file"
        raise UserError(f"--output {path} is {kind}. Pass the name of a file.")
    check_not_input(f"--output {path}", path.stat(), inputs)
    # The Hugging Face cache's files are symlinks, whose targets have other names.
    if _is_model_file(path.absolute()) or _is_model_file(path.resolve()):
        raise UserError(f"--output {path} is a file of a model. Write the output to another file.")
    if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):  # Root has every access.
        raise UserError(f"--output {path} is read-only. Make it writable, or choose another file.")


def _is_model_file(path: Path) -> bool:
    if not any(map(path.match, _MODEL_FILES)):
        return False
    is_in_run = (path.parent.parent / "run.json").is_file()
    return is_in_run or any(any(path.parent.glob(pattern)) for pattern in _MODEL_MARKERS)
