"""Atomic writes of files and directories, and JSON files that are validated against a schema."""

import errno
import filecmp
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from jaxformer.errors import UserError

T = TypeVar("T")


def write_bytes_atomically(path: Path, content: bytes) -> None:
    """Writes `content` to `path`. A crash leaves the old content or the new, never a part."""
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def write_file_atomically(path: Path, *, keep_partial: bool = False) -> Iterator[Path]:
    """Yields an empty temporary file, which replaces `path` if the block succeeds.

    Each writer gets its own temporary file; the last one to finish wins.

    Args:
        path: The destination. An existing file keeps its permissions.
        keep_partial: Whether a failure leaves the temporary file on disk, unless it is empty.
    """
    temporary_path = path.with_name(f"{path.name}.partial-{os.urandom(4).hex()}")
    temporary_path.touch(path.stat().st_mode | 0o600 if path.exists() else 0o666, exist_ok=False)
    try:
        yield temporary_path
        _sync_file(temporary_path)
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        if temporary_path.exists() and not (keep_partial and temporary_path.stat().st_size):
            temporary_path.unlink()


@contextmanager
def write_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yields an empty staging directory, whose files reach `directory` if the block succeeds.

    A crash leaves `directory` with all the old files, with all the new files, or absent.
    Concurrent writers run one after the other.

    Args:
        directory: The destination. Its files that the block does not write are preserved.
    """
    from filelock import FileLock

    staging, lock_path = (directory.with_name(f".{directory.name}.{x}") for x in ("draft", "lock"))
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock_path):
        try:
            shutil.rmtree(staging, ignore_errors=True)  # A killed process may have left one.
            staging.mkdir()
            yield staging
            for path in filter(Path.is_file, staging.rglob("*")):
                _sync_file(path)
            _publish_directory(staging, directory)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):  # filelock retries when it has locked an unlinked file.
                lock_path.unlink()


def _publish_directory(staging: Path, directory: Path) -> None:
    if not directory.exists():
        staging.rename(directory)
        return
    names = {path.name for path in staging.iterdir()}
    changed = names - set(filecmp.cmpfiles(staging, directory, names, shallow=False)[0])
    if len(changed) <= 1 and all((staging / name).is_file() for name in changed):
        # Training changes only the weights file: one rename, and `directory` is never absent.
        for name in changed:
            (staging / name).replace(directory / name)
        return
    previous = directory.with_name(f".{directory.name}.previous")
    shutil.rmtree(previous, ignore_errors=True)
    directory.rename(previous)
    staging.rename(directory)
    for name in {path.name for path in previous.iterdir()} - names:
        (previous / name).rename(directory / name)
    shutil.rmtree(previous)


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def report_write_errors(destination: Path | str, hint: str = "") -> Iterator[None]:
    """Converts an `OSError` to a `UserError` that names `destination` and ends with `hint`."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {destination}: {error.strerror or error}. {hint}"
        raise UserError(message.rstrip()) from error


def resolve_path(path: Path | str) -> Path:
    """Returns `path` as an absolute path without symlinks, or raises `UserError` if they loop."""
    path = Path(path).expanduser()
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise UserError(
                f"{path} leads to a loop of symlinks. Fix or remove the link."
            ) from None
    return Path(os.path.realpath(path))


def is_empty_directory(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def read_json(path: Path, schema: type[T]) -> T:
    """Parses `path` as `schema`, any type that pydantic validates, or raises `UserError`."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(schema).validate_json(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise UserError(f"{path} is damaged: {format_validation_error(error)}.") from error


def write_json(path: Path, value: Any) -> None:
    """Writes `value` as indented UTF-8 JSON. Not atomic: use it on a temporary path."""
    path.write_bytes(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")


def format_validation_error(error: Any) -> str:
    """Returns `field: message` for the first entry of a pydantic `ValidationError`."""
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
