"""Exports a directory for transformers' `from_pretrained`. Only the check needs PyTorch."""

import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from jaxformer.errors import UserError
from jaxformer.export.check import (
    SAMPLE_SOURCES,
    SAMPLE_TARGETS,
    ReferenceScores,
    TokenPair,
    get_suppressed_ids,
)
from jaxformer.files import write_json
from jaxformer.interop import FAMILIES
from jaxformer.interop.hf_config import HFConfig, find_pad_id, get_special_token_ids
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.weights import write_weights

logger = logging.getLogger(__name__)


def export_huggingface(model: SavedModel, directory: Path) -> None:
    """Writes `model` into `directory`, and verifies it if transformers is installed."""
    kind = model.tokenizer.kind
    family = next((x for x in FAMILIES.values() if kind in x.tokenizer_kinds), None)
    if family is None:
        raise UserError(
            "The huggingface format supports only pretrained models, fine-tuned or not. "
            "Export a model trained from scratch to ctranslate2."
        )
    tokenizer_config = family.write_tokenizer(model, directory)
    tokenizer_config["model_max_length"] = model.config.block_size
    write_json(directory / "config.json", family.export_config(model))
    write_json(directory / "generation_config.json", _make_generation_config(model))
    write_json(directory / "tokenizer_config.json", tokenizer_config)
    write_weights(family.export_weights(model), directory / "model.safetensors", {"format": "pt"})
    if not (find_spec("transformers") and find_spec("torch")):
        logger.info("The export is unchecked: checking it needs transformers and PyTorch.")
        return
    _check_tokenizer(model, directory)
    reference = ReferenceScores(model)
    reference.check_scores("transformers", _score_export(directory, reference.pairs))


def _make_generation_config(model: SavedModel) -> HFConfig:
    return get_special_token_ids(model.tokenizer) | {
        "pad_token_id": find_pad_id(model.tokenizer),
        "forced_bos_token_id": next(iter(model.tokenizer.forced_ids), None),
        "suppress_tokens": get_suppressed_ids(model.tokenizer),
        "max_length": model.config.block_size,
        "num_beams": model.decode.beam,
    }


def _check_tokenizer(model: SavedModel, directory: Path) -> None:
    from transformers import AutoTokenizer

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
        hf_tokenizer = AutoTokenizer.from_pretrained(directory, local_files_only=True)
    tokenizer = model.tokenizer
    forced_ids = hf_tokenizer.convert_tokens_to_ids(tokenizer.pieces(tokenizer.forced_ids))
    prefix = "" if forced_ids else tokenizer.prefix  # These tokenizers add the language token.
    actual = hf_tokenizer([prefix + x for x in SAMPLE_SOURCES], text_target=list(SAMPLE_TARGETS))
    # A generic tokenizer class starts the labels with the source language's token.
    labels = [forced_ids + ids[len(forced_ids) :] for ids in actual["labels"]]
    expected = tokenizer.encode_source(SAMPLE_SOURCES), tokenizer.encode_target(SAMPLE_TARGETS)
    if (actual["input_ids"], labels) != expected:
        raise UserError(
            "The export failed its check, so nothing was written: "
            "transformers and jaxformer tokenize the sample sentences differently."
        )


def _score_export(directory: Path, pairs: Sequence[TokenPair]) -> np.ndarray:
    import torch
    from transformers import AutoModelForSeq2SeqLM

    model = AutoModelForSeq2SeqLM.from_pretrained(directory, local_files_only=True)
    scores = []
    with torch.no_grad():
        for source, target in pairs:
            logits = model(torch.tensor([source]), labels=torch.tensor([target])).logits[0]
            scores += logits.log_softmax(-1)[range(len(target)), target].tolist()
    return np.array(scores)
