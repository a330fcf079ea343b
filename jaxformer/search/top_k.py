"""Top-k over beam and vocabulary: `lax.top_k((x + offsets[..., None]).reshape(batch, -1), k)`.

Block maxima are much faster to compute than a top-k. The k largest scores lie in the k blocks with
the largest maxima, so only those blocks are searched.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxformer.ops import Ops

BLOCK_SIZE = 64


def split_into_blocks(x: Float[Array, "*batch n"], fill: float) -> Float[Array, "*batch blocks 64"]:
    """Pads the last axis with `fill` to a multiple of `BLOCK_SIZE`, and splits it."""
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % BLOCK_SIZE)]
    return jnp.pad(x, padding, constant_values=fill).reshape(*x.shape[:-1], -1, BLOCK_SIZE)


def find_top_k(
    ops: Ops, x: Float[Array, "batch beam vocab"], offsets: Float[Array, "batch beam"], k: int
) -> tuple[Float[Array, "batch k"], Int[Array, "batch k"], Int[Array, "batch k"]]:
    """Returns each row's `k` largest scores in descending order, their beams and their tokens."""
    blocks = split_into_blocks(x, -jnp.inf)
    batch_size, beam, block_count, _ = blocks.shape
    # The block axis goes first, so that operands that all rows share are loaded once.
    maxima = jnp.moveaxis(ops.materialize(ops.reduce_max(jnp.moveaxis(blocks, 2, 0))), 0, 2)
    maxima = (maxima + offsets[..., None]).reshape(batch_size, -1)
    _, top_blocks = ops.top_k(maxima, min(k, beam * block_count))
    rows = jnp.arange(batch_size)[:, None]
    scores = blocks.reshape(batch_size, -1, BLOCK_SIZE)[rows, top_blocks]
    scores += offsets[rows, top_blocks // block_count, None]
    values, indices = ops.top_k(scores.reshape(batch_size, -1), k)
    block = top_blocks[rows, indices // BLOCK_SIZE]
    return values, block // block_count, block % block_count * BLOCK_SIZE + indices % BLOCK_SIZE
