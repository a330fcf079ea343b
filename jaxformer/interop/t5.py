"""T5, T5 1.1, Flan-T5, MADLAD-400 and mT5."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from jaxformer.config import ModelConfig
from jaxformer.errors import UserError
from jaxformer.interop.direction import DirectionRequest
from jaxformer.interop.family import ModelFamily
from jaxformer.interop.hf_config import HFConfig, export_activation, import_activation
from jaxformer.interop.repository import Repository
from jaxformer.interop.t5_tokenizer import read_t5_tokenizer, write_t5_tokenizer
from jaxformer.languages import UNDETERMINED_LANGUAGE, LanguagePair, normalize_language
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.directions import match_direction, set_direction
from jaxformer.saved_model.weights import Weights
from jaxformer.tokenizer import Tokenizer
from jaxformer.tokenizer.t5 import MT5Tokenizer, T5Tokenizer, make_task_prefix

logger = logging.getLogger(__name__)

BLOCK_SIZE = 512
"""The sequence length that T5 was trained with. Relative positions impose no limit."""


class T5Family(ModelFamily):
    name, architecture = "t5", "T5ForConditionalGeneration"
    tokenizer_class: ClassVar = T5Tokenizer
    tokenizer_kinds = ("t5",)
    fixed_settings: ClassVar = {
        "norm": "pre",
        "norm_type": "rms",
        "positions": "relative",
        "bias": False,
        "output_bias": False,
        "scale_embeddings": False,
        "scale_attention": False,
        "embedding_norm": False,
    }
    renamed_settings: ClassVar = {
        "vocab_size": ("vocab_size", 32128),
        "n_layer": ("num_layers", 6),
        "n_decoder_layer": ("num_decoder_layers", None),
        "n_head": ("num_heads", 8),
        "n_embd": ("d_model", 512),
        "head_dim": ("d_kv", 64),
        "ff_dim": ("d_ff", 2048),
        "norm_eps": ("layer_norm_epsilon", 1e-6),
        "relative_buckets": ("relative_attention_num_buckets", 32),
        "relative_max_distance": ("relative_attention_max_distance", 128),
        "dropout": ("dropout_rate", 0.1),
    }
    extra_defaults: ClassVar = {"feed_forward_proj": "relu", "tie_word_embeddings": True}
    embedding_names = (
        "shared.weight",
        "encoder.embed_tokens.weight",
        "decoder.embed_tokens.weight",
        "lm_head.weight",
    )

    def get_rename_rules(self, config: ModelConfig) -> dict[str, str]:
        return {
            "embedding/table": "shared/weight",
            "embedding/kernel": "lm_head/weight",
            "positions/table": "block/0/layer/0/SelfAttention/relative_attention_bias/weight",
            "coder/norm": "coder/final_layer_norm",
            "layers_": "block/",
            "/self_": "/layer/0/self_",
            "/cross_": "/layer/1/cross_",
            "(encoder.*)/feed_": r"\1/layer/1/feed_",
            "(decoder.*)/feed_": r"\1/layer/2/feed_",
            "self_attention": "SelfAttention",
            "cross_attention": "EncDecAttention",
            "feed_forward": "DenseReluDense",
            "[a-z]+_residual/norm": "layer_norm",
            "/(q|k|v|o)(uery|ey|alue|ut)/": r"/\1/",
            "expand": "wi_0" if config.gated else "wi",
            "gate": "wi_1",
            "contract": "wo",
            "(kernel|scale)$": "weight",
        }

    def load(
        self, repository: Repository, hf_config: HFConfig, request: DirectionRequest, mapped: bool
    ) -> SavedModel:
        """Lists the tasks whose prefix is the one that `with_languages` sets."""
        model = super().load(repository, hf_config, request, mapped)
        if request.source_prefix is not None:
            return model
        tasks = _read_task_prefixes(hf_config).items()
        pairs = tuple(x for x, text in tasks if text == model.tokenizer.with_languages(*x).prefix)
        return replace(model, directions=pairs) if len(pairs) > 1 else model

    def check_config(self, hf_config: HFConfig) -> None:
        _import_feed_forward(hf_config)

    def is_redundant_tensor(self, name: str, tensors: Weights) -> bool:
        return name == "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"

    def import_extra_settings(self, hf_config: HFConfig, tensors: Weights) -> dict[str, Any]:
        # transformers 5 marks every T5 as tied, so check the tensors; scaling has its own key.
        tied = hf_config["tie_word_embeddings"]
        return _import_feed_forward(hf_config) | {
            "tie_output": tied and "lm_head.weight" not in tensors,
            "scale_output": hf_config.get("scale_decoder_outputs", tied),
            "block_size": BLOCK_SIZE,
        }

    def export_extra_settings(self, model: SavedModel) -> HFConfig:
        config, activation = model.config, export_activation(model.config)
        kind = f"gated-{activation}" if config.gated else activation
        pairs = dict.fromkeys([model.languages, *model.directions])
        tasks = {
            f"translation_{'_to_'.join(x)}": {"prefix": set_direction(model, x).tokenizer.prefix}
            for x in pairs
        }
        return {
            "feed_forward_proj": "gated-gelu" if kind == "gated-gelu_new" else kind,
            "dense_act_fn": activation,
            "tie_word_embeddings": config.tie_output,
            "scale_decoder_outputs": config.scale_output,
            "task_specific_params": tasks,
        }

    def write_tokenizer(self, model: SavedModel, directory: Path) -> HFConfig:
        assert isinstance(model.tokenizer, T5Tokenizer)
        return write_t5_tokenizer(model.tokenizer, directory)

    def read_tokenizer(
        self, repository: Repository, hf_config: HFConfig, request: DirectionRequest
    ) -> tuple[Tokenizer, LanguagePair]:
        tokenizer = read_t5_tokenizer(self.tokenizer_class, repository, hf_config)
        prefixes = _read_task_prefixes(hf_config)
        default = LanguagePair("en", "de")
        if default not in prefixes:
            default = next(iter(prefixes), LanguagePair(*[UNDETERMINED_LANGUAGE] * 2))
        if request.source or request.target:
            with suppress(UserError):  # `--to` alone selects the only task with that target.
                default = match_direction([*prefixes], request.source, request.target, request.name)
        if tokenizer.language_tokens:
            return tokenizer, default
        if not any(prefixes.values()):
            if request.source_prefix is None and not request.to_train:
                logger.info(f"{repository} lists no task prefix. --source-prefix sets one.")
            return tokenizer, default
        pair = request.fill_defaults(default)
        normalized = LanguagePair(*(normalize_language(code, keep_variant=True) for code in pair))
        prefix = prefixes.get(pair, prefixes.get(normalized))
        if prefix is None:
            prefix = make_task_prefix(*pair)
            logger.warning(
                f"{repository} lists only {', '.join(map('-'.join, prefixes))}. "
                f"It may need fine-tuning to translate {'-'.join(pair)}."
            )
        return tokenizer.with_prefix(prefix), pair


class MT5Family(T5Family):
    name, architecture = "mt5", "MT5ForConditionalGeneration"
    tokenizer_class: ClassVar = MT5Tokenizer
    tokenizer_kinds = ("mt5",)
    fixed_settings: ClassVar = T5Family.fixed_settings | {"scale_output": False}
    renamed_settings: ClassVar = T5Family.renamed_settings | {
        "vocab_size": ("vocab_size", 250112),
        "n_layer": ("num_layers", 8),
        "n_head": ("num_heads", 6),
        "ff_dim": ("d_ff", 1024),
    }
    extra_defaults: ClassVar = T5Family.extra_defaults | {"feed_forward_proj": "gated-gelu"}


def _import_feed_forward(hf_config: HFConfig) -> dict[str, Any]:
    kind = str(hf_config["feed_forward_proj"])
    implied = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    key = "dense_act_fn" if "dense_act_fn" in hf_config else "feed_forward_proj"
    activation = import_activation(key, hf_config.get("dense_act_fn", implied))
    return {"activation": activation, "gated": kind.startswith("gated-")}


def _read_task_prefixes(hf_config: HFConfig) -> dict[LanguagePair, str]:
    return {
        LanguagePair(*match.groups()): task["prefix"]
        for name, task in hf_config.get("task_specific_params", {}).items()
        if (match := re.fullmatch("translation_(.+)_to_(.+)", name)) and "prefix" in task
    }
