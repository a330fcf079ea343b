"""The whole model (figure 1 of the paper)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxformer.batch import Sentences
from jaxformer.model.decoder import Decoder, DecoderAttentionInputs
from jaxformer.model.embedding import Embedding, OutputProjection
from jaxformer.model.encoder import Encoder
from jaxformer.model.kv_cache import KVCache, LayerCache, LayerKV
from jaxformer.model.layers import Component, HiddenStates
from jaxformer.model.masks import make_causal_mask, make_segment_mask

Params = dict[str, Any]
Logits = Float[Array, "batch seq_len vocab"]


class Transformer(Component):
    """The encoder-decoder Transformer: `model.apply({"params": params}, source, target)`.

    Attributes:
        config: The `model` settings.
        ops: The implementation of the ops, from `select_ops`; by default the float32 reference.
        remat: Whether the backward pass recomputes each layer, to save memory.
    """

    remat: bool = False

    def setup(self) -> None:
        self.embedding = Embedding(self.config, self.ops)
        self.encoder = Encoder(self.config, self.ops, self.remat)
        self.decoder = Decoder(self.config, self.ops, self.remat)

    def __call__(self, source: Sentences, target: Sentences) -> Logits:
        """Computes the logits of the next token at every target position.

        Args:
            source: Arrays of the shape (batch, source_len).
            target: The decoder's input, in arrays of the shape (batch, target_len).

        Returns:
            Float32 logits of the shape (batch, target_len, vocab).

        Raises:
            ValueError: If a sentence is longer than `config.block_size`. Under `jax.jit` only the
                row length is known, which may be greater, since a row can hold several sentences.
        """
        hidden, projection = self.compute_hidden_states(source, target)
        return self.ops.logits(hidden, *projection)

    def compute_hidden_states(
        self, source: Sentences, target: Sentences
    ) -> tuple[HiddenStates, OutputProjection]:
        """Stops before the output projection, which the loss applies itself."""
        self._check_length("target", target.positions, target.segments)
        causal_mask = make_causal_mask(target.tokens.shape[1])
        inputs = DecoderAttentionInputs(
            target.positions,
            key_positions=target.positions,
            self_mask=make_segment_mask(target.segments, target.segments) & causal_mask,
            cross_mask=make_segment_mask(target.segments, source.segments),
        )
        hidden, _ = self.decoder(self.embedding(target.tokens), inputs, self.encode(source))
        return hidden, self.embedding.get_output_projection()

    def encode(self, source: Sentences) -> list[LayerKV]:
        """Returns the keys and values of each decoder layer's cross attention."""
        self._check_length("source", source.positions, source.segments)
        return self.decoder.project_cross_kv(self.encoder(self.embedding(source.tokens), source))

    def init_cache(self, source: Sentences, slot_count: int) -> KVCache:
        """The prefill: runs the encoder, and allocates the decoder's KV cache.

        Args:
            source: One sentence per row, in arrays of the shape (batch, source_len).
            slot_count: The number of target tokens that each row's cache can hold.
        """
        cross_kv = jax.tree.map(self.ops.to_cache, self.encode(source))
        self_kv = jax.tree.map(lambda x: x[:, :, :0], cross_kv)
        kv_cache = KVCache(source.segments, cross_kv, self_kv, source.positions[:, :0])
        return kv_cache.resize(source.tokens.shape[1], slot_count)

    def decode_step(
        self,
        kv_cache: KVCache,
        tokens: Int[Array, "batch beam"],
        position: Int[Array, " batch"],
        slots: Int[Array, "batch beam"],
        cache_mask: Bool[Array, "batch beam slots"],
    ) -> tuple[Float[Array, "batch beam vocab"], KVCache]:
        """Caches each hypothesis's last token in its slot, and returns the next token's logits.

        Args:
            kv_cache: From `init_cache` or from the previous step.
            tokens: The last token of each hypothesis.
            position: The target position of `tokens` in each row.
            slots: The cache slots to write `tokens` to. Without a beam, they equal `position`.
            cache_mask: The slots that each hypothesis attends to: a row of the causal mask.

        Returns:
            Float32 logits, and the updated cache.
        """
        self._check_length("target", position)
        positions = jnp.broadcast_to(position[:, None], tokens.shape)
        row_indices = jnp.arange(len(tokens))[:, None]
        slot_positions = kv_cache.slot_positions.at[row_indices, slots].set(positions)
        cross_mask = kv_cache.source_segments[:, None, :] > 0
        inputs = DecoderAttentionInputs(positions, slot_positions, cache_mask, cross_mask)
        caches = [LayerCache(kv, slots) for kv in kv_cache.self_kv]
        hidden, self_kv = self.decoder(self.embedding(tokens), inputs, kv_cache.cross_kv, caches)
        logits = self.ops.logits(hidden, *self.embedding.get_output_projection())
        return logits, kv_cache._replace(self_kv=self_kv, slot_positions=slot_positions)

    @nn.nowrap
    def _check_length(self, side: str, positions: Any, segments: Any = 1) -> None:
        if isinstance(positions, jax.core.Tracer) or isinstance(segments, jax.core.Tracer):
            return
        length = np.max(np.asarray(positions), where=np.asarray(segments) > 0, initial=0) + 1
        if length > (block_size := self.config.block_size):
            raise ValueError(
                f"A {side} sentence of {length} tokens exceeds block_size={block_size}"
            )

    @nn.nowrap
    def initial_params(self, key: PRNGKeyArray) -> Params:
        """Returns float32 parameters drawn from the PRNG `key`, as a nested dict."""
        sentence = Sentences(*[jax.ShapeDtypeStruct((1, 2), jnp.int32)] * 3)
        return dict(Transformer(self.config).lazy_init(key, sentence, sentence)["params"])
