"""Process-wide state: `tune_process` changes it, and importing the library does not."""

import os
import subprocess
import sys

SCRIPT = """
import jaxformer
jaxformer.tune_process()
import jax
print(jax.jit(lambda x: x * 6)(7))
"""


def run_with_cache(directory):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", SCRIPT]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return process.returncode, process.stdout, process.stderr


def test_tune_process_replaces_corrupt_cache_entries(tmp_path):
    assert run_with_cache(tmp_path) == (0, "42\n", "")
    entries = list(tmp_path.iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:20])
    assert run_with_cache(tmp_path) == (0, "42\n", "")
    assert all(entry.stat().st_size > 20 for entry in entries)


def test_tune_process_tolerates_unwritable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert run_with_cache(tmp_path / "file" / "cache") == (0, "42\n", "")


def test_import_changes_no_process_state():
    script = """
import logging, os, sys, threading, jax
def get_hooks():
    filters = [logging.getLogger(name).filters[:] for name in ("", "absl", "asyncio", "jax")]
    return sys.excepthook, sys.unraisablehook, threading.excepthook, filters
hooks = get_hooks()
before = dict(os.environ), dict(jax.config.values)
from jaxformer import CausalSelfAttention, Config, Transformer, Translator, train
assert get_hooks() == hooks
assert dict(os.environ) == before[0]
assert before[1].items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
