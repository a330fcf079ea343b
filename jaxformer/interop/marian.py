"""Marian, the architecture of the OPUS-MT models."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from jaxformer.interop.bart import BART_RENAMED_SETTINGS, BART_SETTINGS, BartStyleFamily
from jaxformer.interop.direction import DirectionRequest, is_single_language
from jaxformer.interop.hf_config import HFConfig, check_supported_values
from jaxformer.interop.repository import Repository
from jaxformer.interop.tokenizer_files import read_optional_json
from jaxformer.languages import UNDETERMINED_LANGUAGE, LanguagePair
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.weights import Weights
from jaxformer.tokenizer import Tokenizer
from jaxformer.tokenizer.marian import SOURCE_FILE, TARGET_FILE, MarianTokenizer
from jaxformer.tokenizer.table import VOCABULARY_FILE


class MarianFamily(BartStyleFamily):
    name, architecture = "marian", "MarianMTModel"
    tokenizer_kinds = ("marian",)
    fixed_settings: ClassVar = BART_SETTINGS | {
        "norm": "post",
        "positions": "sinusoidal",
        "output_bias": True,
    }
    renamed_settings: ClassVar = BART_RENAMED_SETTINGS | {"vocab_size": ("vocab_size", 58101)}
    supported_values: ClassVar = {
        "share_encoder_decoder_embeddings": True,
        "static_position_embeddings": True,
        "normalize_before": False,
        "normalize_embedding": False,
        "add_final_layer_norm": False,
    }

    def is_redundant_tensor(self, name: str, tensors: Weights) -> bool:
        tensor = tensors[name]
        if not name.endswith("embed_positions.weight") or tensor.ndim != 2 or tensor.shape[1] % 2:
            return super().is_redundant_tensor(name, tensors)
        from jaxformer.model.positions import compute_sinusoids

        # Older checkpoints store the sinusoids, some of them rounded to 16 bits.
        return np.allclose(tensor.astype(np.float32), compute_sinusoids(*tensor.shape), atol=0.01)

    def write_tokenizer(self, model: SavedModel, directory: Path) -> HFConfig:
        model.tokenizer.export_files(directory)
        languages = {"source_lang": model.source, "target_lang": model.target}
        return {"tokenizer_class": "MarianTokenizer"} | languages

    def read_tokenizer(
        self, repository: Repository, hf_config: HFConfig, request: DirectionRequest
    ) -> tuple[Tokenizer, LanguagePair]:
        settings = read_optional_json(repository, "tokenizer_config.json")
        check_supported_values(settings, {"separate_vocabs": False})
        # A multilingual model has a group or a list here, or nothing.
        codes = (settings.get(key, "") for key in ("source_lang", "target_lang"))
        pair = LanguagePair(*(x if is_single_language(x) else UNDETERMINED_LANGUAGE for x in codes))
        paths = map(repository.require_file, (SOURCE_FILE, TARGET_FILE, VOCABULARY_FILE))
        tokenizer = MarianTokenizer.from_files(*paths)
        has_choice = len(tokenizer.language_tokens) > 1
        request.check_languages(
            pair._replace(target=request.target or "mul") if has_choice else pair
        )
        return tokenizer, pair
