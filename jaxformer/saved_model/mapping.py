"""Memory-mapped weights, which occupy memory only while they are being read."""

import json
import math
import mmap
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

BLOCK_ELEMENTS = 2**20
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class _ReadOnlyMap(mmap.mmap):
    """A mapping with no modified pages, which are therefore safe to release."""


def map_file(path: Path) -> np.ndarray:
    """Returns the bytes of a file as a read-only array. It stays valid if the file is unlinked."""
    with path.open("rb") as file:
        mapping = _ReadOnlyMap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.ndarray((len(mapping),), np.uint8, mapping)


def map_safetensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Returns the tensors, in their stored types, and the metadata of a safetensors file.

    Raises:
        OSError, ValueError: If the file is unreadable, damaged or not floating-point.
    """
    try:
        with safe_open(path, "numpy") as file:  # It validates the header, but copies tensors.
            names, metadata = file.keys(), file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(str(error)) from error
    content = map_file(path)
    start = 8 + int.from_bytes(content[:8], "little")
    header, tensors = json.loads(content[8:start].tobytes()), {}
    for name in names:
        entry = header[name]
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{name} has the unsupported type {entry['dtype']}")
        offset = start + entry["data_offsets"][0]
        tensors[name] = np.ndarray(entry["shape"], _DTYPES[entry["dtype"]], content, offset)
    return tensors, metadata


def iterate_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yields consecutive slices of the first axis, and releases mapped pages after each."""
    row_count = max(1, BLOCK_ELEMENTS // max(1, math.prod(array.shape[1:])))
    for start in range(0, len(array), row_count):
        yield array[start : start + row_count]
        release_pages(array)


def release_pages(array: np.ndarray) -> None:
    """Removes the file that `array` maps, if any, from resident memory. It remains readable."""
    base = array.base
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, _ReadOnlyMap) and hasattr(mmap, "MADV_DONTNEED"):
        base.madvise(mmap.MADV_DONTNEED)


def copy_to_float32(array: np.ndarray) -> np.ndarray:
    result = np.array(array, np.float32)
    release_pages(array)
    return result
