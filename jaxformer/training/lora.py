"""LoRA training: attaches adapters to the parameter tree, and extends the ops to read them.

The layers pass each weight to an op without inspecting it, so they need no change. A frozen weight
is never added to a trainable one, because the sum would need a gradient of the weight's full size.
`saved_model/adapters.py` defines the adapters.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxformer.model.transformer import Params, Transformer
from jaxformer.ops import LossConfig, Ops
from jaxformer.saved_model.adapters import get_factors, group_kernels, iterate_weights
from jaxformer.saved_model.weights import unflatten_params


class AdaptedParams(NamedTuple):
    """What `compute_loss` takes instead of `Params` in a LoRA run."""

    frozen: Params
    adapters: Params


class AdaptedKernel(NamedTuple):
    """Represents `frozen + down @ up`. Flax checks the first array for the kernel's shape."""

    frozen: Float[Array, "inputs outputs"]
    down: Float[Array, "inputs rank"]
    up: Float[Array, "rank outputs"]


class AdaptedTable(NamedTuple):
    """Represents `frozen` with `offsets` added to its last rows or, transposed, last columns."""

    frozen: Array
    offsets: Array

    @property
    def T(self) -> "AdaptedTable":
        return AdaptedTable(self.frozen.T, self.offsets.T)


@dataclass(frozen=True)
class LoraOps:
    """The training ops of `base`, extended to `AdaptedKernel` and `AdaptedTable`."""

    base: Ops

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "base"), name)

    def linear(self, x: Any, kernel: AdaptedKernel, bias: Array | None) -> Array:
        """x W + (x down) up + bias"""
        # The factors' products are too narrow to gain from int8.
        ops = replace(self.base, precision=cast(Any, self.base.dtype.name))
        update = ops.linear(ops.linear(x, kernel.down, None), kernel.up, None)
        return self.base.linear(x, kernel.frozen, bias) + update

    def embed(self, table: Array | AdaptedTable, indices: Array) -> Array:
        if not isinstance(table, AdaptedTable):
            return self.base.embed(table, indices)
        # Clipping maps every frozen token to the row of zeros.
        offsets = jnp.pad(table.offsets, ((1, 0), (0, 0)))
        offset_indices = indices - (len(table.frozen) - len(offsets))
        return self.base.embed(table.frozen, indices) + self.base.embed(offsets, offset_indices)

    def cross_entropy(
        self, config: LossConfig, hidden: Array, kernel: Array | AdaptedTable, *arrays: Any
    ) -> Array:
        config = config._replace(is_kernel_frozen=True)
        if isinstance(kernel, AdaptedTable):
            logit_offsets = jnp.matmul(hidden, kernel.offsets, precision="highest")
            kernel, arrays = kernel.frozen, (*arrays, logit_offsets)
        return self.base.cross_entropy(config, hidden, kernel, *arrays)


def add_frozen_params(params: Params, frozen: Params | None) -> Any:
    """Returns the argument of `compute_loss` for the trainable `params` of any run."""
    return params if frozen is None else AdaptedParams(frozen, params)


def attach_adapters(model: Transformer, params: AdaptedParams) -> tuple[Transformer, Params]:
    """Returns a model and parameters for `compute_hidden_states` and `ops.cross_entropy`."""
    frozen, adapters = params
    weights = dict(iterate_weights(frozen))
    for name, kernels in group_kernels(frozen).items():
        dtype = next(iter(kernels.values())).dtype
        factors = (jnp.unstack(x.astype(dtype)) for x in get_factors(adapters["kernels"][name]))
        for path, down, up in zip(kernels, *factors, strict=True):
            weights[path] = AdaptedKernel(kernels[path], down, up)
    for name, offsets in adapters.get("embedding", {}).items():
        weight = frozen["embedding"][name]
        if name == "bias":
            weights["embedding/bias"] = weight + jnp.pad(offsets, (len(weight) - len(offsets), 0))
        else:
            weights[f"embedding/{name}"] = AdaptedTable(weight, offsets)
    return model.clone(ops=LoraOps(model.ops)), unflatten_params(weights)


def cast_frozen_kernels(frozen: Params, ops: Ops) -> Params:
    """Casts the adapted kernels to the type of their products, which saves a cast in each step."""
    if ops.precision != "bfloat16":
        return frozen
    weights = dict(iterate_weights(frozen))
    for kernels in group_kernels(frozen).values():
        weights |= jax.tree.map(lambda kernel: kernel.astype(jnp.bfloat16), kernels)
    return unflatten_params(weights)
