"""Describes the device and the installed libraries."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jax

from jaxformer.ops import select_ops

LIBRARIES = ("jax", "torch", "transformers", "ctranslate2")


def describe_environment() -> dict[str, Any]:
    device, versions = jax.local_devices()[0], {}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    environment = {
        "platform": device.platform,
        "device": _get_cpu_name() if device.platform == "cpu" else device.device_kind,
        "training_precision": select_ops(training=True).precision,
        "float_precision": select_ops("reference", training=True).precision,
        "versions": versions,
    }
    return {"environment": environment}


def _get_cpu_name() -> str:
    path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", path.read_text() if path.exists() else "")
    return match[1].strip() if match else platform.machine()
