"""The ops for GPUs and TPUs. Each computes what its method in `reference.py` defines.

A training step is bound by memory traffic, so results pass between ops in 16 bits, while
statistics (norms, softmax, the loss) are float32 inside each fused kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxformer.config import Precision
from jaxformer.ops.chunked_loss import Backward, LossKernels, Projection, compute_chunked_loss
from jaxformer.ops.gpu import attention, gradients
from jaxformer.ops.gpu.norm import Standardized, standardize
from jaxformer.ops.reference import ACTIVATIONS, MASK_VALUE, LossConfig, Ops, get_dot_precision

MAX_LOGITS_PER_CHUNK = 2**29
"""1 GiB in bfloat16: 16,384 tokens of a 32,000-piece vocabulary are one chunk."""


@dataclass(frozen=True)
class GpuOps(Ops):
    use_cudnn: bool = False
    """Whether the device has cuDNN's attention kernel."""
    residual_precision: Precision = "float32"

    def embed(self, table: Array, indices: Array) -> Array:
        return gradients.embed(table, indices)

    def linear(self, x: Array | Standardized, kernel: Array, bias: Array | None) -> Array:
        if isinstance(x, Standardized):
            # Folding is free while the kernel has to be cast anyway, as in each training step.
            is_cast = kernel.dtype != self.dtype
            x, kernel, bias = x.fold_into(kernel, bias) if is_cast else (x.apply(), kernel, bias)
        rows = self.cast(x).reshape(-1, x.shape[-1])
        y = jnp.matmul(rows, self.cast(kernel), precision=get_dot_precision(rows))
        # Broadcast before the cast, so that the bias gradient is summed in float32.
        y = y if bias is None else y + self.cast(jnp.broadcast_to(bias, y.shape))
        return y.reshape(*x.shape[:-1], -1)

    def logits(self, x: Array, kernel: Array, bias: Array | None) -> Array:
        return super().linear(x, kernel, bias)

    def layer_norm(self, x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
        y = standardize(x.astype(jnp.float32), epsilon, bias is not None, self.dtype)
        return Standardized(y, scale, bias).apply()

    def pre_norm(self, x: Array, scale: Array, bias: Array | None, epsilon: float) -> Standardized:
        y = standardize(x.astype(jnp.float32), epsilon, bias is not None, self.dtype)
        return Standardized(self.cast(y), scale, bias)

    def activation(self, x: Array, name: str) -> Array:
        if name == "relu":
            return gradients.relu(x)
        if name == "gelu" and self.precision == "bfloat16":
            return gradients.gelu(x)
        # The backward pass recomputes the float32 intermediates from the 16-bit input.
        return jax.checkpoint(lambda x: self.cast(ACTIVATIONS[name](x.astype(jnp.float32))))(x)

    def convert_dropout_key(self, key: Array) -> Array:
        """Each dropout site derives its own key, and Threefry is slow to compile so many times."""
        return jax.random.wrap_key_data(jax.random.bits(key, (4,)), impl="unsafe_rbg")

    def dropout(self, x: Array, rate: float, key: Array) -> Array:
        # Without the barrier, each site's constants enter its kernel, and no two sites share one.
        return super().dropout(x, rate, jax.lax.optimization_barrier(key))

    def residual_add(self, x: Array, update: Array) -> Array:
        dtype = self.residual_precision
        return x.astype(dtype) + update.astype(dtype)

    def attention(
        self,
        queries: Array,
        keys: Array,
        values: Array,
        mask: Array,
        scale: float,
        bias: Array | None = None,
        dropout: Callable[[Array], Array] | None = None,
    ) -> Array:
        queries, keys, values = map(self.cast, (queries, keys, values))
        if self.use_cudnn and bias is None and not dropout and attention.fits_cudnn(queries, keys):
            return attention.compute_fused_attention(queries, keys, values, mask, scale)
        return self.cast(super().attention(queries, keys, values, mask, scale, bias, dropout))

    def cross_entropy(self, config: LossConfig, *arrays: Any) -> Array:  # type: ignore[override]
        kernels = LossKernels(
            max(MAX_LOGITS_PER_CHUNK // arrays[1].shape[1], 1),
            self._make_projection,
            self.logsumexp,
            jnp.exp,
            self.reduce_max,
            partial(jnp.sum, axis=0),
        )
        return compute_chunked_loss(kernels, config, *arrays)

    def _make_projection(self, table: Array) -> Projection:
        table = self.cast(table)
        matmul = partial(jnp.matmul, precision=get_dot_precision(table))

        def project(x: Array) -> tuple[Array, Backward]:
            x = self.cast(x)

            def compute_grads(logits_grad: Array, _: Array) -> tuple[Array, Array, Array]:
                grad = self.cast(logits_grad)
                return matmul(grad, table), matmul(grad.T, x).T, logits_grad.sum(axis=0)

            return matmul(x, table.T), compute_grads

        return project

    def logsumexp(self, x: Array) -> Array:
        """Reads `x` once: the reduction carries a running maximum and a sum relative to it."""

        def merge(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
            (left_max, left_sum), (right_max, right_sum) = left, right
            factor = jnp.exp(-jnp.abs(left_max - right_max))
            sums = left_sum + right_sum * factor, left_sum * factor + right_sum
            return jnp.maximum(left_max, right_max), jnp.where(left_max > right_max, *sums)

        operands = jnp.maximum(x, MASK_VALUE), jnp.ones_like(x)
        maximum, total = jax.lax.reduce(operands, (MASK_VALUE, 0.0), merge, [x.ndim - 1])
        return maximum + jnp.log(total)

    def top_k(self, x: Array, k: int) -> tuple[Array, Array]:
        if k > 1:
            return super().top_k(x, k)
        return x.max(axis=-1, keepdims=True), x.argmax(axis=-1, keepdims=True)

    def matmul(self, a: Array, b: Array, transpose_b: bool = False) -> Array:
        return gradients.matmul(self.cast(a), self.cast(b.mT if transpose_b else b))

    def softmax(self, x: Array) -> Array:
        return gradients.softmax(x, self.dtype)
