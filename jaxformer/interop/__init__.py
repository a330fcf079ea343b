"""Loads a model by name: a jaxformer model, or a pretrained one from Hugging Face."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxformer.errors import UserError
from jaxformer.files import read_json, resolve_path
from jaxformer.interop.bart import M2M100Family, MBartFamily
from jaxformer.interop.direction import DirectionRequest
from jaxformer.interop.family import ModelFamily
from jaxformer.interop.marian import MarianFamily
from jaxformer.interop.repository import HubRepository, LocalRepository, Repository
from jaxformer.interop.t5 import MT5Family, T5Family
from jaxformer.languages import is_language_code
from jaxformer.saved_model import SETTINGS_FILE, SavedModel, is_model_directory
from jaxformer.saved_model.checkpoint import is_checkpoint_path, load_checkpoint_model
from jaxformer.saved_model.directions import match_direction
from jaxformer.saved_model.vocabulary import extend_embedding

FAMILIES: dict[str, ModelFamily] = {
    family.name: family
    for family in (MarianFamily(), M2M100Family(), MBartFamily(), T5Family(), MT5Family())
}


def load_model(
    name: str | Path,
    source: str | None = None,
    target: str | None = None,
    to_train: bool = False,
    *,
    source_prefix: str | None = None,
    mapped: bool = False,
) -> SavedModel:
    """Loads a model with its tokenizer.

    Args:
        name: A run, checkpoint, model or Hugging Face directory, or `hf://OWNER/NAME`
            with an optional `@REVISION`.
        source: The source language code; by default the model's own.
        target: The target language code; by default the model's own. With `source`, it selects the
            task prefix or language tokens of a multilingual model.
        to_train: Whether to accept a language pair that the model lacks, for fine-tuning. A
            multilingual model then gets a token for each new language.
        source_prefix: The text that precedes each source sentence of a T5, instead of its own.
        mapped: Whether the parameters are read-only views of the model's files, in their stored
            type. They then occupy no memory beside a `Translator`'s own copy.

    Returns:
        The model, with NumPy parameters: float32 unless `mapped`.

    Raises:
        UserError: If the model is missing, damaged or unsupported, or lacks the language pair.
    """
    for parameter, code in (("source", source), ("target", target)):
        if code and not is_language_code(code):
            raise UserError(f"{parameter}={code!r} is not a language code such as en or pt_BR.")
    request = DirectionRequest(str(name), source, target, to_train, source_prefix)
    # `Path` collapses `//` to `/`.
    if match := re.fullmatch("hf://?(.*?)(?:@(.+?))?/?", str(name)):
        return _load_pretrained(HubRepository(*match.groups()), request, mapped)
    path = Path(name).expanduser()
    if model := _load_stored_model(path, mapped):
        if model.directions and (source or target) and not to_train:
            pair = match_direction(model.directions, source, target, str(name))
            request = replace(request, source=pair.source, target=pair.target)
        tokenizer, pair = request.apply(model.tokenizer, model.languages)
        return replace(extend_embedding(model, tokenizer), source=pair.source, target=pair.target)
    if (path / "config.json").is_file():
        return _load_pretrained(LocalRepository(path), request, mapped)
    raise UserError(_explain_missing_model(path))


def _load_stored_model(path: Path, mapped: bool) -> SavedModel | None:
    if is_checkpoint_path(resolved_path := resolve_path(path)):
        return load_checkpoint_model(resolved_path)
    for directory in (path, path / "model") if resolved_path.is_dir() else ():
        if is_model_directory(resolve_path(directory)):
            return SavedModel.load(directory, mapped)
    return None


def _load_pretrained(repository: Repository, request: DirectionRequest, mapped: bool) -> SavedModel:
    hf_config = read_json(repository.require_file("config.json"), dict[str, Any])
    model_type, supported = hf_config.get("model_type"), ", ".join(FAMILIES)
    if not (family := FAMILIES.get(str(model_type))):
        reason = f"is a {model_type!r} model" if model_type else "has no model_type in config.json"
        raise UserError(f"{repository} {reason}. jaxformer reads these types: {supported}.")
    return family.load(repository, hf_config, request, mapped)


def _explain_missing_model(path: Path) -> str:
    if (path / "config.yaml").is_file():
        return f"The run {path} has no model yet. Training saves one at its first validation."
    if path.is_dir():
        return f"{path} is not a model: it has no {SETTINGS_FILE}, model/ or config.json."
    if path.exists():
        return f"{path} is a file. Give the directory that contains the model."
    return f"There is no directory {path}. For a model on Hugging Face, write hf://OWNER/NAME."
