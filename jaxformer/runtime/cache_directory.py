"""The compilation cache on disk: which entries are safe to load, and which are deleted."""

import logging
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax

logger = logging.getLogger(__name__)

MAX_CACHE_BYTES = 2**30
"""The limit for JAX's entries, and separately for the executable store's."""
MAX_UNUSED_SECONDS = 30 * 24 * 3600
JAX_ENTRY_SUFFIX = "-cache"


def prepare_cache_directory(directory: Path) -> bool:
    """Creates `directory`, and returns whether it is safe to run the code that it holds."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_shared = is_writable_by_others(directory.stat())
    except OSError:
        return False
    if is_shared:
        logger.warning(
            f"The compilation cache {directory} is not used, because other users can write to it. "
            "Delete it, or set JAX_COMPILATION_CACHE_DIR to a directory of your own."
        )
    return not is_shared


def is_writable_by_others(status: os.stat_result) -> bool:
    """Returns whether a user other than this one and root can change the file of `status`."""
    if os.name != "posix":
        return False
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_private_group(status.st_gid)


def _is_private_group(group_id: int) -> bool:
    """Many systems give each user a group of the same name, and a umask of 002."""
    import grp
    import pwd

    with suppress(KeyError):
        group, user = grp.getgrgid(group_id), pwd.getpwuid(os.geteuid()).pw_name
        return {group.gr_name, *group.gr_mem} == {user}
    return False


def prune_entries(paths: Iterable[Path]) -> None:
    """Deletes the expired entries, and the least recently used ones above `MAX_CACHE_BYTES`."""
    entries = []
    for path in paths:
        with suppress(OSError):  # Another process may be pruning too.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total_bytes, expiry_time = 0, time.time() - MAX_UNUSED_SECONDS
    for last_use_time, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > MAX_CACHE_BYTES or last_use_time < expiry_time:
            with suppress(OSError):
                path.unlink()


def mark_entry_used(path: Path) -> None:
    """Sets the modification time, since many file systems do not record access times."""
    with suppress(OSError):
        os.utime(path)


@cache
def validate_jax_cache_reads() -> None:
    """Deletes each damaged or unsafe entry that JAX looks up. JAX itself never replaces one."""
    try:
        from jax._src import compilation_cache

        read_entry = compilation_cache.get_executable_and_time
    except (ImportError, AttributeError):
        return

    def read_valid_entry(key: str, *arguments: Any, **options: Any) -> Any:
        directory = jax.config.values["jax_compilation_cache_dir"]
        if not directory or not (path := Path(directory, key + JAX_ENTRY_SUFFIX)).exists():
            return read_entry(key, *arguments, **options)
        # JAX creates entries with the umask's permissions, which a 0700 directory makes irrelevant.
        is_reachable = path.parent.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH)
        if not (is_reachable and is_writable_by_others(path.stat())):
            with suppress(Exception):
                mark_entry_used(path)
                return read_entry(key, *arguments, **options)
        path.unlink(missing_ok=True)
        return None, None

    compilation_cache.get_executable_and_time = read_valid_entry  # type: ignore[assignment]


@contextmanager
def skip_jax_cache_writes() -> Iterator[None]:
    """Keeps this thread's compilations out of JAX's cache. The public setting is process-wide."""
    try:
        from jax._src.config import persistent_cache_min_compile_time_secs
    except ImportError:
        yield
    else:
        with persistent_cache_min_compile_time_secs(float("inf")):
            yield
