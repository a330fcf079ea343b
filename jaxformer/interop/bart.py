"""The weight map of BART-style models, and the multilingual ones: M2M100, NLLB-200 and mBART-50."""

from pathlib import Path
from typing import Any, ClassVar

from jaxformer.config import ModelConfig
from jaxformer.errors import UserError
from jaxformer.interop.direction import DirectionRequest
from jaxformer.interop.fairseq_tokenizer import read_fairseq_tokenizer, write_fairseq_tokenizer
from jaxformer.interop.family import ModelFamily
from jaxformer.interop.hf_config import (
    ACTIVATIONS,
    HFConfig,
    check_supported_values,
    export_activation,
    import_activation,
)
from jaxformer.interop.repository import Repository
from jaxformer.interop.tokenizer_files import read_optional_json
from jaxformer.interop.tokenizer_json import GENERIC_CLASS
from jaxformer.languages import UNDETERMINED_LANGUAGE, LanguagePair, normalize_language
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.weights import Weights
from jaxformer.tokenizer import Tokenizer
from jaxformer.tokenizer.fairseq import FairseqTokenizer
from jaxformer.tokenizer.language_tokens import match_language

BART_SETTINGS = {
    "norm_type": "layer",
    "norm_eps": 1e-5,
    "gated": False,
    "bias": True,
    "tie_output": True,
    "scale_attention": True,
    "scale_output": False,
    "embedding_norm": False,
}
"""The `fixed_settings` that each family starts from."""
BART_RENAMED_SETTINGS = {
    "n_layer": ("encoder_layers", 12),
    "n_decoder_layer": ("decoder_layers", 12),
    "n_head": ("encoder_attention_heads", 16),
    "n_embd": ("d_model", 1024),
    "ff_dim": ("encoder_ffn_dim", 4096),
    "scale_embeddings": ("scale_embedding", False),
    "block_size": ("max_position_embeddings", 1024),
    "dropout": ("dropout", 0.1),
    "attention_dropout": ("attention_dropout", 0.0),
}


class BartStyleFamily(ModelFamily):
    supported_values: ClassVar[HFConfig] = {}
    """The values that config.json must have, if it has their keys."""
    extra_defaults: ClassVar = {
        "decoder_attention_heads": 16,
        "decoder_ffn_dim": 4096,
        "activation_function": "gelu",
    }
    embedding_names = (
        "model.shared.weight",
        "model.encoder.embed_tokens.weight",
        "model.decoder.embed_tokens.weight",
        "lm_head.weight",
    )
    position_offset = 2

    def get_rename_rules(self, config: ModelConfig) -> dict[str, str]:
        return {
            "embedding/table": "model/shared/weight",
            "embedding/bias": "final_logits_bias",
            "^(..coder)/": r"model/\1/",
            "positions/table": "embed_positions/weight",
            "embedding_norm": "layernorm_embedding",
            "coder/norm": "coder/layer_norm",
            "layers_": "layers/",
            "self_attention": "self_attn",
            "cross_attention": "encoder_attn",
            "self_residual/norm": "self_attn_layer_norm",
            "cross_residual/norm": "encoder_attn_layer_norm",
            "feed_residual/norm": "final_layer_norm",
            "/(q|k|v|out)(uery|ey|alue|)/": r"/\1_proj/",
            "feed_forward/expand": "fc1",
            "feed_forward/contract": "fc2",
            "(kernel|scale)$": "weight",
        }

    def check_config(self, hf_config: HFConfig) -> None:
        import_activation("activation_function", hf_config["activation_function"])
        expected = {
            "decoder_attention_heads": hf_config["encoder_attention_heads"],
            "decoder_ffn_dim": hf_config["encoder_ffn_dim"],
            "tie_word_embeddings": True,
        }
        check_supported_values(hf_config, expected | self.supported_values)

    def is_redundant_tensor(self, name: str, tensors: Weights) -> bool:
        if name == "lm_head.weight":  # Old conversions hold a stale copy, which tying overwrites.
            return any(other in tensors for other in self.embedding_names[:-1])
        return name.endswith((".version", "._float_tensor", "embed_positions.weights"))

    def import_extra_settings(self, hf_config: HFConfig, tensors: Weights) -> dict[str, Any]:
        activation = ACTIVATIONS[hf_config["activation_function"]]
        return {"activation": activation, "output_bias": "final_logits_bias" in tensors}

    def export_extra_settings(self, model: SavedModel) -> HFConfig:
        config = model.config
        if config.n_head * config.head_width != config.n_embd:
            raise UserError(
                f"transformers' {self.name} does not support model.head_dim={config.head_dim}."
            )
        return {
            "activation_function": export_activation(config),
            "decoder_attention_heads": config.n_head,
            "decoder_ffn_dim": config.ff_width,
            "forced_eos_token_id": model.tokenizer.eos_id,
        }


