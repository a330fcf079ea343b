"""Beam search: extend the `beam` most probable hypotheses, and collect those that end in EOS."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxformer.ops import Ops
from jaxformer.search.options import SearchOptions
from jaxformer.search.state import SearchState, gather_beams
from jaxformer.search.top_k import find_top_k


def beam_step(
    ops: Ops,
    state: SearchState,
    logits: Array,
    offsets: Array,
    eos_id: Array,
    options: SearchOptions,
) -> SearchState:
    """Advances each row's beam by one token: a `search_step` for `run_decode_loop`.

    `logits` [batch, beam, vocab] plus `offsets` [batch, beam] is the log-probability of each
    hypothesis followed by each token.
    """
    beam = options.kind.beam
    # Each hypothesis has one EOS candidate, so at least `beam` of `2 * beam` candidates are live.
    log_probs, parents, tokens = find_top_k(ops, logits, offsets, 2 * beam)
    is_eos = tokens == eos_id

    eos_log_probs = jnp.where(is_eos, log_probs, -jnp.inf)[:, :beam]
    finalized = state.finalize_hypotheses(parents[:, :beam], eos_log_probs, options)
    finished = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), state.finished, finalized)
    finished = gather_beams(finished, jax.lax.top_k(finished.scores, beam)[1])

    log_probs, live_indices = jax.lax.top_k(jnp.where(is_eos, -jnp.inf, log_probs), beam)
    state = state.append_tokens(*gather_beams((parents, tokens), live_indices))
    state = state._replace(log_probs=log_probs, finished=finished)
    return state._replace(done=_is_beam_done(state, options))


def _is_beam_done(state: SearchState, options: SearchOptions) -> Bool[Array, " batch"]:
    scores, log_prob = state.finished.scores, state.log_probs[:, 0]
    # Log-probabilities only decrease, so the score at the maximum length is an upper bound.
    upper_bound = options.apply_length_penalty(log_prob, state.requests.max_new_tokens + 1)
    # That bound is loose, so a row with `beam` finished hypotheses compares at the current length.
    # This heuristic ignores `n_best`, which must not change the best hypothesis.
    is_full = scores[:, -1] > -jnp.inf
    is_best_finished = options.apply_length_penalty(log_prob, state.step) <= scores[:, 0]
    return (upper_bound <= scores[:, options.n_best - 1]) | (is_full & is_best_finished)
