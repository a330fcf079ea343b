"""Several Transformers with one vocabulary, whose next-token probabilities are averaged."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxformer.batch import Sentences
from jaxformer.config import ModelConfig
from jaxformer.model.kv_cache import KVCache
from jaxformer.model.layers import Component
from jaxformer.model.transformer import Logits, Transformer


class Ensemble(Component):
    """Has the inference methods of `Transformer`, and returns log-probabilities as its logits.

    Its KV cache lists the layers of all members in order, so batching and search treat it as one
    deep model.

    Attributes:
        config: Supplies the `vocab_size` and `block_size` that hold for all members.
        member_configs: The `model` settings of each member. Their shapes may differ.
    """

    member_configs: tuple[ModelConfig, ...] = ()

    def setup(self) -> None:
        self.members = [Transformer(config, self.ops) for config in self.member_configs]

    def __call__(self, source: Sentences, target: Sentences) -> Logits:
        return self._average_probabilities([member(source, target) for member in self.members])

    def init_cache(self, source: Sentences, slot_count: int) -> KVCache:
        return _concatenate_caches([x.init_cache(source, slot_count) for x in self.members])

    def decode_step(self, kv_cache: KVCache, *inputs: Array) -> tuple[Array, KVCache]:
        outputs, start = [], 0
        for member in self.members:
            layers = slice(start, start := start + member.config.decoder_layers)
            cross_kv, self_kv = kv_cache.cross_kv[layers], kv_cache.self_kv[layers]
            member_cache = kv_cache._replace(cross_kv=cross_kv, self_kv=self_kv)
            outputs.append(member.decode_step(member_cache, *inputs))
        logits, caches = zip(*outputs, strict=True)
        return self._average_probabilities(logits), _concatenate_caches(caches)

    def _average_probabilities(self, logits: Sequence[Array]) -> Array:
        log_probs = (x - self.ops.logsumexp(x)[..., None] for x in logits)
        return self.ops.materialize(reduce(jnp.logaddexp, log_probs) - math.log(len(logits)))


def join_members(trees: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns an `Ensemble`'s parameters, given those of each member."""
    return {f"members_{index}": tree for index, tree in enumerate(trees)}


def split_members(tree: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns each member's parameters or intermediates. A `Transformer` is its only member."""
    return [tree] if "decoder" in tree else [tree[f"members_{i}"] for i in range(len(tree))]


def _concatenate_caches(caches: Sequence[KVCache]) -> KVCache:
    return caches[0]._replace(
        cross_kv=[kv for cache in caches for kv in cache.cross_kv],
        self_kv=[kv for cache in caches for kv in cache.self_kv],
    )
