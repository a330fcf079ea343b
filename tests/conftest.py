"""Tests run on four virtual CPU devices, or on JAXFORMER_TEST_PLATFORM, with a private cache."""

import os
import tempfile

import jax
import pytest

# Parallel workers and subprocesses inherit the directory, so each executable is compiled once.
if "JAXFORMER_TEST_CACHE" not in os.environ:
    _cache_directory = tempfile.TemporaryDirectory(prefix="jaxformer-tests-")
    os.environ["JAXFORMER_TEST_CACHE"] = _cache_directory.name
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["JAXFORMER_TEST_CACHE"]
PLATFORM = os.environ.get("JAXFORMER_TEST_PLATFORM", "cpu")
os.environ["JAX_PLATFORMS"] = PLATFORM if PLATFORM == "cpu" else f"{PLATFORM},cpu"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Else one process takes most of a GPU.

jax.config.update("jax_platforms", os.environ["JAX_PLATFORMS"])
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu_only") and PLATFORM != "cpu":
        pytest.skip("needs a CPU: it tests int8 or another part of the cpu implementation")
    if item.get_closest_marker("multi_device") and jax.local_device_count() < 4:
        pytest.skip("needs four devices")
