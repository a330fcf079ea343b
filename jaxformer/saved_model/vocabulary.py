"""Gives a model an embedding row for each piece that was added to its tokenizer."""

import unicodedata
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxformer.saved_model import SavedModel
from jaxformer.tokenizer import Tokenizer

_RELATED_WEIGHT = 0.7
"""Below 1, so that a new piece does not outscore the related piece before any training."""
_NOISE_SCALE = 0.5
"""In standard deviations of the existing rows. T5's rows are thousands of times larger than an
update, so rows that started equal would stay indistinguishable."""
_SAMPLE_ROW_COUNT = 4096


def extend_embedding(model: SavedModel, tokenizer: Tokenizer) -> SavedModel:
    """Returns `model` with `tokenizer`, which is its own tokenizer with pieces appended.

    A new row starts between the mean row and that of a related piece (`ö` for `Ö`, `c` for `č`),
    or else at the mean row, plus noise that depends only on the piece. A new language token
    is drawn in the same way from the existing language tokens.
    """
    old_size = model.tokenizer.vocab_size
    if tokenizer.vocab_size == old_size:
        return replace(model, tokenizer=tokenizer)
    new_pieces = tokenizer.pieces(range(old_size, tokenizer.vocab_size))
    text_ids = np.setdiff1d(np.arange(old_size), model.tokenizer.banned_ids)
    ids = dict(zip(tokenizer.pieces(text_ids.tolist()), text_ids.tolist(), strict=True))
    related_ids = [_find_related_id(piece, ids) for piece in new_pieces]
    sample_ids = text_ids[:: max(1, len(text_ids) // _SAMPLE_ROW_COUNT)]
    language_tokens = set(tokenizer.language_tokens.values())
    language_ids = [
        i for i in model.tokenizer.banned_ids if tokenizer.pieces([i])[0] in language_tokens
    ]

    def append_rows(rows: np.ndarray) -> np.ndarray:
        samples = {False: rows[sample_ids], True: rows[language_ids or sample_ids]}
        moments = {key: (x.mean(axis=0), x.std(axis=0)) for key, x in samples.items()}
        new_rows = []
        for piece, related_id in zip(new_pieces, related_ids, strict=True):
            mean, deviation = moments[piece in language_tokens]
            noise = np.random.default_rng(zlib.crc32(piece.encode())).normal(size=mean.shape)
            offset = 0 if related_id is None else rows[related_id] - mean
            new_rows.append(mean + _RELATED_WEIGHT * offset + _NOISE_SCALE * deviation * noise)
        return np.concatenate([rows, np.array(new_rows, np.float32)])

    embedding = {
        name: append_rows(weight.T).T if name == "kernel" else append_rows(weight)
        for name, weight in model.params["embedding"].items()
    }
    config = model.config.model_copy(update={"vocab_size": tokenizer.vocab_size})
    params = model.params | {"embedding": embedding}
    return replace(model, config=config, params=params, tokenizer=tokenizer)


def _find_related_id(piece: str, ids: Mapping[str, int]) -> int | None:
    """Returns the id of the other case of a character, or else of its base letter."""
    base = piece
    # Unlike a decomposition, the name also covers ł and ø: LATIN SMALL LETTER L WITH STROKE.
    with suppress(TypeError, ValueError, KeyError):
        base = unicodedata.lookup(unicodedata.name(piece).partition(" WITH ")[0])
    return next((ids[x] for x in (piece.swapcase(), base, base.swapcase()) if x in ids), None)
