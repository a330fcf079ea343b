"""Combines loaded models into one that `Engine` and `Translator` decode as an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from jaxformer.errors import UserError
from jaxformer.languages import normalize_language
from jaxformer.model.ensemble import join_members
from jaxformer.saved_model import SavedModel


@dataclass(frozen=True)
class EnsembleModel(SavedModel):
    """Has the first member's tokenizer and settings, with the smallest `block_size` of any."""

    members: tuple[SavedModel, ...] = ()

    def save(self, directory: Path) -> None:
        raise UserError("An ensemble cannot be saved as one model. Save each of its members.")


def combine_models(models: Sequence[SavedModel]) -> SavedModel:
    """Returns the ensemble of `models`, or the model itself if there is only one.

    Raises:
        UserError: If there is no model, or if their tokenizers or languages differ.
    """
    if not models:
        raise UserError("An ensemble needs at least one model.")
    first, *others = models
    if not others:
        return first
    for number, model in enumerate(others, 2):
        _check_compatible(first, model, number)
    block_size = min(model.config.block_size for model in models)
    values = {field.name: getattr(first, field.name) for field in fields(SavedModel)}
    values["config"] = first.config.model_copy(update={"block_size": block_size})
    values["params"] = join_members([model.params for model in models])
    return EnsembleModel(**values, members=tuple(models))


def _check_compatible(first: SavedModel, model: SavedModel, number: int) -> None:
    pairs = [(x.source, x.target) for x in (first, model)]
    if len({tuple(map(normalize_language, pair)) for pair in pairs}) > 1:
        raise UserError(
            f"Model {number} of the ensemble translates {model.source} to {model.target}, and "
            f"model 1 translates {first.source} to {first.target}. All need the same languages."
        )
    if len({(x.tokenizer.fingerprint, x.config.vocab_size) for x in (first, model)}) > 1:
        raise UserError(
            f"Model {number} of the ensemble has another tokenizer than model 1. Train all with "
            "the same tokenizer.path, or fine-tune all from one model on one corpus."
        )
