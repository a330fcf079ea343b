"""Which source words each word of a translation comes from, by the model's cross attention."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float

from jaxformer.saved_model import SavedModel
from jaxformer.translation.protection.spans import REFERENCE, WORD_CHARACTER
from jaxformer.translation.teacher_forcing import TeacherForcer

Ranges = list[tuple[int, int]]
_WORD = regex.compile(rf"{WORD_CHARACTER}+|\S\p{{M}}*")
_COPY_BONUS = 1.0
"""Added to the weight of a word that both sides spell alike, such as a name or a number."""


class Alignment(NamedTuple):
    source_words: Ranges
    """The start and end of each word or punctuation mark, as character offsets."""
    target_words: Ranges
    weights: Float[np.ndarray, "target_words source_words"]
    """Each row sums to 1."""


class _Tokens(NamedTuple):
    ids: list[int]
    overlaps: Float[np.ndarray, "words tokens"]
    """The fraction of each token's characters that belong to each word."""


def find_words(text: str) -> Ranges:
    return [match.span() for match in _WORD.finditer(text)]


def align_by_position(source: str, target: str) -> Alignment:
    """Aligns words at the same relative position, without a model."""
    source_words, target_words = find_words(source), find_words(target)
    edges = [np.linspace(0, 1, len(words) + 1) for words in (target_words, source_words)]
    weights = _measure_overlaps(*(np.stack([x[:-1], x[1:]], axis=1) for x in edges))
    return Alignment(source_words, target_words, _normalize_rows(weights))


def align_sentences(
    model: SavedModel, forcer: TeacherForcer, pairs: Sequence[tuple[str, str]]
) -> list[Alignment]:
    """Aligns each (source, target) pair; one that exceeds `block_size` only by position."""
    tokenizer, tokenized = model.tokenizer, {}
    for index, (source, target) in enumerate(pairs):
        if source != target and source.strip() and target.strip():
            sides = (source, tokenizer.encode_source), (target, tokenizer.encode_target)
            tokens = [_tokenize_words(*side, tokenizer.pieces) for side in sides]
            if max(len(side.ids) for side in tokens) <= model.config.block_size:
                tokenized[index] = tokens
    ids = ([tokens[side].ids for tokens in tokenized.values()] for side in (0, 1))
    results = dict(zip(tokenized, forcer.run(*ids, attention=True), strict=True))
    alignments = []
    for index, (source, target) in enumerate(pairs):
        alignment = align_by_position(source, target)
        if index in results:
            source_tokens, target_tokens = tokenized[index]
            attention = results[index].attention
            weights = target_tokens.overlaps @ attention @ source_tokens.overlaps.T
            weights = _normalize_rows(weights.T).T  # Some source words attract all attention.
            weights = _normalize_rows(weights) + _score_copies(source, target, alignment)
            alignment = alignment._replace(weights=_normalize_rows(weights))
        alignments.append(alignment)
    return alignments


def _tokenize_words(text: str, encode: Callable, get_pieces: Callable) -> _Tokens:
    """Encodes the text between spaces separately, which gives the character range of each token."""
    chunks = list(regex.finditer(r"\S+", text))
    shown = [REFERENCE.sub(lambda m: f"X{ord(m[0]) % 10}", chunk[0]) for chunk in chunks]
    (*ids, eos_id), *encoded = encode(["", *shown])  # The empty text has only the special tokens.
    prefix_length = len(ids)
    ranges = [(0.0, 0.0)] * prefix_length
    for chunk, chunk_ids in zip(chunks, encoded, strict=True):
        chunk_ids = chunk_ids[prefix_length:-1]
        edges = np.cumsum([0, *(len(piece.lstrip("▁")) or 0.1 for piece in get_pieces(chunk_ids))])
        # Normalization and byte pieces change the length, so the offsets are scaled.
        edges = chunk.start() + edges * len(chunk[0]) / max(edges[-1], 0.1)
        ids += chunk_ids
        ranges += zip(edges, islice(edges, 1, None), strict=False)
    overlaps = _measure_overlaps(np.array([*ranges, (0, 0)]), np.array(find_words(text)))
    return _Tokens([*ids, eos_id], (overlaps / np.maximum(overlaps.sum(1, keepdims=True), 1e-9)).T)


def _measure_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the length of the intersection of each pair of (start, end) rows."""
    ends = np.minimum(first[:, None, 1], second[None, :, 1])
    return np.maximum(ends - np.maximum(first[:, None, 0], second[None, :, 0]), 0)


def _score_copies(source: str, target: str, alignment: Alignment) -> np.ndarray:
    """A span's reference is certain. Another word counts if the source has it only once."""
    source_words = np.array([source[a:b] for a, b in alignment.source_words])
    target_words = np.array([target[a:b] for a, b in alignment.target_words])
    is_equal = target_words[:, None] == source_words
    bonuses = [1e3 if REFERENCE.match(word) else _COPY_BONUS for word in source_words]
    return is_equal * (is_equal.sum(axis=1, keepdims=True) == 1) * np.array(bonuses)


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    weights = weights + 1e-9
    return weights / weights.sum(axis=1, keepdims=True)
