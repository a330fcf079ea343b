"""Word order (section 3.5 of the paper): added to tokens, or applied in self-attention."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxformer.model.layers import Component, HiddenStates
from jaxformer.ops import Heads, Scores


class PositionEncoding(NamedTuple):
    """What every self-attention layer of a stack needs to know about positions."""

    bias: Scores | None = None
    """T5's relative position bias."""
    rotation: Float[Array, "batch seq_len head_dim"] | None = None
    """The sines and cosines of rotary positions."""

    def rotate(self, x: Heads) -> Heads:
        """Rotates each pair of features (i, i + head_dim / 2) by its angle."""
        if self.rotation is None:
            return x
        sin, cos = jnp.split(self.rotation[:, None], 2, axis=-1)
        first, second = jnp.split(x, 2, axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def compute_sinusoids(
    length: int, features: int, fairseq: bool = False
) -> Float[np.ndarray, "length features"]:
    """sin(p / 10000^(2i / features)) for each i, then the cosines. The paper interleaves them.

    fairseq counts positions from 2, and its last exponent is exactly 1.
    """
    start, divisor = (2, features - 2) if fairseq else (0, features)
    positions = np.arange(start, start + length)
    angles = positions[:, None] / 10000 ** (np.arange(0, features, 2) / divisor)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)


def compute_relative_position_buckets(
    distances: Int[np.ndarray, " n"], bucket_count: int, max_distance: int, bidirectional: bool
) -> Int[np.ndarray, " n"]:
    """T5's buckets of key position minus query position: exact when near, logarithmic when far."""
    if bidirectional:
        half = bucket_count // 2
        buckets = compute_relative_position_buckets(-np.abs(distances), half, max_distance, False)
        return buckets + (distances > 0) * half
    offsets, exact_count = np.maximum(-distances, 0), bucket_count // 2
    log_offsets = np.log(np.maximum(offsets, exact_count) / exact_count)
    fraction = log_offsets / np.log(max_distance / exact_count)
    log_buckets = exact_count + (fraction * (bucket_count - exact_count) + 1e-9).astype(int)
    return np.where(offsets < exact_count, offsets, np.minimum(log_buckets, bucket_count - 1))


class Positions(Component):
    causal: bool = False

    @nn.compact
    def __call__(
        self,
        x: HiddenStates,
        positions: Int[Array, "batch queries"],
        key_positions: Int[Array, "#batch keys"],
    ) -> tuple[HiddenStates, PositionEncoding]:
        config, ops = self.config, self.ops
        if config.positions == "relative":
            distances = key_positions[:, None, :] - positions[:, :, None]
            return x, PositionEncoding(bias=self._compute_bias(distances))
        if config.positions == "rotary":
            sinusoids = jnp.asarray(compute_sinusoids(config.block_size, config.head_width))
            return x, PositionEncoding(rotation=ops.embed(sinusoids, positions))
        shape = config.block_size, config.n_embd
        if config.positions == "learned":
            table = self.param("table", nn.initializers.normal(0.5), shape)
        else:
            table = jnp.asarray(compute_sinusoids(*shape, fairseq=config.positions == "fairseq"))
        return x + ops.embed(table, positions), PositionEncoding()

    def _compute_bias(self, distances: Int[Array, "batch queries keys"]) -> Scores:
        config, max_distance = self.config, self.config.relative_max_distance
        shape = config.relative_buckets, config.n_head
        table = self.param("table", nn.initializers.normal(0.1), shape)
        buckets = compute_relative_position_buckets(
            np.arange(-max_distance, max_distance + 1), len(table), max_distance, not self.causal
        )
        bias = self.ops.embed(self.ops.embed(table, jnp.asarray(buckets)), distances + max_distance)
        return self.ops.transpose(bias, (0, 3, 1, 2))
