"""The constraints on the next token, shared by greedy search, sampling and beam search."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxformer.ops import Ops
from jaxformer.search.options import SearchOptions
from jaxformer.search.state import SearchState

Logits = Float[Array, "batch beam vocab"]

TEXT, BLANK, EOS, BANNED = range(4)
"""Token kinds. A position that allows one kind also allows all lower kinds."""


class Vocabulary(NamedTuple):
    """The properties of a `Tokenizer` that decoding needs, as arrays."""

    start_id: Int[Any, ""]
    eos_id: Int[Any, ""]
    kinds: Int[Any, " vocab"]

    @classmethod
    def create(
        cls, size: int, start_id: int, eos_id: int, banned: Sequence[int], blank: Sequence[int]
    ) -> Self:
        """`banned` ids are never generated; `blank` ids decode to no visible text."""
        kinds = np.full(size, TEXT, np.int32)
        kinds[list(blank)], kinds[list(banned)], kinds[eos_id] = BLANK, BANNED, EOS
        return cls(np.int32(start_id), np.int32(eos_id), kinds)


def mask_logits(
    ops: Ops, logits: Logits, state: SearchState, vocabulary: Vocabulary, options: SearchOptions
) -> Logits:
    """Returns `logits` with -inf for each token that may not come next.

    Enforces banned tokens, the forced prefix, `min_length`, `max_new_tokens`, `no_repeat_ngram`,
    and that a translation has at least one visible token.
    """
    requests, vocab_size = state.requests, logits.shape[-1]
    step, max_new_tokens = state.step[:, None, None], requests.max_new_tokens[:, None, None]

    # Until a hypothesis has a TEXT token, it may not select EOS, nor BLANK at its last position.
    kinds = jnp.where(state.get_token_mask(), vocabulary.kinds[state.tokens], BLANK)
    has_text = (kinds == TEXT).any(-1, keepdims=True)
    length = step - (kinds == BANNED).sum(-1, keepdims=True)  # Less a forced language token.
    max_kind = jnp.where(has_text & (length >= options.min_length), EOS, BLANK)
    max_kind = jnp.where(~has_text & (step == max_new_tokens - 1), TEXT, max_kind)

    # The prefix tokens are forced, and so is EOS after `max_new_tokens`.
    in_prefix = step < requests.prefix_length[:, None, None]
    is_unforced = ~in_prefix & (step < max_new_tokens)
    prefix_token = jnp.take_along_axis(requests.prefix[:, None], step, axis=-1, mode="clip")
    forced_token = jnp.where(in_prefix, prefix_token, vocabulary.eos_id)

    # With tokens ranked by kind, both cases allow one range of ranks: one unsigned comparison.
    ranks = ops.materialize(vocabulary.kinds * vocab_size + jnp.arange(vocab_size))
    first_rank = ops.materialize(jnp.where(is_unforced, 0, ranks[forced_token]))
    rank_count = jnp.where(is_unforced, (max_kind + 1) * vocab_size, 1).astype(jnp.uint32)
    rank_count = ops.materialize(rank_count)
    allowed = (ranks - first_rank).astype(jnp.uint32) < rank_count
    if options.kind.blocks_ngrams:
        repeated = _find_repeated_ngrams(state, options.no_repeat_ngram, vocab_size)
        allowed &= ~(is_unforced & repeated)
    return jnp.where(allowed, logits, -jnp.inf)


def _find_repeated_ngrams(state: SearchState, n: Array, vocab_size: int) -> Array:
    """Returns a [batch, beam, vocab] mask of the tokens that would repeat an n-gram."""
    tokens, step = state.tokens, state.step[:, None, None]
    batch_size, beam, seq_len = tokens.shape

    def compare_context_token(distance: Array, matches: Array) -> Array:
        context_token = jnp.take_along_axis(tokens, step - distance, axis=-1, mode="clip")
        return matches & (jnp.roll(tokens, distance, axis=-1) == context_token)

    # The earlier positions whose n - 1 preceding tokens equal those of the next position.
    matches = jnp.broadcast_to(
        state.get_token_mask() & (jnp.arange(seq_len) >= n - 1), tokens.shape
    )
    matches = jax.lax.fori_loop(1, jnp.minimum(n, seq_len), compare_context_token, matches)
    rows, beams = jnp.arange(batch_size)[:, None, None], jnp.arange(beam)[:, None]
    mask = jnp.zeros((batch_size, beam, vocab_size), bool)
    return mask.at[rows, beams, jnp.where(matches, tokens, vocab_size)].set(True, mode="drop")
