"""From corpora to batches: tokenizes and packs once, then reuses the token cache."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from filelock import FileLock

from jaxformer.config import MIN_VOCAB_SIZE, Config
from jaxformer.data import token_cache
from jaxformer.data.bin_packing import DEFAULT_ROW_ALIGNMENT, assign_rows, choose_row_lengths
from jaxformer.data.corpus import Corpora, hash_values
from jaxformer.data.directions import compute_sampling_weights
from jaxformer.data.filtering import PairStatus, filter_corpora
from jaxformer.data.inspection import format_summary
from jaxformer.data.lines import read_lines
from jaxformer.data.loader import DataLoader
from jaxformer.data.tagging import add_tags, count_tags
from jaxformer.data.token_cache import FORMAT_VERSION, Manifest, TokenCache
from jaxformer.errors import UserError
from jaxformer.files import report_write_errors, write_directory_atomically
from jaxformer.tokenizer import SentencePieceTokenizer, Tokenizer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedData:
    loader: DataLoader
    validation: list[tuple[str, str]]
    """Normalized source and target text of any length; never empty."""
    summary: str
    """One line for each corpus, with the counts of pairs read, kept and dropped."""
    validation_sizes: list[int]
    """How many of `validation` each direction has. A direction's pairs are contiguous."""


def train_tokenizer(corpora: Corpora, vocab_size: int) -> Tokenizer:
    """Trains a joint BPE tokenizer on each corpus's `all.txt`, or else on its training pairs.

    Args:
        corpora: The result of `open_corpora`.
        vocab_size: The number of pieces, with any tags. A small corpus gives fewer.
    """
    piece_count = max(vocab_size - count_tags(corpora), min(vocab_size, MIN_VOCAB_SIZE))
    tokenizer = SentencePieceTokenizer.train(_read_tokenizer_text(corpora), piece_count)
    return add_tags(tokenizer, corpora)


def prepare_data(
    corpora: Corpora,
    config: Config,
    tokenizer: Tokenizer,
    cache_directory: Path,
    row_alignment: int = DEFAULT_ROW_ALIGNMENT,
) -> PreparedData:
    """Opens the token cache for these arguments, building it first if necessary.

    Args:
        corpora: The result of `open_corpora`.
        config: Provides `model.block_size`, `train.batch_tokens` and `train.seed`.
        tokenizer: Encodes the pairs.
        cache_directory: The parent of the token cache. A build deletes any other cache in it.
        row_alignment: Both row lengths are multiples of this; see `choose_row_lengths`.

    Returns:
        The training data loader, the validation pairs and a summary for the log.
    """
    block_size, train = config.model.block_size, config.train
    fingerprints = corpora.fingerprint, tokenizer.fingerprint
    key = hash_values(FORMAT_VERSION, *fingerprints, block_size, row_alignment)
    directory = cache_directory / f"tokens-{key[:16]}"
    if (cache := _try_open_cache(directory)) is None:
        hint = "Free disk space there, or choose another directory with --out."
        with report_write_errors(f"the token cache in {cache_directory}", hint):
            cache_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(cache_directory / "tokens.lock"):
                # Another process may have built it while this one waited for the lock.
                if _try_open_cache(directory) is None:
                    for stale in filter(Path.is_dir, cache_directory.iterdir()):
                        if re.fullmatch(r"\.?tokens-[0-9a-f]{16}(\.draft|\.previous)?", stale.name):
                            shutil.rmtree(stale)
                    with write_directory_atomically(directory) as staging:
                        _build_cache(staging, corpora, tokenizer, block_size, row_alignment)
                cache = TokenCache(directory)
    manifest = cache.manifest
    if manifest.validation_overlap:
        logger.warning(
            f"{manifest.validation_overlap:,} of {len(manifest.validation):,} validation pairs "
            "are in the training set too, which inflates the validation scores."
        )
    summaries = zip(corpora.all, manifest.summaries, strict=True)
    lines, weights = [f"{corpus.name}: {counts}" for corpus, counts in summaries], corpora.weights
    if corpora.is_multilingual:
        directions, temperature = [x.direction for x in corpora.all], corpora.config.temperature
        weights = compute_sampling_weights(directions, weights, manifest.corpus_rows, temperature)
        lines = [
            f"{x} {weight:.1%} of the batches." for x, weight in zip(lines, weights, strict=True)
        ]
    loader = DataLoader(cache, weights, train.batch_tokens, tokenizer.start_id, train.seed)
    sizes = manifest.validation_sizes or [len(manifest.validation)]
    return PreparedData(loader, manifest.validation, "\n".join(lines), sizes)


def _read_tokenizer_text(corpora: Corpora) -> Iterator[str]:
    seen = set()
    for corpus in corpora.all:
        path, encoding = corpus.tokenizer_text_path, corpora.config.encoding
        key = path or frozenset([*corpus.train.files, *corpus.direction])
        if corpora.is_multilingual and key in seen:  # The reverse direction has the same text.
            continue
        seen.add(key)
        pair_texts = (text for _, *pair in corpus.train.read() for text in pair)
        texts = filter(None, read_lines(path, encoding) if path else pair_texts)
        if (first := next(texts, None)) is None:
            raise UserError(f"{path or corpus.name} is empty: it contains no sentences.")
        yield first
        yield from texts


def _try_open_cache(directory: Path) -> TokenCache | None:
    with suppress(UserError, OSError, EOFError, ValueError):
        return TokenCache(directory)
    return None


def _build_cache(
    directory: Path, corpora: Corpora, tokenizer: Tokenizer, block_size: int, row_alignment: int
) -> None:
    dtype = "uint16" if tokenizer.vocab_size <= 2**16 else "int32"
    sink = partial(token_cache.append_tokens, directory, dtype)
    stats, validation, overlap = filter_corpora(corpora, tokenizer, block_size, sink)
    summaries = [format_summary(corpus_stats, block_size) for corpus_stats in stats]
    for corpus, corpus_stats, summary in zip(corpora.all, stats, summaries, strict=True):
        if not len(corpus_stats):
            raise UserError(f"{corpus.name} is empty: it contains no sentences.")
        if PairStatus.KEPT not in corpus_stats["status"]:
            hint = f" Raise model.block_size={block_size}, or put one sentence on each line."
            hint = hint if PairStatus.TOO_LONG in corpus_stats["status"] else ""
            raise UserError(f"Nothing is left to train on in {corpus.name}: {summary}{hint}")

    all_stats = np.concatenate(stats)
    lengths, kept = all_stats["lengths"], np.flatnonzero(all_stats["status"] == PairStatus.KEPT)
    row_lengths = choose_row_lengths(lengths[kept], block_size, row_alignment)
    rows: list[np.ndarray] = []
    row_counts: list[int] = []
    for corpus_stats in stats:  # A row never mixes corpora, so that each can have its weight.
        is_kept = corpus_stats["status"] == PairStatus.KEPT
        corpus_rows = assign_rows(corpus_stats["lengths"][is_kept], row_lengths)
        rows.append(sum(row_counts) + corpus_rows)
        row_counts.append(int(corpus_rows.max()) + 1)
    pairs, sizes = list(chain(*validation)), [*map(len, validation)] if validation[1:] else None
    manifest = Manifest(dtype, row_lengths, row_counts, pairs, overlap, summaries, None, sizes)
    token_cache.write_index(directory, lengths, kept, np.concatenate(rows), manifest)
