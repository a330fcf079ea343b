"""The ops tuned for XLA:CPU. Each computes what its method in `reference.py` defines."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxformer.config import Precision
from jaxformer.ops.chunked_loss import Backward, LossKernels, Projection, compute_chunked_loss
from jaxformer.ops.cpu import elementwise, int8, int8_cache, int8_training, reductions
from jaxformer.ops.cpu.elementwise import cast_to_dtype, round_to_dtype
from jaxformer.ops.cpu.matmul import ColumnMajorKernel, contract, matmul, transpose
from jaxformer.ops.reference import LossConfig, Ops, standardize
from jaxformer.runtime.compiler import force_row_major_layout

LOSS_CHUNK_SIZE = 512
"""Tokens whose logits stay near the CPU's cache between the passes over them."""
MAX_FROZEN_CHUNK_LOGITS = 2**26
"""With no kernel gradient to accumulate for each chunk, smaller chunks save memory cheaply."""


@dataclass(frozen=True)
class CpuOps(Ops):
    """Products with weights take `precision`; with int8, so does the KV cache."""

    activation_precision: Precision = "float32"
    """The type of attention's products, and of the activations kept for the backward pass."""

    @property
    def dtype(self) -> np.dtype:
        return jnp.dtype(self.activation_precision)

    def embed(self, table: Array, indices: Array) -> Array:
        return force_row_major_layout(super().embed(table, indices))

    def linear(self, x: Array, kernel: Any, bias: Array | None) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        if isinstance(kernel, int8.Int8Kernel):
            y = int8.matmul_int8(int8.quantize_activations(rows), kernel.to_matrix())
            y = y if bias is None else y + bias
        elif isinstance(kernel, ColumnMajorKernel):
            y = kernel.multiply_rows(rows)
            y = y if bias is None else y + bias
        elif self.precision == "int8":
            y = int8_training.linear_int8(rows, kernel, bias)
        else:
            y = matmul(rows, kernel, bias, jnp.dtype(self.precision), -2)
        return y.reshape(*x.shape[:-1], -1)

    def layer_norm(self, x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
        y, _ = standardize(x, epsilon, center=bias is not None)
        y *= reductions.broadcast_rows(scale, x.shape)
        return y if bias is None else y + reductions.broadcast_rows(bias, x.shape)

    def activation(self, x: Array, name: str) -> Array:
        x = round_to_dtype(x, self.dtype)
        return elementwise.gelu(x) if name == "gelu" else super().activation(x, name)

    def residual_add(self, x: Array, update: Array) -> Array:
        return force_row_major_layout(x + update)  # Else XLA recomputes the sum for each consumer.

    def split_heads(self, x: Array, head_count: int) -> Array:
        return super().split_heads(force_row_major_layout(self.cast(x)), head_count)

    def cross_entropy(self, config: LossConfig, *arrays: Any) -> Array:  # type: ignore[override]
        frozen_size = max(MAX_FROZEN_CHUNK_LOGITS // arrays[1].shape[1], 1)
        kernels = LossKernels(
            min(LOSS_CHUNK_SIZE, frozen_size) if config.is_kernel_frozen else LOSS_CHUNK_SIZE,
            self._make_projection,
            self.logsumexp,
            elementwise.exp_nonpositive,
            self.reduce_max,
            reductions.sum_rows,
        )
        return compute_chunked_loss(kernels, config, *arrays)

    def _make_projection(self, table: Array) -> Projection:
        if self.precision == "int8":
            return partial(_project_int8, int8_training.quantize_weights(table, axis=1))
        return partial(_project_float, cast_to_dtype(table, jnp.dtype(self.precision)))

    def prepare_kernel(self, kernel: np.ndarray) -> Any:
        if self.precision == "float32":
            return ColumnMajorKernel(np.ascontiguousarray(kernel.T).reshape(kernel.shape))
        is_int8 = self.precision == "int8"
        return int8.quantize_kernel(kernel) if is_int8 else super().prepare_kernel(kernel)

    def embed_columns(self, kernel: Any, indices: Array) -> Array:
        if isinstance(kernel, ColumnMajorKernel):
            return self.embed(kernel.columns, indices)
        if not isinstance(kernel, int8.Int8Kernel):
            return super().embed_columns(kernel, indices)
        values, scale, _ = kernel.to_matrix()
        return self.materialize(self.embed(values, indices) * self.embed(scale[:, None], indices))

    def to_cache(self, x: Array) -> Any:
        return int8_cache.quantize_vectors(x) if self.precision == "int8" else self.cast(x)

    def reduce_max(self, x: Array) -> Array:
        return reductions.reduce_max(x)

    def logsumexp(self, x: Array) -> Array:
        return reductions.logsumexp(x)

    def top_k(self, x: Array, k: int) -> tuple[Array, Array]:
        if k > 1:
            return super().top_k(x, k)
        x, last_index = force_row_major_layout(x), x.shape[-1] - 1
        maximum = self.reduce_max(x)[:, None]
        indices = jnp.where(x == maximum, jnp.arange(last_index + 1), last_index)
        return maximum, indices.min(axis=-1, keepdims=True)

    def cast(self, x: Array) -> Array:
        return cast_to_dtype(x, self.dtype)

    def materialize(self, x: Array) -> Array:
        return force_row_major_layout(x)

    def transpose(self, x: Array, axes: tuple[int, ...]) -> Array:
        return transpose(x, axes)

    def matmul(self, a: Array, b: Any, transpose_b: bool = False) -> Array:
        if isinstance(b, int8_cache.Int8Vectors):
            return int8_cache.matmul_vectors(a, b, transpose_b)
        return matmul(a, b, None, self.dtype, -1 if transpose_b else -2)

    def softmax(self, x: Array) -> Array:
        return reductions.softmax(x, self.dtype)


def _project_int8(table: int8.Int8Matrix, x: Array) -> tuple[Array, Backward]:
    rows = int8.quantize_activations(x)
    return int8.matmul_int8(rows, table), partial(int8_training.compute_grads, rows, table, 1)


def _project_float(table: Array, x: Array) -> tuple[Array, Backward]:
    x = cast_to_dtype(x, table.dtype)

    def compute_grads(logits_grad: Array, _: Array) -> tuple[Array, Array, Array]:
        grad = cast_to_dtype(logits_grad, table.dtype)
        return contract(grad, table), contract(x, grad, -2, -2), reductions.sum_rows(logits_grad)

    return contract(x, table, -1, -1), compute_grads
