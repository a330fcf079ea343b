"""The decode loop, and greedy search: append the most probable token until it is EOS.

The loop is one `lax.while_loop`, so `jax.jit` compiles all of its steps into one executable.
Sampling and beam search run the same loop, and differ only in how they select tokens.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxformer.ops import Ops
from jaxformer.search.constraints import Logits, Vocabulary, mask_logits
from jaxformer.search.options import SearchOptions
from jaxformer.search.sampling import sample_token
from jaxformer.search.state import SearchState
from jaxformer.search.top_k import find_top_k

StepFunction = Callable[[Any, Array, Array, Array, Array], tuple[Logits, Any]]
"""Maps (kv_cache, tokens, position, slots, cache_mask) to (logits, kv_cache)."""


def greedy_step(
    ops: Ops,
    state: SearchState,
    logits: Array,
    offsets: Array,
    eos_id: Array,
    options: SearchOptions,
) -> SearchState:
    """Appends the most probable token to each row, or a random one when sampling.

    `logits` [batch, 1, vocab] plus `offsets` [batch, 1] is the log-probability of the row's
    hypothesis followed by each token.
    """
    if options.kind.sample:
        log_probs, token = sample_token(ops, state, logits, offsets, options)
    else:
        log_probs, _, token = find_top_k(ops, logits, offsets, 1)
    parents = jnp.zeros_like(token)  # Each row has one hypothesis.
    return state.append_tokens(parents, token)._replace(
        log_probs=log_probs,
        done=token[:, 0] == eos_id,
        finished=state.finalize_hypotheses(parents, log_probs, options),
    )


def run_decode_loop(
    ops: Ops,
    step_function: StepFunction,
    kv_cache: Any,
    state: SearchState,
    vocabulary: Vocabulary,
    options: SearchOptions,
    min_finished_rows: Array | int,
    search_step: Callable[..., SearchState] = greedy_step,
) -> tuple[Any, SearchState]:
    """Generates one token per hypothesis and iteration, until enough rows have finished.

    Args:
        ops: The implementation of the reductions over the vocabulary.
        step_function: The model, such as `Transformer.decode_step`.
        kv_cache: The state of `step_function`. The loop only passes it on.
        state: The hypotheses so far, from `SearchState.create` or an earlier call.
        vocabulary: The special token ids, and each token's kind.
        options: The `decode` settings.
        min_finished_rows: The loop ends when this many rows of `state.done` are true.
        search_step: `greedy_step`, or `beam_step` for a beam above 1.

    Returns:
        The new `kv_cache` and `state`. A finished row's results are in `state.finished`.
    """

    def should_continue(carry: tuple[Any, SearchState]) -> Array:
        return carry[1].done.sum() < min_finished_rows

    def generate_token(carry: tuple[Any, SearchState]) -> tuple[Any, SearchState]:
        kv_cache, state = carry
        tokens = state.get_last_tokens(vocabulary.start_id)
        new, slots, overflowed = state.allocate_slots(ops)
        logits, kv_cache = step_function(kv_cache, tokens, state.step, slots, new.cache_mask)
        offsets = jnp.zeros_like(state.log_probs)
        if options.kind.scores:
            offsets = state.log_probs - ops.logsumexp(logits)
        logits = mask_logits(ops, logits, state, vocabulary, options)
        new = search_step(ops, new, logits, offsets, vocabulary.eos_id, options)
        # `mask_logits` forces EOS at `max_new_tokens`, but NaN logits might not select it.
        new = new._replace(done=new.done | (state.step >= state.requests.max_new_tokens))
        new = new.mark_cache_overflow(overflowed)
        # Rows that had already finished keep their state.
        return kv_cache, jax.tree.map(lambda *x: jax.vmap(jnp.where)(state.done, *x), state, new)

    return jax.lax.while_loop(should_continue, generate_token, (kv_cache, state))
