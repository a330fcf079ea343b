"""Batches as a pure function of the seed and the step, so that resuming needs no loader state."""

from functools import lru_cache

import numpy as np

from jaxformer.batch import Batch
from jaxformer.data.packing import pack_batch
from jaxformer.data.token_cache import TokenCache


class DataLoader:
    """An epoch has as many rows as all corpora together, divided among them by `weights`."""

    def __init__(
        self, cache: TokenCache, weights: list[float], batch_tokens: int, start_id: int, seed: int
    ) -> None:
        self._cache, self._start_id, self._seed = cache, start_id, seed
        self._sizes = cache.manifest.corpus_rows
        self._quotas = [max(1, round(weight * sum(self._sizes))) for weight in weights]
        self._get_epoch_rows = lru_cache(maxsize=2)(self._shuffle_rows)
        self.source_length, self.target_length = cache.manifest.row_lengths
        self.batch_size: int = max(1, batch_tokens // self.target_length)
        self.steps_per_epoch: int = -(-sum(self._quotas) // self.batch_size)

    def get_batch(self, step: int, rows: slice = slice(None)) -> Batch:
        """Returns the batch of a training step, or a slice of it.

        Args:
            step: The step, counted from 0 across epochs.
            rows: The rows to return. Those past the end of the batch are padding.

        Returns:
            Arrays of shape [row count, `source_length` or `target_length`].
        """
        epoch, index = divmod(step, self.steps_per_epoch)
        row_ids = self._get_epoch_rows(epoch)[index * self.batch_size :][: self.batch_size]
        stop = self.batch_size if rows.stop is None else rows.stop
        indices = np.arange(rows.start or 0, stop, rows.step or 1)
        source, target, counts = self._cache.read_rows(row_ids[indices[indices < len(row_ids)]])
        shape = len(indices), self.source_length, self.target_length
        pair_rows = np.repeat(np.arange(len(counts)), counts)
        return pack_batch(source, target, pair_rows, self._start_id, shape)

    def _shuffle_rows(self, epoch: int) -> np.ndarray:
        rows = np.concatenate([self._sample_rows(i, epoch) for i in range(len(self._sizes))])
        return np.random.default_rng([self._seed, 0, epoch]).permutation(rows)

    def _sample_rows(self, corpus_index: int, epoch: int) -> np.ndarray:
        """Returns the epoch's slice of an infinite sequence of shuffled passes over one corpus."""
        size, quota = self._sizes[corpus_index], self._quotas[corpus_index]
        first_pass, offset = divmod(epoch * quota, size)
        passes = [
            np.random.default_rng([self._seed, 1 + corpus_index, first_pass + i]).permutation(size)
            for i in range(-(-(offset + quota) // size))
        ]
        return sum(self._sizes[:corpus_index]) + np.concatenate(passes)[offset : offset + quota]
