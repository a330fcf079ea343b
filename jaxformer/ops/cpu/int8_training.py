"""`x @ kernel + bias` and its gradients, with int8 products.

The weights stay float32 and are quantized in each update. Gradients are rounded stochastically, so
that small ones are unbiased and do not vanish beside large ones.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxformer.ops.cpu import int8
from jaxformer.ops.cpu.int8 import Int8Activations, Int8Matrix, subtract_zero_point
from jaxformer.ops.cpu.reductions import reduce_column_absmax, reduce_max, sum_rows
from jaxformer.runtime.compiler import force_row_major_layout

_GOLDEN_RATIO = 0x9E3779B9
"""In 32-bit fixed point. The fractional parts of its multiples are evenly distributed."""


@jax.custom_vjp
def linear_int8(x: Float[Array, "m k"], kernel: Float[Array, "k n"], bias: Array | None) -> Array:
    return _linear_forward(x, kernel, bias)[0]


def _linear_forward(x: Array, kernel: Array, bias: Array | None) -> tuple[Array, tuple]:
    activations, matrix = int8.quantize_activations(x), quantize_weights(kernel, axis=0)
    y = int8.matmul_int8(activations, matrix, axis=0)
    return y if bias is None else y + bias, (activations, matrix, bias)


def _linear_backward(residuals: tuple, grad: Array) -> tuple:
    activations, matrix, bias = residuals
    input_grad, kernel_grad, bias_grad = compute_grads(activations, matrix, 0, grad)
    return input_grad, kernel_grad, None if bias is None else bias_grad


linear_int8.defvjp(_linear_forward, _linear_backward)


def quantize_weights(kernel: Array, axis: int) -> Int8Matrix:
    """Quantizes for products that contract `axis`, with one scale per output."""
    absmax = reduce_max(jnp.abs(kernel)) if axis else reduce_column_absmax(kernel)
    # Gradients are quantized with these scales too, and weights near zero must be able to grow.
    scale = force_row_major_layout(jnp.maximum(absmax, absmax.mean() / 4 + 1e-10) / 127)
    values = int8.round_to_uint8(kernel * jnp.expand_dims(1 / scale, axis))
    return Int8Matrix(subtract_zero_point(values), scale)


def compute_grads(
    x: Int8Activations,
    kernel: Int8Matrix,
    axis: int,
    grad: Float[Array, "m n"],
    bound: Float[Array, "m 1"] | None = None,
) -> tuple[Float[Array, "m k"], Float[Array, "k n"], Float[Array, " n"]]:
    """Returns the input, kernel and bias gradients. A `bound` on `abs(grad)` saves one pass."""
    grad *= kernel.scale
    bound = reduce_max(jnp.abs(grad))[:, None] if bound is None else bound * kernel.scale.max()
    values, scale = _quantize_stochastically(grad, bound, force_row_major_layout(bound * x.scale))
    input_grad = int8.dot_int8(values, kernel.values, 1 - axis) * scale
    # A wide gradient fuses into the activation's derivative; the others have several consumers.
    input_grad = input_grad if input_grad.size > grad.size else force_row_major_layout(input_grad)

    # A sum over rows needs one scale for all rows, so `x` is requantized with each row's scale.
    row_scale = force_row_major_layout(x.scale * scale).T
    columns = force_row_major_layout(subtract_zero_point(x.values).T)  # Fast only for signed bytes.
    inputs = _quantize_stochastically(columns * row_scale, 127 * row_scale.max(), row_scale)
    values = subtract_zero_point(values)
    kernel_grad = int8.dot_int8(inputs.values, values) * (inputs.scale / kernel.scale)
    return input_grad, kernel_grad, sum_rows(values * scale) / kernel.scale


def _quantize_stochastically(x: Float[Array, "m n"], bound: Array, seeds: Array) -> Int8Activations:
    """`seeds` is a row or a column of floats, whose low bits are random enough to need no key."""
    scale = jnp.maximum(bound, 1e-30) / 126
    indices = jax.lax.broadcasted_iota(jnp.uint32, x.shape, seeds.shape.index(1))
    bits = (jax.lax.bitcast_convert_type(seeds, jnp.uint32) + indices) * jnp.uint32(_GOLDEN_RATIO)
    noise = jax.lax.bitcast_convert_type(bits, jnp.int32) * 2.0**-32
    return Int8Activations(int8.round_to_uint8(x * (1 / scale) + noise), scale)
