"""One pass over the corpora that tokenizes every pair and decides which pairs training keeps."""

import heapq
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from enum import IntEnum
from itertools import chain
from zlib import crc32

import numpy as np

from jaxformer.data.corpus import Corpora, Corpus, Split
from jaxformer.data.lines import NumberedPair
from jaxformer.data.packing import RaggedArray
from jaxformer.data.tagging import CorpusEncoder
from jaxformer.errors import UserError
from jaxformer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_CHUNK_CHARACTERS = 500_000
_MAX_PENDING_CHUNKS = 3
_LOG_INTERVAL_SECONDS = 30
_FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Pair = tuple[str, str]
Chunk = list[NumberedPair]
EncodedChunk = tuple[Chunk, RaggedArray, RaggedArray]
TokenSink = Callable[[RaggedArray, RaggedArray], None]


class PairStatus(IntEnum):
    KEPT = 0
    BLANK = 1
    TOO_LONG = 2
    HELD_OUT = 3


PAIR_STATS = np.dtype(
    [("line", "u4"), ("lengths", "i4", 2), ("hash", "u8"), ("is_copy", "?"), ("status", "u1")]
)
"""One record for each pair. `lengths` holds the source and the target token count."""


def filter_corpora(
    corpora: Corpora, tokenizer: Tokenizer, block_size: int, sink: TokenSink | None = None
) -> tuple[list[np.ndarray], list[list[Pair]], int]:
    """Reads all corpora, assigns each pair a `PairStatus` and selects the validation pairs.

    Args:
        corpora: The result of `open_corpora`.
        tokenizer: Encodes the pairs.
        block_size: The maximum token count on either side of a kept pair.
        sink: Receives the source and target tokens of every pair, kept or not, in order.

    Returns:
        A `PAIR_STATS` array for each corpus, the validation pairs of each direction, and the
        number of validation pairs that are also kept for training.
    """
    is_multilingual, stats = corpora.is_multilingual, []
    splits = {index: corpora.all[index].validation for index in corpora.validation_indices}
    given = {index: _read_validation(split) for index, split in splits.items() if split}
    samplers = {
        index: _HoldoutSampler(corpora.config.validation_pairs, is_multilingual)
        for index in splits.keys() - given
    }
    for index, corpus in enumerate(corpora.all):
        parts, encoder = [np.empty(0, PAIR_STATS)], CorpusEncoder(corpora, corpus, tokenizer)
        for chunk, source, target in _encode_corpus(corpus, encoder):
            parts.append(_compute_stats(chunk, source, target, block_size, is_multilingual))
            if index in samplers:
                samplers[index].add_chunk(chunk, parts[-1])
            if sink:
                sink(source, target)
        stats.append(np.concatenate(parts))
    validation = [given.get(i) or samplers[i].hold_out_pairs(stats[i], stats) for i in splits]
    hashes = hash_pairs(chain(*validation), is_multilingual)
    shared = np.concatenate([part[np.isin(part["hash"], hashes)] for part in stats])
    overlap = np.isin(hashes, shared["hash"][shared["status"] == PairStatus.KEPT])
    return stats, validation, int(overlap.sum())


def hash_pairs(pairs: Iterable[Pair], is_symmetric: bool = False) -> np.ndarray:
    """Returns a 64-bit hash of each pair, which is the same in every process.

    With `is_symmetric`, a pair has the hash of its reverse: training on one reveals the other.
    """
    if is_symmetric:
        pairs = ((min(pair), max(pair)) for pair in pairs)
    hashes = (crc32(source.encode()) << 32 | crc32(target.encode()) for source, target in pairs)
    return np.fromiter(hashes, np.uint64)


def _read_validation(split: Split) -> list[Pair]:
    pairs = [(source, target) for _, source, target in split.read() if source and target]
    if not pairs:
        raise UserError(
            f"The validation set {split.files[0]} has no sentence pairs. "
            "Add some, or remove it to hold out training pairs."
        )
    return pairs


