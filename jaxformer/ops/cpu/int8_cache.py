"""The int8 KV cache, and its products with a few queries: `a @ b` to within 1%.

A decoding step on a CPU is bound by reading the cache. XLA's matrix kernels are slow on such small
operands, but it vectorizes these reductions.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from jaxformer.ops.cpu.int8 import quantize_activations, subtract_zero_point
from jaxformer.ops.cpu.reductions import sum_rows
from jaxformer.runtime.compiler import force_row_major_layout


class Int8Vectors(NamedTuple):
    values: Int8[Array, "*batch slots head_dim"]
    scale: Float[Array, "*batch slots"]


def quantize_vectors(x: Float[Array, "*batch slots head_dim"]) -> Int8Vectors:
    values, scale = quantize_activations(x.reshape(-1, x.shape[-1]))
    return Int8Vectors(subtract_zero_point(values).reshape(x.shape), scale.reshape(x.shape[:-1]))


def matmul_vectors(
    a: Float[Array, "*batch m k"], b: Int8Vectors, transpose_b: bool
) -> Float[Array, "*batch m n"]:
    values, scale = b.values.astype(jnp.float32)[..., None, :, :], b.scale[..., None, :]
    if transpose_b:
        products = force_row_major_layout(a)[..., None, :] * values
        return force_row_major_layout(products.sum(axis=-1)) * scale
    return sum_rows(force_row_major_layout(a * scale)[..., None] * values)
