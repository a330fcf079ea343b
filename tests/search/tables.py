"""Runs the decode loop on a table instead of a model: `logits[row, step, last token, token]`."""

import jax.numpy as jnp
import numpy as np
from scipy.special import log_softmax

from jaxformer.inference.requests import Hypothesis
from jaxformer.ops import Ops
from jaxformer.search.beam import beam_step
from jaxformer.search.constraints import Vocabulary
from jaxformer.search.greedy import greedy_step, run_decode_loop
from jaxformer.search.options import SearchOptions
from jaxformer.search.state import RequestArrays, SearchState
from tests.reference.compiling import jit_unoptimized

EOS = 0
"""Also the start token."""


def make_random_tables(batch_size, seq_len, vocab_size):
    shape = batch_size, seq_len, vocab_size, vocab_size
    return 2 * np.random.default_rng(0).standard_normal(shape, np.float32)


def compute_log_prob(table, tokens):
    positions = range(len(tokens) + 1)
    log_probs = log_softmax(table[positions, [EOS, *tokens]].astype(float), axis=-1)
    return log_probs[positions, [*tokens, EOS]].sum()


def _look_up_logits(tables, tokens, step, slots, cache_mask):
    return tables[jnp.arange(len(step))[:, None] % len(tables), step[:, None], tokens], tables


@jit_unoptimized
def _decode_all_rows(options, tables, requests, vocabulary):
    beam = options.kind.beam
    state = SearchState.create(requests, beam, slot_count=beam * tables.shape[1])
    step, batch_size = beam_step if beam > 1 else greedy_step, len(state.done)
    _, state = run_decode_loop(
        Ops(), _look_up_logits, tables, state, vocabulary, options, batch_size, step
    )
    return state.finished


def search_tables(tables, config, max_lengths=None, prefixes=(), banned=(), blank=(), scores=True):
    """Returns each row's hypotheses. With more `max_lengths` than tables, rows cycle the tables."""
    table_count, seq_len, _, vocab_size = tables.shape
    max_lengths = [seq_len - 1] * table_count if max_lengths is None else max_lengths
    requests = RequestArrays.zeros(len(max_lengths), seq_len)
    requests.max_new_tokens[:] = max_lengths
    requests.rng_key[:] = np.random.default_rng(0).integers(
        2**32, size=requests.rng_key.shape, dtype=np.uint32
    )
    for row, prefix in enumerate(prefixes):
        requests.prefix[row, : len(prefix)], requests.prefix_length[row] = prefix, len(prefix)
    vocabulary = Vocabulary.create(vocab_size, EOS, EOS, banned, blank)
    options = SearchOptions.create(config, vocab_size, scores)
    finished = _decode_all_rows(options, tables, requests, vocabulary)
    return [
        [
            Hypothesis(tokens[:length], log_prob, score, capped=length == max_length)
            for tokens, length, log_prob, score in zip(*row, strict=True)
            if score != -np.inf
        ][: config.n_best]
        for max_length, *row in zip(max_lengths, *(x.tolist() for x in finished), strict=True)
    ]
