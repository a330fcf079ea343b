"""Multi-head attention (section 3.2 of the paper)."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxformer.config import ModelConfig
from jaxformer.model.kv_cache import LayerCache, LayerKV
from jaxformer.model.layers import RESIDUAL_GAIN, Component, Dense, Dropout, HiddenStates
from jaxformer.model.masks import make_causal_mask
from jaxformer.model.positions import PositionEncoding
from jaxformer.ops import Mask, Ops

NO_POSITIONS = PositionEncoding()


class MultiHeadAttention(Component):
    """Concat(head₁, …, headₕ) Wᴼ, where headᵢ = softmax(Qᵢ Kᵢᵀ / √d_k) Vᵢ.

    Q is a projection of `x`. K and V are projections of `x` in self-attention, and of the encoder's
    output in cross attention.
    """

    def setup(self) -> None:
        config, dense = self.config, partial(Dense, self.config, self.ops)
        features = config.n_head * config.head_width
        self.query = dense(features, gain=0.7)
        self.key = dense(features, gain=0.7)
        self.value = dense(features, gain=0.7)
        self.out = dense(config.n_embd, gain=RESIDUAL_GAIN)
        self.dropout = Dropout(config.attention_dropout, self.ops)

    def __call__(
        self,
        x: HiddenStates,
        mask: Mask,
        positions: PositionEncoding = NO_POSITIONS,
        kv: LayerKV | None = None,
        cache: LayerCache | None = None,
    ) -> tuple[HiddenStates, LayerKV]:
        """Attends to `kv`, or else to `x` and the `cache`. Also returns the keys and values."""
        config, ops = self.config, self.ops
        if kv is None:
            kv = self.project_kv(x, positions)
            kv = kv if cache is None else cache.insert(jax.tree.map(ops.to_cache, kv))
        queries = positions.rotate(ops.split_heads(self.query(x), config.n_head))
        scale = config.head_width**-0.5 if config.scale_attention else 1.0
        if self.is_mutable_collection("intermediates"):
            weights = ops.attention_weights(queries, kv.keys, mask, scale, positions.bias)
            self.sow("intermediates", "weights", weights)
        dropout = self.dropout if self.dropout.is_active else None
        heads = ops.attention(queries, *kv, mask, scale, positions.bias, dropout)
        return self.out(ops.merge_heads(heads)), kv

    def project_kv(self, x: HiddenStates, positions: PositionEncoding = NO_POSITIONS) -> LayerKV:
        split_heads = partial(self.ops.split_heads, head_count=self.config.n_head)
        return LayerKV(positions.rotate(split_heads(self.key(x))), split_heads(self.value(x)))


class CausalSelfAttention(nn.Module):
    """Masked multi-head self-attention as a standalone layer.

    It maps (batch, seq_len, n_embd) to the same shape. Dropout is active when it is applied with
    `rngs={"dropout": key}`.

    Attributes:
        n_embd: The number of features, a multiple of `n_head`.
        n_head: The number of heads.
        attn_pdrop: The dropout rate of the attention weights.
        resid_pdrop: The dropout rate of the output.
        block_size: The maximum `seq_len`.
        dtype: The type of the operands of matrix products.
    """

    n_embd: int
    n_head: int
    attn_pdrop: float = 0.1
    resid_pdrop: float = 0.1
    block_size: int = 128
    dtype: DTypeLike = jnp.float32

    def __post_init__(self) -> None:
        if self.n_embd % self.n_head:
            raise ValueError(f"n_embd ({self.n_embd}) must be a multiple of n_head ({self.n_head})")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: HiddenStates) -> HiddenStates:
        seq_len = x.shape[1]
        if seq_len > self.block_size:
            raise ValueError(f"seq_len={seq_len} exceeds block_size={self.block_size}")
        config = ModelConfig(
            n_embd=self.n_embd,
            n_head=self.n_head,
            attention_dropout=self.attn_pdrop,
            positions="learned",  # Unused here, and valid for any n_embd.
        )
        precision: Any = jnp.dtype(self.dtype).name
        attention = MultiHeadAttention(config, Ops(precision))
        nn.share_scope(self, attention)
        return Dropout(self.resid_pdrop)(attention(x, make_causal_mask(seq_len))[0])
