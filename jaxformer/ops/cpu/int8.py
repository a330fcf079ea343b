"""Quantization to 8 bits, and products of quantized operands: `x @ kernel` to within 1%."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8, Int32, UInt8

from jaxformer.ops.cpu.reductions import reduce_max
from jaxformer.runtime import devices
from jaxformer.runtime.compiler import force_row_major_layout, get_mixed_sign_dot

ZERO_POINT = 128


class Int8Activations(NamedTuple):
    values: UInt8[Array, "m k"]
    scale: Float[Array, "m 1"]


class Int8Matrix(NamedTuple):
    values: Int8[Array, "_ _"]
    """Of the shape (n, k) to contract along axis 1, and (k, n) to contract along axis 0."""
    scale: Float[Array, " n"]
    offset: Int32[Array, " n"] | None = None
    """The product with a row of `ZERO_POINT`, if precomputed."""


class Int8Kernel(NamedTuple):
    """An `Int8Matrix` in a parameter tree, whose first array Flax checks for the kernel's shape."""

    column_major_values: Int8[Any, "k n"]
    scale: Float[Any, " n"]
    offset: Int32[Any, " n"]

    def to_matrix(self) -> Int8Matrix:
        return Int8Matrix(self.column_major_values.reshape(len(self.scale), -1), *self[1:])


def quantize_kernel(kernel: Float[np.ndarray, "k n"]) -> Int8Kernel:
    """Rounds each column to 255 levels, symmetric around zero."""
    scale = np.maximum(kernel.max(axis=0), -kernel.min(axis=0)).clip(min=1e-30) / 127
    scaled = kernel / scale
    values = np.ascontiguousarray(np.rint(scaled, out=scaled).astype(np.int8).T)
    offset = ZERO_POINT * values.sum(axis=1, dtype=np.int32)
    return Int8Kernel(values.reshape(kernel.shape), scale, offset)


def quantize_activations(x: Float[Array, "m k"]) -> Int8Activations:
    """Each row has its own scale, so rows do not affect each other."""
    x = x.astype(jnp.float32)
    scale = jnp.maximum(reduce_max(jnp.abs(x))[:, None], 1e-30) / 127
    return Int8Activations(round_to_uint8(x * (1 / scale)), scale)


def round_to_uint8(x: Float[Array, "*shape"]) -> UInt8[Array, "*shape"]:
    """`round(x) + ZERO_POINT`. Adding 2**23 leaves the rounded value in the low bits."""
    bits = jax.lax.bitcast_convert_type(x + (2.0**23 + 256 + ZERO_POINT), jnp.uint32)
    return force_row_major_layout(bits.astype(jnp.uint8))


def subtract_zero_point(x: UInt8[Array, "*shape"]) -> Int8[Array, "*shape"]:
    return force_row_major_layout(jax.lax.bitcast_convert_type(x ^ ZERO_POINT, jnp.int8))


def matmul_int8(x: Int8Activations, kernel: Int8Matrix, axis: int = 1) -> Float[Array, "m n"]:
    """Contracts `axis` of the kernel's values, and dequantizes the result."""
    return dot_int8(x.values, kernel.values, axis, kernel.offset) * (x.scale * kernel.scale)


def dot_int8(
    a: UInt8[Array, "m k"], b: Int8[Array, "_ _"], b_axis: int = 0, offset: Array | None = None
) -> Int32[Array, "m n"]:
    """`(a - ZERO_POINT) @ b`, or with `b.T` if `b_axis` is 1."""
    if len(a) == 1:  # XLA's kernels would first repack all of `b`.
        # With an int16 row, LLVM multiplies and adds two pairs in one instruction.
        row = force_row_major_layout(a.astype(jnp.int16) - ZERO_POINT).astype(jnp.int32)
        return force_row_major_layout(((row if b_axis else row.T) * b).sum(axis=b_axis))[None]
    dot = get_mixed_sign_dot() if devices.has_vnni() else None
    if dot is None:  # Without VNNI, XLA has a kernel only for signed bytes.
        axes = ((1,), (b_axis,)), ((), ())
        product = jax.lax.dot_general(subtract_zero_point(a), b, axes, None, jnp.int32)
        return force_row_major_layout(product)
    if offset is None and b_axis:
        offset = force_row_major_layout(ZERO_POINT * b.sum(axis=1, dtype=jnp.int32))
    elif offset is None:  # A product is faster than XLA's sum over rows.
        offset = force_row_major_layout(dot(jnp.full_like(a[:2], ZERO_POINT), b, b_axis=0))[0]
    return force_row_major_layout(dot(a, b, b_axis=b_axis)) - offset
