"""Queries about this host's devices."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import jax

from jaxformer.errors import UserError
from jaxformer.runtime import cgroups

Device = Any


def get_platform() -> str:
    """Returns `cpu`, `gpu` or `tpu`."""
    return jax.default_backend()


def is_cpu() -> bool:
    return get_platform() == "cpu"


def get_local_devices(count: int | None = None) -> list[Device]:
    """Returns the first `count` devices of this host, or all of them."""
    devices = jax.local_devices()
    if count is not None and not 1 <= count <= len(devices):
        hint = f" Call jaxformer.tune_process(cpu_devices={count}) first." if is_cpu() else ""
        raise UserError(f"Cannot use devices={count}: this host has {len(devices)}.{hint}")
    return devices[:count]


def get_host_device() -> Device | None:
    """Returns the CPU device, or None if JAX_PLATFORMS excludes it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


@cache
def get_core_device(core_index: int) -> Device:
    """Returns a CPU device that runs each executable on one thread.

    JAX's own CPU device splits every operation over all cores, which suits only large operations.
    It is the fallback if jaxlib cannot create another client.
    """
    previous = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = "1"  # XLA has no other setting for its thread pool's size.
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return client.local_devices()[0]
    except (ImportError, TypeError):
        return jax.local_devices()[0]
    finally:
        del os.environ["PJRT_NPROC"]
        os.environ.update({} if previous is None else {"PJRT_NPROC": previous})


def count_cpu_cores() -> int:
    """Returns the cores that this process may run on, or its cgroup's CPU quota if that is less."""
    core_count = _count_schedulable_cores()
    return min(core_count, cgroups.read_cpu_limit() or core_count)


def limit_cpu_threads() -> None:
    """Sizes XLA's thread pool to the cgroup's CPU quota. Call it before the backend starts."""
    if (core_count := count_cpu_cores()) < _count_schedulable_cores():
        os.environ.setdefault("PJRT_NPROC", str(core_count))


def _count_schedulable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def get_cpu_flags() -> frozenset[str]:
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    match = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    return frozenset(match[1].split() if match else ())


def has_vnni() -> bool:
    """Returns whether the CPU multiplies unsigned by signed bytes in one instruction."""
    return "avx512_vnni" in get_cpu_flags()


def get_compute_capability() -> float | None:
    """Returns the compute capability of an NVIDIA GPU, such as 9.0, or None for other devices."""
    text = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return float(text) if re.fullmatch(r"\d+\.\d+", text) else None


def get_memory_limit(device: Device) -> int | None:
    """Returns the bytes that `device` can allocate, if known."""
    if device.platform == "cpu" and hasattr(os, "sysconf"):
        physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return min(physical_bytes, cgroups.read_memory_limit() or physical_bytes)
    return (device.memory_stats() or {}).get("bytes_limit")


def is_out_of_memory(error: Exception) -> bool:
    # A failed transfer to the device raises ValueError, and a failed executable JaxRuntimeError.
    is_xla_error = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return is_xla_error and bool(re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)))