def _encode_corpus(corpus: Corpus, encoder: CorpusEncoder) -> Iterator[EncodedChunk]:
    """Tokenizes on worker threads while the calling thread reads ahead."""

    def encode_chunk(chunk: Chunk) -> EncodedChunk:
        source = RaggedArray.from_lists(encoder.encode_source([text for _, text, _ in chunk]))
        target = RaggedArray.from_lists(encoder.encode_target([text for _, _, text in chunk]))
        return chunk, source, target

    pending: deque[Future[EncodedChunk]] = deque()
    with ThreadPoolExecutor(_MAX_PENDING_CHUNKS) as pool:
        for chunk in _read_chunks(corpus):
            pending.append(pool.submit(encode_chunk, chunk))
            if len(pending) > _MAX_PENDING_CHUNKS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _read_chunks(corpus: Corpus) -> Iterator[Chunk]:
    chunk, character_count, last_log_time = [], 0, time.monotonic()
    for record in corpus.train.read():
        chunk.append(record)
        character_count += len(record[1]) + len(record[2]) + 1
        if character_count >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, character_count = [], 0
            if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                logger.info(f"Reading {corpus.name}: line {record[0]:,}")
                last_log_time = time.monotonic()
    if chunk:
        yield chunk


def _compute_stats(
    chunk: Chunk, source: RaggedArray, target: RaggedArray, block_size: int, is_symmetric: bool
) -> np.ndarray:
    pairs = [record[1:] for record in chunk]
    stats = np.zeros(len(chunk), PAIR_STATS)
    stats["line"] = [record[0] for record in chunk]
    stats["lengths"] = np.stack([source.lengths, target.lengths], axis=1)
    stats["hash"] = hash_pairs(pairs, is_symmetric)
    stats["is_copy"] = [left == right for left, right in pairs]
    stats["status"][np.maximum(source.lengths, target.lengths) > block_size] = PairStatus.TOO_LONG
    stats["status"][np.array(["" in pair for pair in pairs])] = PairStatus.BLANK
    return stats


class _HoldoutSampler:
    """Keeps the `size` pairs with the smallest hashes: a sample that depends only on the text.

    With `is_multilingual` it hashes a pair's index instead, so that all directions of a corpus hold
    out the same lines, and none trains on another's references.
    """

    def __init__(self, size: int, is_multilingual: bool) -> None:
        self._size, self._max_hash = size, 2**64 - 1
        self._is_multilingual, self._pair_count = is_multilingual, 0
        self._pairs: dict[int, Pair] = {}

    def add_chunk(self, chunk: Chunk, stats: np.ndarray) -> None:
        hashes, start = stats["hash"], self._pair_count + 1
        self._pair_count += len(chunk)
        if self._is_multilingual:
            hashes = np.arange(start, start + len(chunk), dtype="u8") * _FIBONACCI_HASH_MULTIPLIER
        is_candidate = (hashes <= self._max_hash) & (stats["status"] != PairStatus.BLANK)
        for index in np.flatnonzero(is_candidate):
            self._pairs[int(hashes[index])] = chunk[index][1:]
        if len(self._pairs) > 2 * self._size:
            self._pairs = dict(heapq.nsmallest(self._size, self._pairs.items()))
            self._max_hash = max(self._pairs)

    def hold_out_pairs(self, own_stats: np.ndarray, stats: list[np.ndarray]) -> list[Pair]:
        """Returns the validation pairs, and marks their copies in all corpora as `HELD_OUT`."""
        hashes = np.sort(own_stats["hash"][own_stats["status"] != PairStatus.BLANK])
        distinct_count = 1 + int(np.count_nonzero(hashes[1:] != hashes[:-1]))
        count = min(self._size, distinct_count // 10)
        distinct_pairs = dict.fromkeys(self._pairs[key] for key in sorted(self._pairs))
        selected = list(distinct_pairs)[: count or self._size]
        if count:  # Below ten pairs, none is held out: validation uses the training set.
            selected_hashes = hash_pairs(selected, self._is_multilingual)
            for corpus_stats in stats:
                is_held_out = np.isin(corpus_stats["hash"], selected_hashes)
                corpus_stats["status"][is_held_out] = PairStatus.HELD_OUT
        return selected
