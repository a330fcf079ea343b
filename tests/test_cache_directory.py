"""The compilation cache's limits, in memory and on disk, and its permission checks."""

import gc
import os
import time
from pathlib import Path

import jax
import pytest

from jaxformer.runtime import cache_directory, compilation_cache, process

pytestmark = pytest.mark.cpu_only
DAY = 24 * 3600


@pytest.fixture
def add_constant(monkeypatch):
    """Runs an executable from the store. Returns whether it had to be compiled."""
    for name, value in (("_directory", None), ("_loaded", {}), ("_unsaved", {})):
        monkeypatch.setattr(compilation_cache, name, value)

    def add_constant(constant):
        def add_for_cache_test(x):
            return x + constant

        def compile_function(function):
            compiled.append(constant)
            return jax.jit(function).lower(0).compile()

        compiled, device = [], jax.devices()[0]
        arguments = add_for_cache_test, constant, device, compile_function
        assert compilation_cache.get_executable(*arguments)(1).item() == constant + 1
        return bool(compiled)

    return add_constant


@pytest.fixture
def restore_jax_cache():
    previous = jax.config.jax_compilation_cache_dir
    yield
    jax.config.update("jax_compilation_cache_dir", previous)


def write_entry(path, age_days, size=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (time.time() - age_days * DAY,) * 2)
    return path


@pytest.mark.usefixtures("restore_jax_cache")
def test_memory_cache_frees_least_recently_used_executables(add_constant, monkeypatch):
    def count_live_executables():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(compilation_cache, "MAX_LOADED", 2)
    jax.config.update("jax_compilation_cache_dir", None)
    assert [add_constant(n) for n in (1, 2, 1, 3, 1)] == [True, True, False, True, False]
    live_count = count_live_executables()
    assert all(add_constant(n) for n in (4, 5, 6, 1))
    assert count_live_executables() <= live_count
    assert len(compilation_cache._unsaved) == 2


def test_store_writes_nothing_to_jax_cache(add_constant, tmp_path):
    compilation_cache.enable_executable_store(tmp_path)
    assert add_constant(1) and len(list(tmp_path.glob("*/*"))) == 1
    assert not list(Path(jax.config.jax_compilation_cache_dir).glob("*add_for_cache_test*"))


def test_store_replaces_entry_that_others_can_write(add_constant, tmp_path):
    compilation_cache.enable_executable_store(tmp_path)
    add_constant(1)
    (entry,) = tmp_path.glob("*/*")
    entry.chmod(0o666)
    for expected in (True, False):
        compilation_cache._loaded.clear()
        assert add_constant(1) == expected
    assert entry.stat().st_mode & 0o777 == 0o600


def test_store_evicts_least_recently_read_entry_above_limit(add_constant, tmp_path, monkeypatch):
    compilation_cache.enable_executable_store(tmp_path)
    assert add_constant(1) and add_constant(2)
    for entry in tmp_path.glob("*/*"):
        os.utime(entry, (time.time() - DAY,) * 2)
    monkeypatch.setattr(cache_directory, "MAX_CACHE_BYTES", 2.5 * entry.stat().st_size)
    compilation_cache._loaded.clear()
    assert not add_constant(1) and add_constant(3)
    compilation_cache._loaded.clear()
    assert [add_constant(n) for n in (1, 3, 2)] == [False, False, True]


@pytest.mark.usefixtures("add_constant", "restore_jax_cache")
@pytest.mark.parametrize("is_default", [True, False])
def test_startup_deletes_only_expired_entries_of_jaxformer(tmp_path, monkeypatch, is_default):
    monkeypatch.setattr(process, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(cache_directory, "validate_jax_cache_reads", lambda: None)
    (root := tmp_path / ("compiled" if is_default else "own")).mkdir(0o700)
    jax.config.update("jax_compilation_cache_dir", None if is_default else str(root))
    old_version = write_entry(root / "executables" / ("a" * 32) / ("b" * 32), age_days=31).parent
    old_jax_entry = write_entry(root / "jit_f-1-cache", age_days=31)
    kept = [write_entry(root / "jit_f-2-cache", 29), write_entry(root / "notes.txt", 99)]
    process._enable_compilation_cache(use_executable_store=True)
    assert all(path.exists() for path in kept) and not old_version.exists()
    assert old_jax_entry.exists() != is_default


@pytest.mark.usefixtures("add_constant", "restore_jax_cache")
@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770])
def test_directory_that_others_can_write_is_not_used(tmp_path, monkeypatch, caplog, mode):
    monkeypatch.setattr(cache_directory, "_is_private_group", lambda _: False)
    tmp_path.chmod(mode)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    process._enable_compilation_cache(use_executable_store=True)
    assert jax.config.jax_compilation_cache_dir is None and compilation_cache._directory is None
    assert "other users can write to it" in caplog.text
