"""LoRA adapters (Hu et al., 2021) as a parameter tree: their layout, initial values and merging.

Each adapted kernel W becomes W + down @ up * ALPHA / rank. The tree is part of the run format:

    kernels/512x2048/down   [kernel_count, 512, rank]
    kernels/512x2048/up     [kernel_count, rank, 2048]
    embedding/table         [added_row_count, d_model], and any output `kernel` and `bias`

Kernels of one shape share a stack, so the optimizer updates a few arrays and not hundreds. The
`embedding` entries are offsets to the weights of the tokens that fine-tuning added.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxformer.saved_model.weights import unflatten_params

Tree = dict[str, Any]

ALPHA = 32
"""Constant, so that the best learning rate depends little on the rank."""
FROZEN_WEIGHTS_FILE = "frozen.safetensors"
"""The file of a LoRA run that holds the weights which its checkpoints omit."""


def iterate_weights(params: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and the value of each weight, in sorted order and without conversion."""
    for key, value in sorted(params.items()):
        if isinstance(value, dict):
            yield from iterate_weights(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def group_kernels(params: Tree) -> dict[str, dict[str, Any]]:
    """Returns the attention and feed-forward kernels by stack name, and then by path."""
    groups: dict[str, dict[str, Any]] = {}
    for path, weight in iterate_weights(params):
        if path.endswith("/kernel") and path != "embedding/kernel":
            groups.setdefault("x".join(map(str, weight.shape)), {})[path] = weight
    return groups


def init_adapters(params: Tree, rank: int, added_row_count: int, seed: int) -> Tree:
    """Returns float32 adapters that leave the output of `params` unchanged."""
    generator = np.random.default_rng(seed)
    adapters: Tree = {"kernels": {}}
    for name, kernels in group_kernels(params).items():
        input_size, output_size = next(iter(kernels.values())).shape
        down = generator.uniform(-1, 1, (len(kernels), input_size, rank)) * input_size**-0.5
        up = np.zeros((len(kernels), rank, output_size), np.float32)
        adapters["kernels"][name] = {"down": down.astype(np.float32), "up": up}
    if added_row_count:
        adapters["embedding"] = {
            name: np.zeros_like(_get_last_tokens(name, weight, added_row_count), order="C")
            for name, weight in params["embedding"].items()
        }
    return adapters


def get_factors(stack: Tree) -> tuple[Any, Any]:
    """Returns a stack's `down`, and its `up` times `ALPHA / rank`."""
    return stack["down"], stack["up"] * (ALPHA / stack["down"].shape[-1])


def merge_adapters(params: Tree, adapters: Tree) -> Tree:
    """Returns ordinary parameters that compute what `params` with `adapters` do. It uses NumPy."""
    weights = dict(iterate_weights(params))
    for name, kernels in group_kernels(params).items():
        for path, down, up in zip(kernels, *get_factors(adapters["kernels"][name]), strict=True):
            weights[path] = down @ up
            weights[path] += kernels[path]
    for name, offsets in adapters.get("embedding", {}).items():
        weight = weights[f"embedding/{name}"] = params["embedding"][name].copy()
        _get_last_tokens(name, weight, len(adapters["embedding"]["table"]))[...] += offsets
    return unflatten_params(weights)


def _get_last_tokens(name: str, weight: np.ndarray, count: int) -> np.ndarray:
    return weight[:, -count:] if name == "kernel" else weight[-count:]
