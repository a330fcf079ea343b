"""Converts between the values of transformers' configuration files and jaxformer's settings."""

from typing import Any

from pydantic import ValidationError

from jaxformer.config import DecodeConfig, ModelConfig
from jaxformer.errors import UserError
from jaxformer.files import format_validation_error, read_json
from jaxformer.interop.repository import Repository
from jaxformer.tokenizer import Tokenizer

HFConfig = dict[str, Any]
"""The contents of a config.json."""

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "swish": "swish",
    "silu": "swish",
}
"""Maps the activation names of transformers to values of `model.activation`."""


def import_decode_config(repository: Repository, hf_config: HFConfig) -> DecodeConfig:
    """Reads the beam size. Like transformers, it uses config.json if there is no other file."""
    path = repository.find_optional_file("generation_config.json")
    beam = (read_json(path, HFConfig) if path else hf_config).get("num_beams")
    try:
        return DecodeConfig(beam=1 if beam is None else beam)
    except ValidationError as error:
        reason = format_validation_error(error)
        raise UserError(f"{repository} has an invalid num_beams={beam!r} ({reason}).") from error


def get_explicit_settings(config: ModelConfig) -> dict[str, Any]:
    """Returns all settings, with derived defaults replaced by their values."""
    return config.model_dump() | {
        "n_decoder_layer": config.decoder_layers,
        "head_dim": config.head_width,
        "ff_dim": config.ff_width,
    }


def get_special_token_ids(tokenizer: Tokenizer) -> HFConfig:
    return {"decoder_start_token_id": tokenizer.start_id, "eos_token_id": tokenizer.eos_id}


def find_pad_id(tokenizer: Tokenizer) -> int:
    """transformers needs a padding token. MADLAD-400 has no `<pad>`, and uses `<s>`."""
    ids = dict(zip(tokenizer.pieces(tokenizer.banned_ids), tokenizer.banned_ids, strict=True))
    return ids.get("<pad>", ids.get("<s>", tokenizer.start_id))


def check_supported_values(hf_config: HFConfig, expected: HFConfig) -> None:
    for key, value in expected.items():
        if hf_config.get(key, value) not in (value, [value]):
            raise UserError(
                f"This model has {key}={hf_config[key]!r}, which jaxformer does not implement; "
                f"it needs {value!r}."
            )


def import_activation(key: str, name: Any) -> str:
    if str(name) not in ACTIVATIONS:
        raise UserError(
            f"This model's {key} is {name!r}, which jaxformer does not implement; "
            f"it supports {', '.join(ACTIVATIONS)}."
        )
    return ACTIVATIONS[name]


def export_activation(config: ModelConfig) -> str:
    return next(hf_name for hf_name, name in ACTIVATIONS.items() if name == config.activation)
