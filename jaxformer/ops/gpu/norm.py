"""LayerNorm in two parts: the statistics, and a scale and bias that fold into the next kernel."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxformer.ops import reference


class Standardized(NamedTuple):
    """Represents `values * scale + bias`."""

    values: Float[Array, "... d_model"]
    scale: Float[Array, " d_model"]
    bias: Float[Array, " d_model"] | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def apply(self) -> Array:
        y = self.values * self.scale
        return y if self.bias is None else y + self.bias

    def fold_into(self, kernel: Array, bias: Array | None) -> tuple[Array, Array, Array | None]:
        """Returns the input, kernel and bias of an equivalent linear layer that reads `values`.

        The gradients of `scale` and `bias` are then sums over the kernel, not over all tokens.
        """
        if self.bias is not None:
            bias = (self.bias[:, None] * kernel).sum(axis=0) + (0 if bias is None else bias)
        return self.values, self.scale[:, None] * kernel, bias


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def standardize(x: Array, epsilon: float, center: bool, dtype: DTypeLike) -> Array:
    """The backward pass reads the result as `dtype`, which the next product stores anyway."""
    return reference.standardize(x, epsilon, center)[0]


def _standardize_forward(x: Array, epsilon: float, center: bool, dtype: DTypeLike) -> tuple:
    y, inverse_std = reference.standardize(x, epsilon, center)
    return y, (y.astype(dtype), inverse_std)


def _standardize_backward(
    epsilon: float, center: bool, dtype: DTypeLike, residuals: tuple, grad: Array
) -> tuple[Array]:
    y, inverse_std = residuals[0].astype(jnp.float32), residuals[1]
    input_grad = grad - y * (grad * y).mean(axis=-1, keepdims=True)
    input_grad -= grad.mean(axis=-1, keepdims=True) if center else 0
    return (input_grad * inverse_std,)


standardize.defvjp(_standardize_forward, _standardize_backward)