class _MultilingualFamily(BartStyleFamily):
    def read_tokenizer(
        self, repository: Repository, hf_config: HFConfig, request: DirectionRequest
    ) -> tuple[Tokenizer, LanguagePair]:
        settings = read_optional_json(repository, "tokenizer_config.json")
        check_supported_values(settings, {"legacy_behaviour": False})
        tokenizer_class = str(settings.get("tokenizer_class") or hf_config.get("tokenizer_class"))
        is_mbart = self.name == "mbart"
        if is_mbart and not tokenizer_class.startswith(("MBart50", GENERIC_CLASS)):
            raise UserError(
                f"{repository} has tokenizer_class={tokenizer_class}. Of the mBART models, "
                "jaxformer reads only mBART-50."
            )
        tokenizer = read_fairseq_tokenizer(repository, settings, hf_config["vocab_size"], is_mbart)
        generation = hf_config | read_optional_json(repository, "generation_config.json")
        tokens = {tokenizer.ids[token]: token for token in tokenizer.language_tokens.values()}
        target = tokens.get(generation.get("forced_bos_token_id", -1), settings.get("tgt_lang"))
        codes = settings.get("src_lang") or "en", target or UNDETERMINED_LANGUAGE
        return tokenizer, LanguagePair(*(_shorten_code(str(code), tokenizer) for code in codes))

    def write_tokenizer(self, model: SavedModel, directory: Path) -> HFConfig:
        assert isinstance(model.tokenizer, FairseqTokenizer)
        return write_fairseq_tokenizer(model.tokenizer, directory)


def _shorten_code(token: str, tokenizer: Tokenizer) -> str:
    """Returns `en` for `eng_Latn`, unless the short code selects another token."""
    code = token.strip("_")
    short = normalize_language(code)
    return short if match_language(short, tokenizer.language_tokens) == [code] else code


class M2M100Family(_MultilingualFamily):
    name, architecture = "m2m_100", "M2M100ForConditionalGeneration"
    tokenizer_kinds = ("m2m100", "nllb")
    fixed_settings: ClassVar = BART_SETTINGS | {
        "norm": "pre",
        "positions": "fairseq",
        "output_bias": False,
    }
    renamed_settings: ClassVar = BART_RENAMED_SETTINGS | {
        "vocab_size": ("vocab_size", 128112),
        "scale_embeddings": ("scale_embedding", True),
        "attention_dropout": ("attention_dropout", 0.1),
    }
    extra_defaults: ClassVar = BartStyleFamily.extra_defaults | {"activation_function": "relu"}
    supported_values: ClassVar = {"pad_token_id": 1}  # Positions start after it.


class MBartFamily(_MultilingualFamily):
    name, architecture = "mbart", "MBartForConditionalGeneration"
    tokenizer_kinds = ("mbart50",)
    fixed_settings: ClassVar = BART_SETTINGS | {
        "norm": "pre",
        "positions": "learned",
        "embedding_norm": True,
    }
    renamed_settings: ClassVar = BART_RENAMED_SETTINGS | {"vocab_size": ("vocab_size", 50265)}
