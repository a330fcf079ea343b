"""cuDNN's fused attention, which never writes the attention weights to memory."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxformer.ops.reference import Heads, Mask

MIN_QUERY_COUNT = 32
"""A decoding step has fewer queries, and would leave most of the kernel's tile empty."""


def fits_cudnn(queries: Heads, keys: Heads) -> bool:
    """Returns whether cuDNN takes these operands. The rule is static, so that runs repeat."""
    query_count, key_count, head_dim = queries.shape[2], keys.shape[2], keys.shape[3]
    is_aligned = query_count % 8 == key_count % 8 == head_dim % 8 == 0
    has_size = query_count >= MIN_QUERY_COUNT and head_dim <= 128
    return queries.dtype == jnp.bfloat16 and is_aligned and has_size


def compute_fused_attention(
    queries: Heads,
    keys: Heads,
    values: Heads,
    mask: Mask,
    scale: float,
    kernel: Literal["cudnn", "xla"] = "cudnn",
) -> Heads:
    mask = jnp.broadcast_to(mask, (len(queries), queries.shape[2], keys.shape[2]))
    # cuDNN returns NaN for a fully masked query (padding), which would reach the gradients.
    mask |= ~mask.any(axis=-1, keepdims=True)
    # XLA cancels these transposes against those of `split_heads` and `merge_heads`.
    queries, keys, values = (x.swapaxes(1, 2) for x in (queries, keys, values))
    return jax.nn.dot_product_attention(
        queries, keys, values, mask=mask[:, None], scale=scale, implementation=kernel
    ).swapaxes(1, 2)
