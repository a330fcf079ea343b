"""Exports a model directory for `ctranslate2.Translator`."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from jaxformer.config import ModelConfig
from jaxformer.errors import UserError
from jaxformer.export.check import ReferenceScores, TokenPair, get_suppressed_ids
from jaxformer.saved_model import SavedModel

logger = logging.getLogger(__name__)

Params = dict[str, Any]
Spec = Any
"""A node of a CTranslate2 model specification."""

_ACTIVATIONS = {"gelu": "GELU", "gelu_tanh": "GELUTanh", "relu": "RELU", "swish": "SWISH"}
_BANNED_LOGIT = -1e4  # Still finite in float16.
_MIN_POSITIONS = 1024  # CTranslate2's default input limit; it fails past the table's end.


def export_ctranslate2(model: SavedModel, directory: Path, int8: bool) -> None:
    """Writes `model` into `directory` and verifies it; `int8` then quantizes the weights."""
    if not find_spec("ctranslate2"):
        raise UserError("This export needs CTranslate2: pip install 'jaxformer[ctranslate2]'")
    if model.config.positions == "rotary":
        raise UserError("The ctranslate2 format does not support model.positions=rotary.")
    model.tokenizer.export_files(directory)
    reference = ReferenceScores(model, get_suppressed_ids(model.tokenizer))
    # Quantization would hide a small error, so even an int8 export is first checked in float32.
    _write_model(model, directory, "float32")
    reference.check_scores("CTranslate2", _score_export(model, directory, reference.pairs))
    if int8:
        _write_model(model, directory, "int8")
        scores = _score_export(model, directory, reference.pairs)
        difference = np.abs(scores - reference.log_probs).mean()
        logger.info(f"int8 quantization changes log-probabilities by {difference:.2g} on average.")


def _write_model(model: SavedModel, directory: Path, quantization: str) -> None:
    from ctranslate2 import specs

    config, params, tokenizer = model.config, model.params, model.tokenizer
    spec = specs.TransformerSpec.from_config(
        (config.n_layer, config.decoder_layers),
        config.n_head,
        pre_norm=config.norm == "pre",
        activation=specs.Activation[_ACTIVATIONS[config.activation]],
        relative_attention_bias=config.positions == "relative",
        ffn_glu=config.gated,
        layernorm_embedding=config.embedding_norm,
        rms_norm=config.norm_type == "rms",
    )
    _set_stack(spec.encoder, params["encoder"], config)
    _set_stack(spec.decoder, params["decoder"], config)
    _set_embedding(spec, params["embedding"], config, get_suppressed_ids(tokenizer))
    pieces = tokenizer.pieces(range(config.vocab_size))
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.decoder_start_token = spec.config.bos_token = pieces[tokenizer.start_id]
    spec.config.eos_token = pieces[tokenizer.eos_id]
    spec.config.unk_token = pieces[tokenizer.unk_id]
    spec.config.layer_norm_epsilon = config.norm_eps
    spec.validate()
    spec.optimize(quantization)
    spec.save(str(directory))


def _set_embedding(spec: Spec, params: Params, config: ModelConfig, banned: Sequence[int]) -> None:
    spec.encoder.embeddings[0].weight = _copy_weight(params["table"])
    spec.decoder.embeddings.weight = _copy_weight(params["table"])
    # Suppressing banned tokens in the bias means that callers need not do it.
    bias = _copy_weight(params.get("bias", np.zeros(config.vocab_size)))
    bias[list(banned)] = _BANNED_LOGIT
    kernel = params["table"].T if config.tie_output else params["kernel"]
    _set_linear(spec.decoder.projection, {"kernel": kernel, "bias": bias})
    if config.scale_output:
        spec.decoder.scale_outputs = config.n_embd**-0.5


def _set_stack(spec: Spec, params: Params, config: ModelConfig) -> None:
    spec.scale_embeddings = config.scale_embeddings
    _set_positions(spec, params, config)
    if config.embedding_norm:
        _set_norm(spec.layernorm_embedding, params["embedding_norm"])
    for index, layer in enumerate(spec.layer):
        _set_layer(layer, params[f"layers_{index}"], config)
    if config.norm == "pre":
        _set_norm(spec.layer_norm, params["norm"])


def _set_positions(spec: Spec, params: Params, config: ModelConfig) -> None:
    from jaxformer.model.positions import compute_sinusoids

    if config.positions in ("sinusoidal", "fairseq"):
        length = max(config.block_size, _MIN_POSITIONS)
        table = compute_sinusoids(length, config.n_embd, config.positions == "fairseq")
        spec.position_encodings.encodings = table
    elif config.positions == "learned":
        spec.position_encodings.encodings = _copy_weight(params["positions"]["table"])
    else:
        for attention in (layer.self_attention for layer in spec.layer):
            attention.relative_attention_bias = _copy_weight(params["positions"]["table"])
            attention.relative_attention_max_distance = np.int32(config.relative_max_distance)


def _set_layer(spec: Spec, params: Params, config: ModelConfig) -> None:
    fused = ["query key value", "out"]
    _set_attention(spec.self_attention, params["self_attention"], config, fused)
    _set_norm(spec.self_attention.layer_norm, params["self_residual"]["norm"])
    if "cross_attention" in params:
        fused = ["query", "key value", "out"]
        _set_attention(spec.attention, params["cross_attention"], config, fused)
        _set_norm(spec.attention.layer_norm, params["cross_residual"]["norm"])
    _set_linear(spec.ffn.linear_0, params["feed_forward"]["expand"])
    if config.gated:
        _set_linear(spec.ffn.linear_0_noact, params["feed_forward"]["gate"])
    _set_linear(spec.ffn.linear_1, params["feed_forward"]["contract"])
    _set_norm(spec.ffn.layer_norm, params["feed_residual"]["norm"])


def _set_attention(spec: Spec, params: Params, config: ModelConfig, fused: list[str]) -> None:
    """`fused` names the projections that make up each of CTranslate2's matrices."""
    spec.queries_scale = config.head_width**-0.5 if config.scale_attention else 1.0
    for linear, names in zip(spec.linear, fused, strict=True):
        _set_linear(linear, *(params[name] for name in names.split()))


def _set_linear(spec: Spec, *projections: Params) -> None:
    spec.weight = _copy_weight(np.concatenate([dense["kernel"].T for dense in projections]))
    if "bias" in projections[0]:
        spec.bias = _copy_weight(np.concatenate([dense["bias"] for dense in projections]))


def _set_norm(spec: Spec, params: Params) -> None:
    spec.gamma = _copy_weight(params["scale"])
    if "bias" in params:
        spec.beta = _copy_weight(params["bias"])


def _copy_weight(weight: np.ndarray) -> np.ndarray:
    """CTranslate2 quantizes in place, so it must never receive the model's own arrays."""
    return np.array(weight, np.float32, order="C")


def _score_export(model: SavedModel, directory: Path, pairs: Sequence[TokenPair]) -> np.ndarray:
    import ctranslate2

    pieces = model.tokenizer.pieces
    sources = [pieces(source) for source, _ in pairs]
    targets = [pieces(target[:-1]) for _, target in pairs]  # CTranslate2 appends EOS.
    results = ctranslate2.Translator(str(directory)).score_batch(sources, targets)
    return np.concatenate([result.log_probs for result in results])
