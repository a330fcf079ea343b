"""Averages the weights of checkpoints of one run, or of models fine-tuned from one model."""

from collections.abc import Iterable
from dataclasses import replace

from jaxformer.errors import UserError
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.mapping import copy_to_float32
from jaxformer.saved_model.weights import flatten_params, unflatten_params

_IGNORED_SETTINGS = {"dropout", "attention_dropout"}


def average_models(models: Iterable[SavedModel]) -> SavedModel:
    """Returns the first of `models` with the mean of their parameters.

    Args:
        models: Models with one architecture and tokenizer. A generator may load them one by one.

    Raises:
        UserError: If there is no model, or if a setting or the tokenizer differs.
    """
    iterator = iter(models)
    if (first := next(iterator, None)) is None:
        raise UserError("Averaging needs at least one model.")
    means = {name: copy_to_float32(x) for name, x in flatten_params(first.params).items()}
    first = replace(first, params=unflatten_params(means))
    for count, model in enumerate(iterator, 2):
        _check_compatible(first, model, count)
        for name, weight in flatten_params(model.params).items():
            means[name] += (weight - means[name]) / count
    return first


def _check_compatible(first: SavedModel, model: SavedModel, number: int) -> None:
    expected = first.config.model_dump(exclude=_IGNORED_SETTINGS)
    differences = [
        f"model.{key} is {actual}, not {value}"
        for key, value in expected.items()
        if (actual := getattr(model.config, key)) != value
    ]
    if model.tokenizer.fingerprint != first.tokenizer.fingerprint:
        differences.append("its tokenizer or language tokens differ")
    if differences:
        raise UserError(f"Cannot average model {number} with the first: {'; '.join(differences)}.")
