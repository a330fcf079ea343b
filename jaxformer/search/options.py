"""The `decode` settings as a pytree, so that a new value needs no new executable."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxformer.config import DecodeConfig

_MAX_FLOAT = 1e30
"""Keeps float32 quotients defined: -inf / inf and 0 / 0 are NaN."""


class SearchKind(NamedTuple):
    """The settings that are compiled into the decode loop."""

    beam: int
    scores: bool
    """False skips greedy search's logsumexp, which makes its log-probabilities invalid."""
    sample: bool
    max_top_k: int
    """`top_k` rounded up to a power of 8, or 0 to sample from the whole vocabulary."""
    blocks_ngrams: bool


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SearchOptions:
    """`kind` is static. Each other field is its namesake in `DecodeConfig`, as a traced scalar."""

    kind: SearchKind = field(metadata={"static": True})
    n_best: Int[Any, ""]
    min_length: Int[Any, ""]
    no_repeat_ngram: Int[Any, ""]
    top_k: Int[Any, ""]
    temperature: Float[Any, ""]
    top_p: Float[Any, ""]
    length_penalty: Float[Any, ""]
    length_penalty_offset: Float[Any, ""]

    @classmethod
    def create(cls, config: DecodeConfig, vocab_size: int, scores: bool = True) -> Self:
        """With `scores=False`, they are computed only if `config` ranks several hypotheses."""
        top_k = config.top_k if config.top_k < vocab_size else 0
        max_top_k = 8
        while max_top_k < top_k:
            max_top_k *= 8
        kind = SearchKind(
            config.beam,
            scores=scores or config.beam > 1 or config.n_best > 1,
            sample=config.sample,
            max_top_k=min(max_top_k, vocab_size) if top_k else 0,
            blocks_ngrams=config.no_repeat_ngram > 0,
        )
        integers = config.n_best, config.min_length, config.no_repeat_ngram, top_k
        temperature = max(config.temperature, 1 / _MAX_FLOAT)
        floats = temperature, config.top_p, config.length_penalty, config.length_penalty_offset
        return cls(
            kind,
            *(np.int32(min(value, 2**31 - 1)) for value in integers),
            *(np.float32(min(value, _MAX_FLOAT)) for value in floats),
        )

    def apply_length_penalty(self, log_probs: Array, lengths: Array) -> Array:
        """Returns the scores of hypotheses that have `lengths` tokens, including EOS."""
        offset = self.length_penalty_offset
        penalty = ((offset + lengths) / (offset + 1)) ** self.length_penalty
        return log_probs / jnp.minimum(penalty, _MAX_FLOAT)
