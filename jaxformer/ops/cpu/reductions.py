"""Reductions in the forms that XLA:CPU vectorizes."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxformer.ops.cpu.elementwise import exp_nonpositive, round_to_dtype
from jaxformer.runtime.compiler import force_row_major_layout

_UNROLL_SIZE = 8
"""XLA unrolls a reduction over this few rows, and then vectorizes over the columns."""


def sum_rows(x: Float[Array, "*batch rows n"]) -> Float[Array, "*batch n"]:
    """`x.sum(axis=-2)`."""
    *batch_shape, row_count, column_count = x.shape
    group_size = math.gcd(row_count, _UNROLL_SIZE)
    groups = x.reshape(*batch_shape, row_count // group_size, group_size, column_count)
    x = force_row_major_layout(groups.sum(axis=-2))
    return force_row_major_layout(x.sum(axis=-2) if batch_shape else jnp.ones(len(x), x.dtype) @ x)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def broadcast_rows(vector: Float[Array, " n"], shape: tuple[int, ...]) -> Float[Array, "... n"]:
    """`jnp.broadcast_to(vector, shape)`, with `sum_rows` as its gradient."""
    return jnp.broadcast_to(vector, shape)


broadcast_rows.defvjp(
    lambda vector, shape: (broadcast_rows(vector, shape), None),
    lambda shape, _, grad: (sum_rows(grad.reshape(-1, shape[-1])),),
)


def reduce_column_absmax(x: Float[Array, "rows n"]) -> Float[Array, " n"]:
    """`abs(x).max(axis=0)`. Positive floats have the order of their bit patterns."""
    bits = jax.lax.bitcast_convert_type(jnp.abs(x), jnp.int32)
    while (group_size := math.gcd(len(bits), _UNROLL_SIZE)) > 1:
        bits = force_row_major_layout(bits.reshape(-1, group_size, x.shape[1]).max(axis=1))
    return jax.lax.bitcast_convert_type(force_row_major_layout(bits.max(axis=0)), jnp.float32)


def reduce_max(x: Float[Array, "*batch n"]) -> Float[Array, " *batch"]:
    """`stop_gradient(x.max(axis=-1))`. XLA vectorizes the maximum of integers, not of floats."""
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x).astype(jnp.float32), jnp.int32)
    maximum = _flip_negatives(_flip_negatives(bits).max(axis=-1))
    return jax.lax.bitcast_convert_type(maximum, jnp.float32)


def _flip_negatives(bits: Array) -> Array:
    """Reverses the order of the bit patterns of negative floats. It is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def logsumexp(x: Float[Array, "*batch n"]) -> Float[Array, " *batch"]:
    maximum = reduce_max(x)
    return maximum + jnp.log(exp_nonpositive(x - maximum[..., None]).sum(axis=-1))


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def softmax(x: Float[Array, "*shape"], dtype: DTypeLike) -> Float[Array, "*shape"]:
    """The backward pass reads only the result, which it stores as `dtype`."""
    exponentials = exp_nonpositive(x - reduce_max(x)[..., None])
    return exponentials * (1 / exponentials.sum(axis=-1, keepdims=True))


softmax.defvjp(
    lambda x, dtype: (round_to_dtype(softmax(x, dtype), dtype),) * 2,
    lambda _, y, grad: (y * (grad - (y * grad).sum(axis=-1, keepdims=True)),),
)
