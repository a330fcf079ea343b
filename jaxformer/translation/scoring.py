"""The log-probability of given translations, for filtering corpora and reranking."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxformer.batch import Batch
from jaxformer.data.packing import pack_pairs
from jaxformer.inference.engine import Engine
from jaxformer.inference.scheduler import halve_batch_size
from jaxformer.model.transformer import Params, Transformer
from jaxformer.runtime.compiler import get_compiler_options
from jaxformer.saved_model import SavedModel
from jaxformer.translation.batching import make_batches
from jaxformer.translation.results import LineWarnings

_BATCH_TOKENS = 1024
_MIN_SEQ_LEN = 64


class PairScore(NamedTuple):
    log_prob: float
    """The natural logarithm of P(target | source); NaN if either side exceeds `block_size`."""
    tokens: int
    """The target's length, including EOS."""

    @property
    def per_token(self) -> float:
        return self.log_prob / self.tokens


class Scorer:
    """Scores sentence pairs by teacher forcing, with the parameters on `engine`'s first device."""

    def __init__(self, model: SavedModel, engine: Engine) -> None:
        self._model, self._engine, self._batch_tokens = model, engine, _BATCH_TOKENS
        compute = partial(_compute_label_log_probs, engine.transformer)
        self._compute_log_probs = jax.jit(compute, compiler_options=get_compiler_options())

    def score_pairs(
        self, pairs: Iterable[tuple[str, str]], progress: Callable[[int], None] = lambda _: None
    ) -> Iterator[PairScore]:
        """Scores any number of pairs, with a few thousand in memory at a time.

        Args:
            pairs: Clean (source, target) lines.
            progress: Receives each count of newly scored pairs.

        Yields:
            One score per pair, in input order.
        """
        warnings = LineWarnings()
        batches = make_batches(pairs, count_characters=lambda pair: len(pair[0]) + len(pair[1]))
        scores = (score for batch in batches for score in self._score_batch(batch, progress))
        for line_number, score in enumerate(scores, 1):
            if math.isnan(score.log_prob):
                warnings.log_line(line_number, "too long for the model, so not scored.")
            yield score
        warnings.log_summary()

    def _score_batch(self, pairs: list[tuple[str, str]], progress: Callable) -> list[PairScore]:
        tokenizer = self._model.tokenizer
        sources = tokenizer.encode_source([source for source, _ in pairs])
        targets = tokenizer.encode_target([target for _, target in pairs])
        lengths = np.array([list(map(len, sources)), list(map(len, targets))]).T
        # Rows are a power of two long, so that few shapes are compiled.
        seq_lens = np.maximum(_MIN_SEQ_LEN, 2 ** np.ceil(np.log2(lengths.max(axis=1))).astype(int))
        pending = lengths.max(axis=1) <= self._model.config.block_size
        log_probs = np.full(len(pairs), np.nan)
        progress(int((~pending).sum()))
        while pending.any():
            seq_len = int(seq_lens[pending].min())
            group = np.flatnonzero(pending & (seq_lens == seq_len))
            fits_one_row = lengths[group].sum(axis=0).max() <= seq_len
            shape = 1 if fits_one_row else max(1, self._batch_tokens // seq_len), seq_len, seq_len
            source, target = ([side[index] for index in group] for side in (sources, targets))
            for batch, indices in pack_pairs(source, target, tokenizer.start_id, shape):
                try:
                    values = np.asarray(self._compute_log_probs(self._engine.params, batch))
                except Exception as error:
                    batch_size = halve_batch_size(error, shape[0], f"seq_len={seq_len}")
                    self._batch_tokens = batch_size * seq_len
                    break
                members = group[indices]
                starts = np.cumsum(lengths[members, 1]) - lengths[members, 1]
                log_probs[members] = np.add.reduceat(values[batch.target.segments > 0], starts)
                pending[members] = False
                progress(len(members))
        return list(map(PairScore, log_probs.tolist(), lengths[:, 1].tolist()))


def _compute_label_log_probs(transformer: Transformer, params: Params, batch: Batch) -> Array:
    """Returns the log-probability of each label, of the shape [batch, seq_len]."""
    logits = jnp.asarray(transformer.apply({"params": params}, batch.source, batch.target))
    label_logits = jnp.take_along_axis(logits, batch.labels[..., None], axis=-1)[..., 0]
    return label_logits - transformer.ops.logsumexp(logits)
