"""Matrix products that read 16-bit operands and accumulate in float32, forward and backward.

XLA:CPU has a fast bfloat16 kernel only for a float32 result and row-major operands. Automatic
differentiation breaks both conditions, so the backward pass is explicit.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxformer.ops.cpu.elementwise import cast_to_dtype
from jaxformer.ops.cpu.reductions import sum_rows
from jaxformer.ops.reference import get_dot_precision
from jaxformer.runtime.compiler import force_row_major_layout


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def transpose(x: Array, axes: tuple[int, ...]) -> Array:
    """`x.transpose(axes)`, with a row-major result and gradient."""
    return force_row_major_layout(x.transpose(axes))


transpose.defvjp(
    lambda x, axes: (transpose(x, axes), None),
    lambda axes, _, grad: (transpose(grad, tuple(np.argsort(axes).tolist())),),
)


class ColumnMajorKernel(NamedTuple):
    """A float32 kernel for decoding. Its array has the kernel's shape, which Flax checks."""

    column_major_values: Float[Any, "k n"]

    @property
    def columns(self) -> Float[Array, "n k"]:
        return self.column_major_values.reshape(self.column_major_values.shape[::-1])

    def multiply_rows(self, x: Float[Array, "m k"]) -> Float[Array, "m n"]:
        """`x @ kernel`. XLA repacks a product's right operand in every call, so that is `x`."""
        product = force_row_major_layout(contract(self.columns, transpose(x, (1, 0))))
        return transpose(product, (1, 0))


def contract(a: Array, b: Array, a_axis: int = -1, b_axis: int = -2) -> Array:
    """Contracts one of the last two axes of each operand, in float32. The default is `a @ b`."""
    if a_axis == -2:  # No fast kernel exists, so transpose the smallest arrays.
        if b_axis == -2 and b.size + a.size // a.shape[-2] * b.shape[-1] < a.size:
            return force_row_major_layout(force_row_major_layout(contract(b, a, -2, -2)).mT)
        return contract(force_row_major_layout(force_row_major_layout(a).mT), b, -1, b_axis)
    if a.dtype != jnp.float32 and a.shape[-2] == 1:  # Nor does one exist for a single row.
        return contract(jnp.concatenate([a, a], axis=-2), b, -1, b_axis)[..., :1, :]
    batch_axes = tuple(range(a.ndim - 2))
    axes = ((a.ndim + a_axis,), (b.ndim + b_axis,)), (batch_axes, batch_axes)
    result = jax.lax.dot_general(a, b, axes, get_dot_precision(a), jnp.float32)
    # Else XLA folds a later transpose or slice into the product, for which it may have no kernel.
    return result if a.dtype == jnp.float32 else force_row_major_layout(result)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def matmul(a: Array, b: Array, bias: Array | None, dtype: DTypeLike, b_axis: int) -> Array:
    """`contract(a, b, -1, b_axis) + bias`, with the operands cast to `dtype`."""
    return _matmul_forward(a, b, bias, dtype, b_axis)[0]


def _matmul_forward(
    a: Array, b: Array, bias: Array | None, dtype: DTypeLike, b_axis: int
) -> tuple[Array, tuple]:
    operands = cast_to_dtype(a, dtype), cast_to_dtype(b, dtype)
    result = contract(*operands, b_axis=b_axis)
    residuals = *operands, bias, jnp.zeros((), a.dtype), jnp.zeros((), b.dtype)
    return result if bias is None else result + bias, residuals


def _matmul_backward(dtype: DTypeLike, b_axis: int, residuals: tuple, grad: Array) -> tuple:
    a, b, bias, a_like, b_like = residuals
    grad = force_row_major_layout(cast_to_dtype(grad, dtype))  # Else each consumer recomputes it.
    if b_axis == -2:
        a_grad, b_grad = contract(grad, b, -1, -1), contract(a, grad, -2, -2)
    else:
        a_grad, b_grad = contract(grad, b, -1, -2), contract(grad, a, -2, -2)
    bias_grad = None if bias is None else sum_rows(grad.astype(jnp.float32))
    return cast_to_dtype(a_grad, a_like.dtype), cast_to_dtype(b_grad, b_like.dtype), bias_grad


matmul.defvjp(_matmul_forward, _matmul_backward)
