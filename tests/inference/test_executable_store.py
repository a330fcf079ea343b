"""The executable store skips tracing and never changes a result."""

import shutil
import sys
from pathlib import Path

import jax
import pytest

from jaxformer.config import DecodeConfig
from jaxformer.inference import engine, executables, streams
from jaxformer.inference.requests import DecodeRequest
from jaxformer.runtime import compilation_cache
from tests.reference.compiling import disable_engine_optimization
from tests.reference.inputs import make_random_model

pytestmark = pytest.mark.cpu_only
unoptimized = pytest.fixture(disable_engine_optimization, autouse=True)


@pytest.fixture
def run_cold(monkeypatch):
    """Decodes as a new process would. Returns the results and the number of traced functions."""
    monkeypatch.setattr(compilation_cache, "_directory", None)
    traces, original = [], executables.get_compiler_options
    monkeypatch.setattr(executables, "get_compiler_options", lambda: traces.append(1) or original())

    def run_cold(directory, precision="float32", beam=1, request_count=1, **settings):
        compilation_cache._loaded.clear()
        compilation_cache._unsaved.clear()
        traces.clear()
        if directory:
            compilation_cache.enable_executable_store(directory)
        generate = engine.Engine(
            make_random_model(n_layer=1, **settings), precision, devices=1
        ).generate
        config = DecodeConfig(max_length=6, min_length=3, beam=beam)
        return generate([DecodeRequest([5, 6, 7, 2])] * request_count, config), len(traces)

    return run_cold


@pytest.fixture
def no_jax_cache():
    previous = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    yield
    jax.config.update("jax_compilation_cache_dir", previous)


def test_store_skips_tracing_and_replaces_corrupt_entries(run_cold, tmp_path):
    expected, trace_count = run_cold(tmp_path)
    assert trace_count == 3
    assert run_cold(tmp_path) == (expected, 0)
    truncated, flipped, _ = tmp_path.glob("*/*")
    truncated.write_bytes(truncated.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    assert run_cold(tmp_path) == (expected, 2)
    assert run_cold(tmp_path) == (expected, 0)


def test_store_tolerates_unwritable_directory(run_cold, tmp_path):
    (tmp_path / "file").touch()
    assert run_cold(tmp_path / "file" / "store") == run_cold(tmp_path / "store")


def test_store_falls_back_to_compiling_without_serialization_api(run_cold, tmp_path, monkeypatch):
    expected = run_cold(tmp_path)
    monkeypatch.setitem(sys.modules, "jax.experimental.serialize_executable", None)
    assert run_cold(tmp_path) == expected


@pytest.mark.usefixtures("no_jax_cache")
@pytest.mark.parametrize("directory", [None, "store", "file/store"])
def test_second_core_loads_executables_of_first(run_cold, tmp_path, monkeypatch, directory):
    (tmp_path / "file").touch()
    monkeypatch.setattr(streams, "count_cpu_cores", lambda: 2)
    results, trace_count = run_cold(directory and tmp_path / directory, request_count=32)
    assert results == [results[0]] * 32
    assert [len(keys) for keys in compilation_cache._loaded.values()] == [trace_count] * 2


def test_store_key_includes_model_precision_and_decode_settings(run_cold, tmp_path):
    run_cold(tmp_path, activation="relu")
    assert run_cold(tmp_path, activation="swish")[1] == 3
    assert run_cold(tmp_path, activation="relu", precision="bfloat16")[1] == 3
    assert run_cold(tmp_path, activation="relu", beam=2)[1] == 2


def test_source_edit_invalidates_store(run_cold, tmp_path, monkeypatch):
    package = Path(compilation_cache.__file__).parents[1]
    copy = shutil.copytree(package, tmp_path / "code", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(compilation_cache, "__file__", copy / "runtime" / "compilation_cache.py")
    expected, _ = run_cold(tmp_path / "store")
    assert run_cold(tmp_path / "store") == (expected, 0)
    (copy / "model" / "attention.py").write_text("# changed")
    assert run_cold(tmp_path / "store") == (expected, 3)
    assert run_cold(tmp_path / "store") == (expected, 0)
