"""Adapts a pretrained model to the corpus and settings of a new run. It does not import JAX."""

import logging
from collections import Counter

from jaxformer.config import DecodeConfig
from jaxformer.data.coverage import format_pieces, sort_pieces
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.vocabulary import extend_embedding

logger = logging.getLogger(__name__)


def extend_vocabulary(model: SavedModel, unknown_pieces: Counter[str]) -> SavedModel:
    """Returns `model` with a token for each of `unknown_pieces`. Existing ids do not change."""
    if not unknown_pieces:
        return model
    logger.info(
        f"Extending the vocabulary with the characters that the corpus needs "
        f"({len(unknown_pieces):,}): {format_pieces(unknown_pieces)}"
    )
    return extend_embedding(model, model.tokenizer.with_pieces(sort_pieces(unknown_pieces)))


def inherit_beam(pretrained: DecodeConfig, requested: DecodeConfig) -> DecodeConfig:
    """Returns `requested` with the pretrained model's beam size, unless it chooses a search."""
    if requested.sample or "beam" in requested.model_fields_set:
        return requested
    return requested.model_copy(update={"beam": pretrained.beam})
