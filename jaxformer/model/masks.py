"""Attention masks. A mask is true where a query (row) may attend to a key (column)."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxformer.ops import Mask


def make_segment_mask(
    query_segments: Int[Array, "batch queries"], key_segments: Int[Array, "batch keys"]
) -> Mask:
    """Restricts attention to a token's own sentence. Padding is segment 0, so it is masked too."""
    return query_segments[:, :, None] == key_segments[:, None, :]


def make_causal_mask(seq_len: int) -> Mask:
    """Each token attends to itself and to the tokens before it."""
    return jnp.tri(seq_len, dtype=bool)[None]
