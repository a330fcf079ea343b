"""Every op in plain JAX: the specification, the test oracle, and the base class of the backends."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxformer.config import Precision
from jaxformer.ops.arrays import add_to_last_columns

Heads = Float[Array, "batch heads seq_len head_dim"]
Mask = Bool[Array, "#batch #queries keys"]
Scores = Float[Array, "#batch heads queries keys"]

MASK_VALUE = -1e30
"""The score of a masked key. It is finite, so that a fully masked query gives no NaN."""
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "swish": jax.nn.swish,
}


class LossConfig(NamedTuple):
    label_smoothing: float = 0.0
    consistency: float = 0.0
    is_kernel_frozen: bool = False
    """A hint that the kernel's gradient is discarded. It does not change the result."""


@dataclass(frozen=True)
class Ops:
    """Runs on any device, and is differentiable in forward and reverse mode.

    Only the operands of matrix products are rounded to `precision`; every result is float32.
    """

    precision: Precision = "float32"

    @property
    def dtype(self) -> np.dtype:
        """The type of the operands of `matmul`."""
        return jnp.dtype(self.precision)

    # The ops of the model.

    def embed(self, table: Float[Array, "n features"], indices: Int[Array, "..."]) -> Array:
        return jnp.take(table, indices, axis=0, mode="clip")

    def linear(self, x: Any, kernel: Float[Array, "inputs outputs"], bias: Array | None) -> Array:
        y = self.matmul(x, kernel)
        return y if bias is None else y + bias

    def logits(self, x: Array, kernel: Float[Array, "d_model vocab"], bias: Array | None) -> Array:
        """`linear` with a float32 result in every implementation."""
        return self.linear(x, kernel, bias)

    def layer_norm(self, x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
        """(x - mean) / deviation * scale + bias. Without `bias` it is RMSNorm, with no mean."""
        y, _ = standardize(x, epsilon, center=bias is not None)
        return y * scale if bias is None else y * scale + bias

    def pre_norm(self, x: Array, scale: Array, bias: Array | None, epsilon: float) -> Any:
        """`layer_norm` whose result only `linear` reads, so that a backend may fuse the two."""
        return self.layer_norm(x, scale, bias, epsilon)

    def activation(self, x: Array, name: str) -> Array:
        return ACTIVATIONS[name](x)

    def convert_dropout_key(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """A backend may switch to a generator whose keys are cheaper to derive."""
        return key

    def dropout(self, x: Array, rate: float, key: PRNGKeyArray) -> Array:
        """Draws the mask from a hash of each element's index, which is cheaper than a generator."""
        first_seed, second_seed = jax.random.key_data(key)[:2]
        bits = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) + first_seed
        # The multipliers are those of Chris Wellons's lowbias32. The key enters twice, so that the
        # mask of one key is not a shifted copy of another's.
        bits = (bits ^ (bits >> 16)) * jnp.uint32(0x7FEB352D) + second_seed
        bits = (bits ^ (bits >> 15)) * jnp.uint32(0x846CA68B)
        return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x * np.float32(1 / (1 - rate)), 0)

    def residual_add(self, x: Array, update: Array) -> Array:
        return x + update

    def split_heads(self, x: Float[Array, "batch seq_len features"], head_count: int) -> Heads:
        return self.transpose(x.reshape(*x.shape[:2], head_count, -1), (0, 2, 1, 3))

    def merge_heads(self, x: Heads) -> Float[Array, "batch seq_len features"]:
        return self.transpose(x, (0, 2, 1, 3)).reshape(len(x), x.shape[2], -1)

    def attention_weights(
        self, queries: Heads, keys: Heads, mask: Mask, scale: float, bias: Scores | None = None
    ) -> Scores:
        """softmax(Q Kᵀ · scale + bias), over the keys where `mask` is true."""
        scores = self.matmul(queries, keys, transpose_b=True) * scale
        scores = scores if bias is None else scores + bias
        return self.softmax(jnp.where(mask[:, None], scores, MASK_VALUE))

    def attention(
        self,
        queries: Heads,
        keys: Heads,
        values: Heads,
        mask: Mask,
        scale: float,
        bias: Scores | None = None,
        dropout: Callable[[Array], Array] | None = None,
    ) -> Heads:
        """dropout(attention_weights) V. A fully masked query's result is finite but arbitrary."""
        weights = self.attention_weights(queries, keys, mask, scale, bias)
        return self.matmul(dropout(weights) if dropout else weights, values)

    def cross_entropy(
        self,
        config: LossConfig,
        hidden: Float[Array, "passes tokens d_model"],
        kernel: Float[Array, "d_model vocab"],
        bias: Float[Array, " vocab"] | None,
        labels: Int[Array, " tokens"],
        weights: Float[Array, " tokens"],
        logit_offsets: Float[Array, "passes tokens n"] | None = None,
    ) -> Float[Array, ""]:
        """The output projection and the weighted sum of label-smoothed losses.

        Two passes are averaged, and R-Drop adds `consistency * (KL(p, q) + KL(q, p)) / 4`.
        `logit_offsets` is added to the last logits: LoRA trains added tokens through it.
        """
        logits = add_to_last_columns(self.logits(hidden, kernel, bias), logit_offsets)
        log_probs = jax.nn.log_softmax(logits)
        vocab_size, smoothing = log_probs.shape[-1], config.label_smoothing
        targets = (1 - smoothing) * jax.nn.one_hot(labels, vocab_size) + smoothing / vocab_size
        losses = -(targets * log_probs).sum(axis=-1).mean(axis=0)
        divergences = (jnp.exp(log_probs) * (log_probs - log_probs[::-1])).sum(axis=(0, -1))
        return (weights * (losses + config.consistency * divergences / 4)).sum()

    # The ops of decoding.

    def prepare_kernel(self, kernel: np.ndarray) -> Any:
        """Converts a kernel on the host, once, to the form that `linear` reads fastest."""
        return kernel.astype(self.precision, order="C")

    def embed_columns(self, kernel: Any, indices: Int[Array, "..."]) -> Array:
        """`embed` for a table that is stored as `prepare_kernel(table.T)`."""
        features, size = kernel.shape  # A flat index keeps XLA from transposing the whole kernel.
        flat_indices = indices.clip(0, size - 1)[..., None] + size * jnp.arange(features)
        return self.materialize(kernel.reshape(-1)[flat_indices].astype(jnp.float32))

    def to_cache(self, x: Heads) -> Any:
        """Converts keys or values to the form in which `attention` reads them from a KV cache."""
        return self.cast(x)

    def reduce_max(self, x: Float[Array, "*batch n"]) -> Float[Array, " *batch"]:
        return x.max(axis=-1)

    def logsumexp(self, x: Float[Array, "*batch n"]) -> Float[Array, " *batch"]:
        return jax.nn.logsumexp(x, axis=-1)

    def top_k(self, x: Float[Array, "batch n"], k: int) -> tuple[Array, Int[Array, "batch k"]]:
        return jax.lax.top_k(x, k)

    # The primitives that the ops above are made of.

    def cast(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def materialize(self, x: Array) -> Array:
        """Returns `x`. A backend may write it to memory, and not recompute it for each consumer."""
        return x

    def transpose(self, x: Array, axes: tuple[int, ...]) -> Array:
        return x.transpose(axes)

    def matmul(self, a: Array, b: Array, transpose_b: bool = False) -> Array:
        """`a @ b` or `a @ b.mT`, with operands of `dtype` and a float32 result."""
        a, b = self.cast(a), self.cast(b.mT if transpose_b else b)
        return jnp.matmul(a, b, precision=get_dot_precision(a), preferred_element_type=jnp.float32)

    def softmax(self, x: Array) -> Array:
        return jax.nn.softmax(x)


def standardize(x: Array, epsilon: float, center: bool) -> tuple[Array, Array]:
    """Returns `x` with unit variance along its last axis, and the inverse standard deviation."""
    x = x - x.mean(axis=-1, keepdims=True) if center else x
    inverse_std = jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
    return x * inverse_std, inverse_std


def get_dot_precision(operand: Array) -> str | None:
    """By default, accelerators round float32 operands to fewer bits."""
    return "highest" if operand.dtype == jnp.float32 else None
