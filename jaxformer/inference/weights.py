"""Converts parameters to the form that decoding reads, with little memory beyond the result."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxformer.model.transformer import Params
from jaxformer.ops import Ops
from jaxformer.runtime.devices import count_cpu_cores
from jaxformer.saved_model.mapping import iterate_blocks, release_pages

MAX_FLOAT32_TABLE_BYTES = 64 * 2**20
"""A larger embedding table is stored only as a kernel, in the precision of the other kernels."""
_ALIGNMENT = 64  # A CPU device uses an array with this alignment without copying it.
_MAX_THREADS = 8


def prepare_params(params: Params, ops: Ops) -> Params:
    """Returns a copy of `params` with `ops.prepare_kernel` applied to every kernel.

    The embedding has a `table` and a `kernel`, even if tied. A large table becomes `columns`,
    which then also serves as a tied output projection.
    """
    embedding = dict(params["embedding"])
    if embedding["table"].size * 4 > MAX_FLOAT32_TABLE_BYTES:
        embedding["columns"] = embedding.pop("table").T
    else:
        embedding.setdefault("kernel", embedding["table"].T)

    def convert(path: tuple, weight: np.ndarray) -> Any:
        if path[-1].key in ("kernel", "columns"):
            return _convert_kernel(np.asarray(weight), ops)
        result = _allocate(weight.shape, np.float32)
        result[...] = weight
        release_pages(np.asarray(weight))
        return result

    weights, structure = jax.tree.flatten_with_path({**params, "embedding": embedding})
    with ThreadPoolExecutor(min(count_cpu_cores(), _MAX_THREADS)) as pool:
        return jax.tree.unflatten(structure, pool.map(convert, *zip(*weights, strict=True)))


def _convert_kernel(kernel: np.ndarray, ops: Ops) -> Any:
    """`ops.prepare_kernel(kernel)`, computed for a block of columns at a time."""
    result, start, column_count = None, 0, kernel.shape[1]
    for columns in iterate_blocks(kernel.T):
        block = ops.prepare_kernel(columns.T.astype(np.float32, copy=False))
        if result is None:
            result = jax.tree.map(
                lambda x: _allocate((*x.shape[:-1], column_count), x.dtype), block
            )
        indices = slice(start, start := start + len(columns))
        if isinstance(block, np.ndarray):
            result[:, indices] = block
        else:  # The arrays of a CPU's kernels are column-major.
            for destination, part in zip(result, block, strict=True):
                destination.reshape(column_count, -1)[indices] = part.reshape(len(columns), -1)
    return result


def _allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % _ALIGNMENT)
