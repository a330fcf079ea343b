"""The executable store: compiled functions in memory and on disk, looked up without tracing.

JAX's persistent cache is keyed by the traced computation, and tracing dominates a short command.
"""

import gzip
import hashlib
import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial, update_wrapper
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

import jax
from jax.stages import Compiled

from jaxformer.files import is_empty_directory, write_file_atomically
from jaxformer.runtime.cache_directory import (
    is_writable_by_others,
    mark_entry_used,
    prune_entries,
    skip_jax_cache_writes,
)
from jaxformer.runtime.devices import Device, get_cpu_flags

Compiler = Callable[[Callable], Compiled]

MAX_LOADED = 64
"""Executables in memory per device. A large file needs up to 50."""
_HASH_PATTERN = "[0-9a-f]" * 32

_directory: Path | None = None
_loaded: dict[Device, dict[Hashable, Compiled]] = {}
_unsaved: dict[str, bytes] = {}
"""Serialized executables that are not on disk, for the other per-core CPU clients to load."""
_compilation_locks: WeakValueDictionary[str, Lock] = WeakValueDictionary()
_lock = Lock()
"""Guards changes to these dictionaries, whose entries are ordered by their last use."""


def enable_executable_store(directory: Path) -> None:
    """Saves executables under `directory`. A change to jaxformer or a library invalidates them."""
    global _directory
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [(file.read_bytes(), file.stat().st_mtime_ns) for file in files if file.is_file()]
    versions = [version(name) for name in ("flax", "jax", "jaxlib", "numpy")]
    flags = sorted(get_cpu_flags()), os.environ.get("XLA_FLAGS")
    _directory = directory / _hash_values(sources, versions, flags)
    _prune_store(directory)


def get_executable(
    function: Callable, key: Hashable, device: Device, compiler: Compiler
) -> Compiled:
    """Returns a cached executable, or else compiles one. Threads never duplicate a compilation.

    Args:
        function: The function to compile.
        key: Identifies the function, its static arguments and its shapes; on disk, by its `repr`.
        device: The device that runs the executable.
        compiler: Compiles `function`, or a renamed copy of it, for `device`.
    """
    loaded = _loaded.setdefault(device, {})
    if (executable := loaded.get(key)) is None:
        name = _hash_values(key, device.id, sorted(jax.config.values.items()))
        if (executable := _load_executable(name, device)) is None:
            with _lock:
                compilation_lock = _compilation_locks.setdefault(name, Lock())
            with compilation_lock:
                executable = loaded.get(key) or _load_executable(name, device)
                executable = executable or _build_executable(function, name, device, compiler)
                _insert_recent(loaded, key, executable)
    _insert_recent(loaded, key, executable)
    return executable


def _insert_recent(entries: dict, key: Hashable, value: Any) -> None:
    """Makes `key` the most recently used, and evicts the least recently used above `MAX_LOADED`."""
    with _lock:
        entries.pop(key, None)
        entries[key] = value
        while len(entries) > MAX_LOADED:
            del entries[next(iter(entries))]


def _load_executable(name: str, device: Device) -> Compiled | None:
    # The entry may be missing or fail gzip's checksum, or JAX may have moved this API.
    with suppress(Exception):
        from jax.experimental.serialize_executable import deserialize_and_load

        if content := _unsaved.get(name) or _read_entry(name):
            serialized, in_tree, out_tree = pickle.loads(gzip.decompress(content))
            return deserialize_and_load(serialized, in_tree, out_tree, device.client, [device])
    return None


def _read_entry(name: str) -> bytes | None:
    if _directory is None:
        return None
    with (_directory / name).open("rb") as file:
        if is_writable_by_others(os.fstat(file.fileno())):
            return None
        mark_entry_used(_directory / name)
        return file.read()


def _build_executable(
    function: Callable, name: str, device: Device, compiler: Compiler
) -> Compiled:
    # JAX's in-memory caches keep an executable for as long as its function exists.
    copy = update_wrapper(partial(function), function)
    use_jax_cache = _directory is None and jax.config.values["jax_compilation_cache_dir"]
    if use_jax_cache or device.platform != "cpu":
        return compiler(copy)
    try:
        from jax.experimental.serialize_executable import serialize
    except ImportError:
        return compiler(copy)
    # An executable from JAX's persistent cache cannot be serialized. A random name forces a miss.
    copy.__name__ += os.urandom(4).hex()
    with skip_jax_cache_writes():
        executable = compiler(copy)
    content = gzip.compress(pickle.dumps(serialize(executable)), compresslevel=1)
    if not _write_entry(name, content):
        _insert_recent(_unsaved, name, content)
    return executable


def _write_entry(name: str, content: bytes) -> bool:
    """Returns whether the entry is now on disk."""
    if _directory is None:
        return False
    try:
        _directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _directory.mkdir(mode=0o700, exist_ok=True)
        (_directory / name).unlink(missing_ok=True)  # Else the new entry inherits its permissions.
        with write_file_atomically(_directory / name) as path:
            path.chmod(0o600)
            path.write_bytes(content)
    except OSError:
        return False
    _prune_store(_directory.parent)
    return True


def _prune_store(root: Path) -> None:
    """`root` has a subdirectory for each version of the code."""
    with suppress(OSError):
        versions = [path for path in root.glob(_HASH_PATTERN) if not path.is_symlink()]
        prune_entries(
            path for directory in versions for path in directory.glob(f"{_HASH_PATTERN}*")
        )
        for directory in versions:
            if directory != _directory and is_empty_directory(directory):
                directory.rmdir()


def _hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
