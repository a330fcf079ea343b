"""Elementwise functions for which XLA:CPU's own code is slow."""

import math

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxformer.runtime.compiler import force_row_major_layout

_EXP2_COEFFICIENTS = 0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0
"""A minimax fit of 2ˣ between -½ and ½, highest power first."""
_EXPONENT_BIAS = 127


def cast_to_dtype(x: Array, dtype: DTypeLike) -> Array:
    """`x.astype(dtype)`."""
    is_narrowing = (x.dtype, dtype) == (jnp.float32, jnp.bfloat16)
    return _cast_to_bfloat16(x) if is_narrowing else x.astype(dtype)


@jax.custom_jvp
def _cast_to_bfloat16(x: Array) -> Array:
    """Takes the upper 16 bits, rounded to even. XLA's conversion takes five times as long."""
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    upper = jnp.where(jnp.isnan(x), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    return jax.lax.bitcast_convert_type(upper.astype(jnp.uint16), jnp.bfloat16)


_cast_to_bfloat16.defjvps(lambda tangent, result, _: tangent.astype(result.dtype))


def round_to_dtype(x: Array, dtype: DTypeLike) -> Array:
    """`x.astype(dtype).astype(x.dtype)`, so that the backward pass stores `x` as `dtype`."""
    return _round_to_bfloat16(x) if dtype == jnp.bfloat16 else x


@jax.custom_jvp
def _round_to_bfloat16(x: Array) -> Array:
    return force_row_major_layout(cast_to_dtype(x, jnp.bfloat16)).astype(x.dtype)


_round_to_bfloat16.defjvps(lambda tangent, *_: tangent)


@jax.custom_jvp
def exp_nonpositive(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`jnp.exp(x)` for `x <= 0`, to float32's precision, in half the time."""
    power = x * math.log2(math.e)
    power = jnp.where(power < -_EXPONENT_BIAS, -_EXPONENT_BIAS, power)  # This gives exactly 0.
    # Adding 2**23 leaves the rounded value in the low bits of the mantissa.
    exponent = jax.lax.bitcast_convert_type(power + (2**23 + _EXPONENT_BIAS), jnp.int32) & 0xFF
    fraction = power - (exponent - _EXPONENT_BIAS)
    polynomial = jnp.full_like(fraction, _EXP2_COEFFICIENTS[0])
    for coefficient in _EXP2_COEFFICIENTS[1:]:
        polynomial = polynomial * fraction + coefficient
    return jax.lax.bitcast_convert_type(exponent << 23, jnp.float32) * polynomial


exp_nonpositive.defjvps(lambda tangent, result, _: tangent * result)


def _compute_normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5))


@jax.custom_vjp
def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The exact GELU, in one pass over memory in each direction."""
    return force_row_major_layout(x * _compute_normal_cdf(x))


def _gelu_backward(x: Array, grad: Array) -> tuple[Array]:
    # Written on -x, so that XLA recomputes erf and does not store it in the forward pass.
    density = exp_nonpositive(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return (force_row_major_layout(grad * (1 - _compute_normal_cdf(-x) + x * density)),)


gelu.defvjp(lambda x: (gelu(x), x), _gelu_backward)
