"""The encoder (section 3.1 of the paper): each source token attends to its whole sentence."""

import flax.linen as nn

from jaxformer.batch import Sentences
from jaxformer.model.attention import MultiHeadAttention
from jaxformer.model.feed_forward import FeedForward
from jaxformer.model.layers import Component, Dropout, HiddenStates, Norm
from jaxformer.model.masks import make_segment_mask
from jaxformer.model.positions import PositionEncoding, Positions
from jaxformer.model.residual import Residual
from jaxformer.ops import Mask


class EncoderLayer(Component):
    def setup(self) -> None:
        self.self_attention = MultiHeadAttention(self.config, self.ops)
        self.self_residual = Residual(self.config, self.ops)
        self.feed_forward = FeedForward(self.config, self.ops)
        self.feed_residual = Residual(self.config, self.ops)

    def __call__(self, x: HiddenStates, mask: Mask, positions: PositionEncoding) -> HiddenStates:
        update, _ = self.self_attention(self.self_residual.read(x), mask, positions)
        x = self.self_residual.add(x, update)
        return self.feed_residual.add(x, self.feed_forward(self.feed_residual.read(x)))


class Encoder(Component):
    remat: bool = False

    def setup(self) -> None:
        config, ops = self.config, self.ops
        layer = nn.remat(EncoderLayer) if self.remat else EncoderLayer
        self.positions = Positions(config, ops)
        self.embedding_norm = Norm(config, ops)
        self.dropout = Dropout(config.dropout, ops)
        self.layers = [layer(config, ops) for _ in range(config.n_layer)]
        self.norm = Norm(config, ops, feeds_linear=True)

    def __call__(self, x: HiddenStates, source: Sentences) -> HiddenStates:
        mask = make_segment_mask(source.segments, source.segments)
        x, positions = self.positions(x, source.positions, source.positions)
        x = self.dropout(self.embedding_norm(x) if self.config.embedding_norm else x)
        for layer in self.layers:
            x = layer(x, mask, positions)
        return self.norm(x) if self.config.norm == "pre" else x
