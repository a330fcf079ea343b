"""The decoder (section 3.1 of the paper): attends to earlier target tokens and to the source."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Int

from jaxformer.model.attention import MultiHeadAttention
from jaxformer.model.feed_forward import FeedForward
from jaxformer.model.kv_cache import LayerCache, LayerKV
from jaxformer.model.layers import Component, Dropout, HiddenStates, Norm
from jaxformer.model.positions import PositionEncoding, Positions
from jaxformer.model.residual import Residual
from jaxformer.ops import Mask


class DecoderAttentionInputs(NamedTuple):
    positions: Int[Array, "batch queries"]
    key_positions: Int[Array, "#batch keys"]
    self_mask: Mask
    cross_mask: Mask


class DecoderLayer(Component):
    def setup(self) -> None:
        self.self_attention = MultiHeadAttention(self.config, self.ops)
        self.self_residual = Residual(self.config, self.ops)
        self.cross_attention = MultiHeadAttention(self.config, self.ops)
        self.cross_residual = Residual(self.config, self.ops)
        self.feed_forward = FeedForward(self.config, self.ops)
        self.feed_residual = Residual(self.config, self.ops)

    def __call__(
        self,
        x: HiddenStates,
        inputs: DecoderAttentionInputs,
        positions: PositionEncoding,
        cross_kv: LayerKV,
        cache: LayerCache | None,
    ) -> tuple[HiddenStates, LayerKV]:
        query = self.self_residual.read(x)
        update, self_kv = self.self_attention(query, inputs.self_mask, positions, cache=cache)
        x = self.self_residual.add(x, update)
        query = self.cross_residual.read(x)
        update, _ = self.cross_attention(query, inputs.cross_mask, kv=cross_kv)
        x = self.cross_residual.add(x, update)
        return self.feed_residual.add(x, self.feed_forward(self.feed_residual.read(x))), self_kv


class Decoder(Component):
    remat: bool = False

    def setup(self) -> None:
        config, ops = self.config, self.ops
        layer = nn.remat(DecoderLayer) if self.remat else DecoderLayer
        self.positions = Positions(config, ops, causal=True)
        self.embedding_norm = Norm(config, ops)
        self.dropout = Dropout(config.dropout, ops)
        self.layers = [layer(config, ops) for _ in range(config.decoder_layers)]
        self.norm = Norm(config, ops)

    def project_cross_kv(self, encoded: HiddenStates) -> list[LayerKV]:
        return [layer.cross_attention.project_kv(encoded) for layer in self.layers]

    def __call__(
        self,
        x: HiddenStates,
        inputs: DecoderAttentionInputs,
        cross_kv: Sequence[LayerKV],
        caches: Sequence[LayerCache] = (),
    ) -> tuple[HiddenStates, list[LayerKV]]:
        """Decodes whole sentences or, given `caches`, the next token of each."""
        x, positions = self.positions(x, inputs.positions, inputs.key_positions)
        x = self.dropout(self.embedding_norm(x) if self.config.embedding_norm else x)
        self_kv = []
        for index, layer in enumerate(self.layers):
            x, kv = layer(x, inputs, positions, cross_kv[index], caches[index] if caches else None)
            self_kv.append(kv)
        x = self.norm(x) if self.config.norm == "pre" else x
        return (x * self.config.n_embd**-0.5 if self.config.scale_output else x), self_kv
