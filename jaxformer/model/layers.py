"""The layers that every component uses: linear projections, norms and dropout."""

from typing import Any

import flax.linen as nn
from jaxtyping import Array, Float

from jaxformer.config import ModelConfig
from jaxformer.ops import Ops

HiddenStates = Float[Array, "batch seq_len d_model"]

RESIDUAL_GAIN = 0.3
"""Projections into the residual stream start small, so that each layer starts near the identity."""


class Component(nn.Module):
    """`config` says what a module computes, and `ops` how."""

    config: ModelConfig
    ops: Ops = Ops()


class Dense(Component):
    """y = x W + b"""

    features: int = 1
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        inputs = x.shape[-1]
        normal = nn.initializers.normal(self.gain * inputs**-0.5)
        kernel = self.param("kernel", normal, (inputs, self.features))
        zeros = nn.initializers.zeros
        bias = self.param("bias", zeros, (self.features,)) if self.config.bias else None
        return self.ops.linear(x, kernel, bias)


class Norm(Component):
    """LayerNorm: (x - mean) / deviation * scale + bias. RMSNorm has no mean and no bias."""

    feeds_linear: bool = False
    """Whether only `Dense` layers read the result."""

    @nn.compact
    def __call__(self, x: HiddenStates) -> Any:
        shape, has_bias = x.shape[-1:], self.config.norm_type == "layer"
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape) if has_bias else None
        normalize = self.ops.pre_norm if self.feeds_linear else self.ops.layer_norm
        return normalize(x, scale, bias, self.config.norm_eps)


class Dropout(nn.Module):
    """Active only when the model is applied with `rngs={"dropout": key}`."""

    rate: float
    ops: Ops = Ops()

    @property
    def is_active(self) -> bool:
        return self.rate > 0 and self.has_rng("dropout")

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.ops.dropout(x, self.rate, self.make_rng("dropout")) if self.is_active else x
