"""Parameters by path: their names and shapes, the nested tree, and the weights file."""

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from jaxformer.config import ModelConfig
from jaxformer.errors import UserError
from jaxformer.saved_model.mapping import copy_to_float32, iterate_blocks, map_safetensors

Weights = dict[str, np.ndarray]
"""Parameters by their path, such as `encoder/add_norm/scale`."""
WeightShapes = dict[str, tuple[int, ...]]


def flatten_params(params: Mapping[str, Any], prefix: str = "") -> Weights:
    """Converts a nested parameter tree to float32 arrays keyed by path."""
    weights: Weights = {}
    for key, value in params.items():
        if isinstance(value, Mapping):
            weights |= flatten_params(value, f"{prefix}{key}/")
        else:
            weights[prefix + key] = np.asarray(value, np.float32)
    return weights


def unflatten_params(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Converts values keyed by path to a nested tree: the inverse of `flatten_params`."""
    params: dict[str, Any] = {}
    for name, value in weights.items():
        *parents, key = name.split("/")
        node = params
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = value
    return params


def get_parameter_shapes(config: ModelConfig) -> WeightShapes:
    """Returns the shape of every parameter that `Transformer.init` creates for `config`, by path.

    Saving, loading, import and export all use this list, and a test compares it with the model.
    Tracing the model instead would import JAX and slow down the start of every command.
    """
    d_model, attention_dim = config.n_embd, config.n_head * config.head_width
    shapes: WeightShapes = {"embedding/table": (config.vocab_size, d_model)}

    def add_dense(name: str, in_features: int, out_features: int) -> None:
        shapes[f"{name}/kernel"] = (in_features, out_features)
        if config.bias:
            shapes[f"{name}/bias"] = (out_features,)

    def add_norm(parent: str, name: str = "norm") -> None:
        shapes[f"{parent}/{name}/scale"] = (d_model,)
        if config.norm_type == "layer":
            shapes[f"{parent}/{name}/bias"] = (d_model,)

    def add_layer(name: str, attention_kinds: Iterable[str]) -> None:
        for kind in attention_kinds:
            for projection in ("query", "key", "value"):
                add_dense(f"{name}/{kind}_attention/{projection}", d_model, attention_dim)
            add_dense(f"{name}/{kind}_attention/out", attention_dim, d_model)
            add_norm(f"{name}/{kind}_residual")
        add_dense(f"{name}/feed_forward/expand", d_model, config.ff_width)
        if config.gated:
            add_dense(f"{name}/feed_forward/gate", d_model, config.ff_width)
        add_dense(f"{name}/feed_forward/contract", config.ff_width, d_model)
        add_norm(f"{name}/feed_residual")

    def add_stack(name: str, layer_count: int, attention_kinds: Iterable[str]) -> None:
        if config.positions == "learned":
            shapes[f"{name}/positions/table"] = (config.block_size, d_model)
        if config.positions == "relative":
            shapes[f"{name}/positions/table"] = (config.relative_buckets, config.n_head)
        if config.embedding_norm:
            add_norm(name, "embedding_norm")
        for index in range(layer_count):
            add_layer(f"{name}/layers_{index}", attention_kinds)
        if config.norm == "pre":
            add_norm(name)

    add_stack("encoder", config.n_layer, ["self"])
    add_stack("decoder", config.decoder_layers, ["self", "cross"])
    if not config.tie_output:
        shapes["embedding/kernel"] = (d_model, config.vocab_size)
    if config.output_bias:
        shapes["embedding/bias"] = (config.vocab_size,)
    return shapes


def check_weights(weights: Weights, shapes: WeightShapes, origin: str) -> None:
    """Raises a `UserError` that names `origin` for a missing, unexpected or misshapen weight."""
    if missing := shapes.keys() - weights.keys():
        raise UserError(
            f"{origin} lacks weights that its settings require: {_format_names(missing)}."
        )
    if extra := weights.keys() - shapes.keys():
        raise UserError(
            f"{origin} has weights that its settings do not define: {_format_names(extra)}."
        )
    for name, shape in shapes.items():
        if (actual := weights[name].shape) != shape:
            raise UserError(f"{origin} has {name} of shape {actual}; its settings require {shape}.")


def _format_names(names: set[str]) -> str:
    suffix = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(sorted(names)[:3]) + suffix


def save_params(params: Mapping[str, Any], config: ModelConfig, path: Path) -> None:
    """Checks a parameter tree against `config`, and writes it with a checksum."""
    weights = flatten_params(params)
    check_weights(weights, get_parameter_shapes(config), "The model to save")
    write_weights(weights, path, {"crc32": _compute_checksum(weights)})


def load_params(path: Path, config: ModelConfig, mapped: bool = False) -> dict[str, Any]:
    """Returns the parameter tree that `save_params` wrote, or raises `UserError`."""
    try:
        weights, metadata = map_safetensors(path)
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Copy it again.") from error
    check_weights(weights, get_parameter_shapes(config), str(path))
    if "crc32" in metadata and metadata["crc32"] != _compute_checksum(weights):
        raise UserError(f"{path} is damaged: its checksum does not match. Copy it again.")
    return make_params(weights, mapped)


def make_params(weights: Weights, mapped: bool) -> dict[str, Any]:
    """Returns the tree of memory-mapped `weights`, copied to float32 unless `mapped` is true."""
    return unflatten_params(
        {name: x if mapped else copy_to_float32(x) for name, x in weights.items()}
    )


def _compute_checksum(weights: Weights) -> str:
    blocks = (block for name in sorted(weights) for block in iterate_blocks(weights[name]))
    return f"{compute_crc32(blocks):08x}"


def compute_crc32(arrays: Iterable[Any]) -> int:
    """Returns the CRC-32 of the arrays' bytes. Models and checkpoints store it."""
    crc = 0
    for array in arrays:
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return crc


def write_weights(weights: Weights, path: Path, metadata: dict[str, str]) -> None:
    """Writes a safetensors file, or raises `OSError`."""
    # safetensors writes the raw buffer and ignores strides, so a transposed view must be copied.
    contiguous = {name: np.ascontiguousarray(array) for name, array in weights.items()}
    path.touch()
    default_mode = path.stat().st_mode  # safetensors creates files with mode 0600.
    try:
        save_file(contiguous, path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(default_mode)
