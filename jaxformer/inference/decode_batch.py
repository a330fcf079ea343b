"""Pure functions that join the model and the search on a batch whose rows are refilled.

`executables.py` compiles each of them with its first argument static.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxformer.batch import Sentences
from jaxformer.inference.buckets import Bucket
from jaxformer.model.kv_cache import KVCache
from jaxformer.model.transformer import Params, Transformer
from jaxformer.ops import put_rows, resize_axis, take_rows
from jaxformer.search.beam import beam_step
from jaxformer.search.constraints import Vocabulary
from jaxformer.search.greedy import greedy_step, run_decode_loop
from jaxformer.search.options import SearchOptions
from jaxformer.search.state import FinishedHypotheses, RequestArrays, SearchState

DecodeBatch = tuple[KVCache, SearchState]


class RefillResult(NamedTuple):
    row_indices: Int[Any, " new_requests"]
    """The row that each new request was inserted into."""
    finished: FinishedHypotheses
    """The results that each new request replaced, followed by those now in each row."""
    done: Bool[Any, " batch"]


def prefill(model: Transformer, params: Params, source: Sentences) -> KVCache:
    """Runs the encoder on `source` [batch, source_len], and returns the cross-attention cache."""
    kv_cache: Any = model.apply({"params": params}, source, 0, method="init_cache")
    return kv_cache._replace(self_kv=[])


def resize_sources(shape: tuple[int, int], sources: KVCache) -> KVCache:
    """Pads or truncates a result of `prefill` to `shape`, (batch size, source length)."""
    return jax.tree.map(lambda x: resize_axis(x, shape[0], axis=0), sources).resize(shape[1], 0)


def unpack_sources(source_length: int, packed: KVCache, spans: Int[Array, "batch 2"]) -> KVCache:
    """Splits the `prefill` of one packed row into a row for each (start, end) in `spans`."""
    indices = spans[:, :1] + jnp.arange(source_length)

    def gather_rows(x: Array) -> Array:
        return jnp.take(x[0], indices, axis=1, mode="clip").swapaxes(0, 1)

    segments = (indices < spans[:, 1:]).astype(jnp.int32)
    return KVCache(segments, jax.tree.map(gather_rows, packed.cross_kv), [], segments[:, :0])


def init_batch(sizes: tuple[Bucket, int, int], sources: KVCache) -> DecodeBatch:
    """Returns a batch of free rows. `sources` supplies only the cache's structure and dtypes."""
    (batch_size, source_length, target_length), slot_count, beam = sizes
    kv_cache = jax.tree.map(jnp.zeros_like, resize_sources((batch_size, source_length), sources))
    kv_cache = kv_cache._replace(self_kv=kv_cache.cross_kv).resize(source_length, slot_count)
    requests = RequestArrays.zeros(batch_size, target_length)
    return kv_cache, SearchState.create(requests, beam, slot_count)


def resize_batch(sizes: tuple[Bucket, int], batch: DecodeBatch, rows: Array) -> DecodeBatch:
    """Gathers `rows` [new batch size] of `batch` into another bucket. Index -1 is a free row."""
    bucket, slot_count = sizes
    kv_cache, state = take_rows(batch, rows)
    state = state._replace(done=state.done | (rows < 0)).resize(bucket.target_length, slot_count)
    return kv_cache.resize(bucket.source_length, slot_count), state


def refill_and_decode(
    model: Transformer,
    batch: DecodeBatch,
    new_requests: tuple[KVCache, RequestArrays],
    min_finished_rows: Array,
    params: Params,
    vocabulary: Vocabulary,
    options: SearchOptions,
) -> tuple[DecodeBatch, RefillResult]:
    """Inserts `new_requests` as rows finish, then decodes until `min_finished_rows` are finished.

    Args:
        model: The architecture and the implementation of the ops.
        batch: The running requests and the free rows.
        new_requests: The result of `prefill` and the search's inputs, with padding rows last.
        min_finished_rows: A scalar. With 0, decoding stops at the last insertion.
        params: The embedding's and the decoder's parameters.
        vocabulary: The special token ids, and each token's kind.
        options: The `decode` settings.

    Returns:
        The new batch, and the results of the requests that finished.
    """
    step: Any = partial(model.apply, {"params": params}, method="decode_step")
    search_step = beam_step if options.kind.beam > 1 else greedy_step
    batch_size, beam, slot_count = batch[1].cache_mask.shape
    refill_size = max(batch_size // 24, 1)  # The number of rows that are refilled together.
    max_new_tokens = new_requests[1].max_new_tokens
    request_count = (max_new_tokens > 0).sum()

    def decode_and_insert(iteration: Array, carry: tuple) -> tuple:
        (kv_cache, state), replaced = carry
        indices = iteration * refill_size + jnp.arange(refill_size)
        min_finished = jnp.where(indices[0] < request_count, refill_size, min_finished_rows)
        kv_cache, state = run_decode_loop(
            model.ops, step, kv_cache, state, vocabulary, options, min_finished, search_step
        )
        _, [free_rows] = model.ops.top_k(state.done[None] * 1.0, refill_size)
        rows = jnp.where(indices < request_count, free_rows, batch_size)  # Out of range: dropped.
        replaced = put_rows(replaced, indices, (rows, take_rows(state.finished, rows)))
        sources, requests = take_rows(new_requests, indices)
        state = put_rows(state, rows, SearchState.create(requests, beam, slot_count))
        return (kv_cache.insert_sources(rows, sources), state), replaced

    iteration_count = -(-request_count // refill_size) + 1  # The last one only decodes.
    rows = jnp.full_like(max_new_tokens, batch_size)
    carry = batch, (rows, SearchState.create(new_requests[1], beam, slot_count).finished)
    batch, (rows, replaced) = jax.lax.fori_loop(0, iteration_count, decode_and_insert, carry)
    finished = jax.tree.map(lambda *x: jnp.concatenate(x), replaced, batch[1].finished)
    return batch, RefillResult(rows, finished, batch[1].done)
