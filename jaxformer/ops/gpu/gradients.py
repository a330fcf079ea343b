"""Functions whose automatic gradient would move more bytes, or would not be deterministic."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxformer.ops.reference import get_dot_precision


@jax.custom_vjp
def matmul(a: Array, b: Array) -> Array:
    """Has a float32 result, yet its backward products take operands of the type of `a` and `b`."""
    return jnp.matmul(a, b, precision=get_dot_precision(a), preferred_element_type=jnp.float32)


def _matmul_backward(operands: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    result, backward = jax.vjp(
        partial(jnp.matmul, precision=get_dot_precision(operands[0])), *operands
    )
    return backward(grad.astype(result.dtype))


matmul.defvjp(lambda a, b: (matmul(a, b), (a, b)), _matmul_backward)


@jax.custom_vjp
def relu(x: Array) -> Array:
    """The backward pass reads the result, so the product before it need not store `x`."""
    return jnp.maximum(x, 0)


relu.defvjp(lambda x: (relu(x),) * 2, lambda y, grad: (jnp.where(y > 0, grad, 0),))


@jax.custom_vjp
def gelu(x: Array) -> Array:
    """For a bfloat16 `x`. Training uses the tanh form, which is within 5e-4 of the exact one.

    cuBLAS computes that form inside the product before it, whereas erf needs a slow extra kernel.
    """
    return jax.nn.gelu(x.astype(jnp.float32), approximate=False).astype(x.dtype)


def _gelu_backward(x: Array, grad: Array) -> tuple[Array]:
    x = x.astype(jnp.float32)
    linear, cubic = (8 / math.pi) ** 0.5, 0.044715 * (8 / math.pi) ** 0.5
    cdf = 1 / (1 + jnp.exp(-x * (linear + cubic * x * x)))
    density = cdf * (1 - cdf) * (linear + 3 * cubic * x * x)
    return ((grad * (cdf + x * density)).astype(grad.dtype),)


gelu.defvjp(lambda x: (jax.nn.gelu(x, approximate=True), x), _gelu_backward)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def softmax(x: Array, dtype: DTypeLike) -> Array:
    """Has a result of `dtype`, which is all that the backward pass reads."""
    return jax.nn.softmax(x).astype(dtype)


def _softmax_backward(_: DTypeLike, y: Array, grad: Array) -> tuple[Array]:
    y, grad = y.astype(jnp.float32), grad.astype(jnp.float32)
    return (y * (grad - (y * grad).sum(axis=-1, keepdims=True)),)


softmax.defvjp(lambda x, dtype: (softmax(x, dtype),) * 2, _softmax_backward)


@jax.custom_vjp
def embed(table: Array, indices: Array) -> Array:
    """`table[indices]`. Atomic float additions would make its gradient differ between runs."""
    return jnp.take(table, indices, axis=0, mode="clip")


def _embed_backward(residuals: tuple[Array, Array], grad: Array) -> tuple[Array, None]:
    """Sums in fixed point, where the order of the additions does not matter."""
    table, indices = residuals
    indices, grad = indices.ravel().clip(0, len(table) - 1), grad.reshape(-1, table.shape[1])
    # No sum of some of a column's elements exceeds the sum of their magnitudes.
    scale = jnp.maximum(jnp.abs(grad).sum(axis=0) * 2.0**-30, 1e-37)
    quantized_grad = jnp.round(grad / scale).astype(jnp.int32)
    return jnp.zeros(table.shape, jnp.int32).at[indices].add(quantized_grad) * scale, None


embed.defvjp(lambda table, indices: (embed(table, indices), (table, indices)), _embed_backward)
