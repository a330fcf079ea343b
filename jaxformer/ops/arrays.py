"""Row and axis helpers for batches of arrays, the same in every implementation."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int


def resize_axis(x: Array, length: int, axis: int) -> Array:
    """Truncates or zero-pads the end of `axis` to `length`."""
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (0, length - x.shape[axis], 0)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)


def add_to_last_columns(x: Array, offsets: Array | None) -> Array:
    if offsets is None:
        return x
    start = x.shape[-1] - offsets.shape[-1]
    columns = (x[..., start:] + offsets).astype(x.dtype)
    return jax.lax.dynamic_update_slice_in_dim(x, columns, start, axis=-1)


def take_rows(tree: Any, row_indices: Int[Array, " n"]) -> Any:
    """Returns `x[row_indices]` for each array of `tree`. Out-of-range indices are clipped."""
    return jax.tree.map(lambda x: jnp.take(x, row_indices, axis=0, mode="clip"), tree)


def put_rows(tree: Any, row_indices: Int[Array, " n"], rows: Any) -> Any:
    """Sets `x[row_indices]` in each array of `tree`. Out-of-range indices are dropped."""
    return jax.tree.map(lambda x, new: x.at[row_indices].set(new, mode="drop"), tree, rows)
