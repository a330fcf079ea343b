"""The state of a search over a batch. Each row is one sentence, at its own decoding step."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxformer.ops import Ops, resize_axis
from jaxformer.search.options import SearchOptions

CACHE_OVERFLOW = -1


class RequestArrays(NamedTuple):
    """The per-row inputs of a search, which are constant while the row decodes."""

    max_new_tokens: Int[Any, " batch"]
    """The maximum length of a hypothesis, without EOS. It is 0 in a padding row."""
    prefix: Int[Any, "batch seq_len"]
    prefix_length: Int[Any, " batch"]
    rng_key: UInt32[Any, "batch 2"]

    @classmethod
    def zeros(cls, batch_size: int, seq_len: int) -> Self:
        """Returns padding rows, as writable NumPy arrays."""
        max_new_tokens, prefix_length = np.zeros((2, batch_size), np.int32)
        prefix = np.zeros((batch_size, seq_len), np.int32)
        return cls(max_new_tokens, prefix, prefix_length, np.zeros((batch_size, 2), np.uint32))


class FinishedHypotheses(NamedTuple):
    """The hypotheses that ended in EOS, by descending score. An unused entry has the score -inf."""

    tokens: Int[Any, "batch beam seq_len"]
    lengths: Int[Any, "batch beam"]
    """Without EOS, or `CACHE_OVERFLOW` if the row ran out of KV cache slots."""
    log_probs: Float[Any, "batch beam"]
    scores: Float[Any, "batch beam"]


class SearchState(NamedTuple):
    """The carry of the decode loop, besides the KV cache."""

    requests: RequestArrays
    done: Bool[Array, " batch"]
    step: Int[Array, " batch"]
    """The number of tokens in each of the row's live hypotheses."""
    tokens: Int[Array, "batch beam seq_len"]
    log_probs: Float[Array, "batch beam"]
    cache_mask: Bool[Array, "batch beam slots"]
    """The KV cache slots that hold each hypothesis's tokens.

    Hypotheses share the slots of their common prefix, so the cache is never copied or reordered.
    A slot that no hypothesis references is reused.
    """
    finished: FinishedHypotheses

    @classmethod
    def create(cls, requests: RequestArrays, beam: int, slot_count: int) -> Self:
        """Returns the state before the first token, for a KV cache with `slot_count` slots."""
        batch_size, seq_len = requests.prefix.shape
        tokens = jnp.zeros((batch_size, beam, seq_len), jnp.int32)
        minus_inf = jnp.full((batch_size, beam), -jnp.inf, jnp.float32)
        return cls(
            requests,
            done=requests.max_new_tokens == 0,
            step=jnp.zeros(batch_size, jnp.int32),
            tokens=tokens,
            log_probs=minus_inf.at[:, 0].set(0),  # One live hypothesis, to avoid duplicates.
            cache_mask=jnp.zeros((batch_size, beam, slot_count), bool),
            finished=FinishedHypotheses(tokens, tokens[..., 0], minus_inf, minus_inf),
        )

    def get_token_mask(self) -> Bool[Array, "batch 1 seq_len"]:
        """Returns which positions of `tokens` have been generated."""
        return jnp.arange(self.tokens.shape[-1]) < self.step[:, None, None]

    def get_last_tokens(self, start_id: Array) -> Int[Array, "batch beam"]:
        """Returns the decoder's next input: each hypothesis's last token, or `start_id`."""
        step = self.step[:, None, None]
        last = jnp.take_along_axis(self.tokens, step - 1, axis=-1, mode="clip")
        return jnp.where(step == 0, start_id, last)[..., 0]

    def append_tokens(self, parents: Int[Array, "batch beam"], tokens: Array) -> Self:
        """Replaces hypothesis `i` with hypothesis `parents[:, i]` followed by `tokens[:, i]`."""
        parent_tokens, cache_mask = gather_beams((self.tokens, self.cache_mask), parents)
        tokens = jnp.where(self.get_token_mask(), parent_tokens, tokens[..., None])
        return self._replace(step=self.step + 1, tokens=tokens, cache_mask=cache_mask)

    def allocate_slots(self, ops: Ops) -> tuple[Self, Array, Array]:
        """Assigns a free KV cache slot to each hypothesis.

        Returns:
            The new state, the slots [batch, beam], and which rows had too few free slots [batch].
        """
        _, beam, slot_count = self.cache_mask.shape
        indices = jnp.arange(slot_count)
        is_free = ~self.cache_mask.any(axis=1)
        _, slots = ops.top_k(jnp.where(is_free, slot_count - indices, 0.0), beam)
        state = self._replace(cache_mask=self.cache_mask | (slots[..., None] == indices))
        return state, slots, is_free.sum(axis=-1) < beam

    def mark_cache_overflow(self, overflowed: Bool[Array, " batch"]) -> Self:
        """Finishes the `overflowed` rows, with `CACHE_OVERFLOW` as their lengths."""
        lengths = jnp.where(overflowed[:, None], CACHE_OVERFLOW, self.finished.lengths)
        finished = self.finished._replace(lengths=lengths)
        return self._replace(done=self.done | overflowed, finished=finished)

    def finalize_hypotheses(
        self, parents: Array, log_probs: Array, options: SearchOptions
    ) -> FinishedHypotheses:
        """Scores the hypotheses `parents` [batch, beam] as if EOS ended them with `log_probs`."""
        lengths = jnp.broadcast_to(self.step[:, None], parents.shape)
        scores = options.apply_length_penalty(log_probs, lengths + 1)
        return FinishedHypotheses(gather_beams(self.tokens, parents), lengths, log_probs, scores)

    def resize(self, seq_len: int, slot_count: int) -> Self:
        """Pads or truncates both axes. A live row that loses a slot in use overflows."""
        return self._replace(
            requests=self.requests._replace(prefix=resize_axis(self.requests.prefix, seq_len, -1)),
            tokens=resize_axis(self.tokens, seq_len, -1),
            cache_mask=resize_axis(self.cache_mask, slot_count, -1),
            finished=self.finished._replace(tokens=resize_axis(self.finished.tokens, seq_len, -1)),
        ).mark_cache_overflow(~self.done & self.cache_mask[..., slot_count:].any(axis=(1, 2)))


def gather_beams(tree: Any, indices: Int[Array, "batch k"]) -> Any:
    """Returns `x[row, indices[row]]` for each row of each [batch, beam, ...] array in `tree`."""
    return jax.tree.map(lambda x: jax.vmap(lambda row, index: row[index])(x, indices), tree)
