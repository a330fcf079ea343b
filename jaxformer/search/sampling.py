"""Random sampling of the next token, with temperature, top-k and top-p."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxformer.ops import Ops
from jaxformer.search.options import SearchOptions
from jaxformer.search.state import SearchState, gather_beams
from jaxformer.search.top_k import BLOCK_SIZE, find_top_k, split_into_blocks

Weights = Float[Array, "batch candidates"]


def sample_token(
    ops: Ops, state: SearchState, logits: Array, offsets: Array, options: SearchOptions
) -> tuple[Float[Array, "batch 1"], Int[Array, "batch 1"]]:
    """Samples each row's next token from `logits` [batch, 1, vocab] plus `offsets` [batch, 1].

    Returns:
        The log-probability of the extended hypothesis under the model, and the token.
    """
    if max_top_k := options.kind.max_top_k:
        log_probs, _, tokens = find_top_k(ops, logits, offsets, max_top_k)
        log_probs = jnp.where(jnp.arange(max_top_k) < options.top_k, log_probs, -jnp.inf)
    else:
        log_probs = logits[:, 0] + offsets
    weights = jnp.exp((log_probs - ops.reduce_max(log_probs)[:, None]) / options.temperature)
    weights = jax.lax.cond(options.top_p < 1, _apply_top_p, lambda x, _: x, weights, options.top_p)

    def draw_uniforms(key: Array, step: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(jax.random.wrap_key_data(key), step), (2, 1))

    # Sample a block, then a token in it: a cumulative sum over the whole vocabulary is slow.
    first, second = jax.vmap(draw_uniforms, out_axes=1)(state.requests.rng_key, state.step)
    blocks = split_into_blocks(weights, 0)
    block = _sample_index(blocks.sum(axis=-1), first)
    index = block * BLOCK_SIZE + _sample_index(gather_beams(blocks, block)[:, 0], second)
    return gather_beams(log_probs, index), gather_beams(tokens, index) if max_top_k else index


def _sample_index(weights: Weights, uniform: Float[Array, "batch 1"]) -> Int[Array, "batch 1"]:
    """Inverse transform sampling from unnormalized `weights`."""
    cumulative = weights.cumsum(axis=-1)
    reached = (weights > 0) & (cumulative >= uniform * cumulative[:, -1:])
    # Rounding may leave the last nonzero weight's cumulative sum just below the total.
    return jnp.where(reached.any(-1), reached.argmax(-1), weights.argmax(-1))[:, None]


def _apply_top_p(weights: Weights, top_p: Array) -> Weights:
    """Keeps the fewest largest weights that sum to `top_p` of the total. Each must be at most 1.

    A binary search over the threshold's float32 bits is much faster than sorting.
    """
    min_mass = top_p * weights.sum(axis=-1, keepdims=True)

    def apply_threshold(bits: Array) -> Weights:
        return jnp.where(weights >= jax.lax.bitcast_convert_type(bits, jnp.float32), weights, 0)

    def try_bit(index: Array, bits: Array) -> Array:
        higher = bits | (1 << (29 - index))
        return jnp.where(apply_threshold(higher).sum(-1, keepdims=True) >= min_mass, higher, bits)

    return apply_threshold(jax.lax.fori_loop(0, 30, try_bit, jnp.zeros(min_mass.shape, jnp.int32)))
