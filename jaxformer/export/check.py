"""Verifies an export: both libraries score the same sentence pairs, token by token.

Unlike a comparison of translations, this is independent of the search algorithm, and it detects a
wrong weight even in an untrained model.
"""

import logging
from collections.abc import Sequence

import numpy as np

from jaxformer.data.packing import pad_pairs
from jaxformer.errors import UserError
from jaxformer.saved_model import SavedModel
from jaxformer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

SAMPLE_SOURCES = (
    "A dog runs.",
    "Two children are playing in the garden behind the old house.",
    "The meeting, which had been planned for 12 March, was put off because nobody had the time.",
)
SAMPLE_TARGETS = (
    "Ein Hund rennt.",
    "Zwei Kinder spielen im Garten hinter dem alten Haus.",
    "Das Treffen, das für den 12. März geplant war, wurde verschoben, weil niemand Zeit hatte.",
)
TOLERANCE = 0.005
"""The maximum difference in a token's log-probability, in float32."""

TokenPair = tuple[list[int], list[int]]
"""Source and target token ids, both ending in EOS."""


class ReferenceScores:
    """The sample pairs, and jaxformer's log-probabilities for them without `suppressed_ids`."""

    def __init__(self, model: SavedModel, suppressed_ids: Sequence[int] = ()) -> None:
        self.pairs = _encode_sample_pairs(model)
        self.log_probs = _compute_log_probs(model, self.pairs, suppressed_ids)

    def check_scores(self, library: str, actual: np.ndarray) -> None:
        """Raises `UserError` if the scores from `library` differ by more than `TOLERANCE`."""
        error = np.abs(actual - self.log_probs).max()
        if not error <= TOLERANCE:  # Written so that NaN fails too.
            raise UserError(
                f"The export failed its check, so nothing was written: in {library} a token's "
                f"log-probability differs by {error:.2g} (tolerance {TOLERANCE})."
            )
        logger.info(f"Checked in {library}: {len(actual)} log-probabilities match to {error:.1g}.")


def get_suppressed_ids(tokenizer: Tokenizer) -> list[int]:
    """Returns the banned tokens, less the language tokens that a caller may have to force."""
    forcible = set(tokenizer.language_tokens.values() if tokenizer.forced_ids else ())
    return [id_ for id_ in tokenizer.banned_ids if tokenizer.pieces([id_])[0] not in forcible]


def _encode_sample_pairs(model: SavedModel) -> list[TokenPair]:
    """Tokenizes the sample sentences, without banned tokens and truncated to `block_size`."""
    tokenizer, banned = model.tokenizer, set(get_suppressed_ids(model.tokenizer))

    def truncate(ids: list[int]) -> list[int]:
        return [*ids[:-1][: model.config.block_size - 1], tokenizer.eos_id]

    sources = tokenizer.encode_source(SAMPLE_SOURCES)
    targets = tokenizer.encode_target(SAMPLE_TARGETS)
    return [
        (truncate(source), truncate([id_ for id_ in target if id_ not in banned]))
        for source, target in zip(sources, targets, strict=True)
    ]


def _compute_log_probs(
    model: SavedModel, pairs: list[TokenPair], suppressed: Sequence[int]
) -> np.ndarray:
    """Returns the log-probability of every target token, with the `suppressed` ids masked out."""
    import jax

    from jaxformer.model.transformer import Transformer

    sources, targets = zip(*pairs, strict=True)
    shape = len(pairs), max(map(len, sources)), max(map(len, targets))
    batch = pad_pairs(sources, targets, model.tokenizer.start_id, shape)
    with jax.default_matmul_precision("highest"):
        apply = jax.jit(Transformer(model.config).apply)
        padded_logits = apply({"params": model.params}, batch.source, batch.target)
    is_token = batch.target.segments > 0
    logits, labels = np.array(padded_logits, np.float64)[is_token], batch.labels[is_token]
    logits[:, list(suppressed)] = -np.inf
    return logits[np.arange(len(labels)), labels] - np.logaddexp.reduce(logits, axis=1)
