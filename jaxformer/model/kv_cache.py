"""The keys and values that decoding keeps between steps, so that each is computed once."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Float, Int

from jaxformer.ops import put_rows, resize_axis


class LayerKV(NamedTuple):
    keys: Float[Array, "batch heads slots head_dim"]
    values: Float[Array, "batch heads slots head_dim"]


class LayerCache(NamedTuple):
    """One self-attention layer's cached keys and values, and the slots for the new tokens."""

    kv: LayerKV
    slots: Int[Array, "batch new_tokens"]

    def insert(self, new_kv: LayerKV) -> LayerKV:
        @jax.vmap
        def write_row(cached: Array, new: Array, slots: Array) -> Array:
            return cached.at[:, slots].set(new, unique_indices=True, mode="promise_in_bounds")

        return jax.tree.map(lambda cached, new: write_row(cached, new, self.slots), self.kv, new_kv)


class KVCache(NamedTuple):
    """The decoder's state. All hypotheses of a beam share one row."""

    source_segments: Int[Array, "batch source_len"]
    cross_kv: list[LayerKV]
    """For each layer's cross attention; computed once, in the prefill."""
    self_kv: list[LayerKV]
    """For each layer's self-attention; filled one step at a time."""
    slot_positions: Int[Array, "batch slots"]
    """The target position of the token in each slot."""

    def resize(self, source_length: int, slot_count: int) -> "KVCache":
        return KVCache(
            resize_axis(self.source_segments, source_length, axis=1),
            jax.tree.map(lambda x: resize_axis(x, source_length, axis=2), self.cross_kv),
            jax.tree.map(lambda x: resize_axis(x, slot_count, axis=2), self.self_kv),
            resize_axis(self.slot_positions, slot_count, axis=1),
        )

    def insert_sources(self, row_indices: Int[Array, " n"], sources: "KVCache") -> "KVCache":
        """Replaces the sources of `row_indices`. Their old slots stay, masked until overwritten."""
        source_segments, cross_kv = put_rows(self[:2], row_indices, sources[:2])
        return self._replace(source_segments=source_segments, cross_kv=cross_kv)
