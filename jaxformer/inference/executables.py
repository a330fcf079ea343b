"""Compiles the functions of `decode_batch.py` with `jax.jit`, and calls them on one device."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxformer.batch import Sentences
from jaxformer.inference import decode_batch
from jaxformer.inference.buckets import Bucket
from jaxformer.inference.decode_batch import DecodeBatch, RefillResult
from jaxformer.model.ensemble import Ensemble
from jaxformer.model.kv_cache import KVCache
from jaxformer.model.transformer import Params, Transformer
from jaxformer.runtime.compilation_cache import get_executable
from jaxformer.runtime.compiler import get_compiler_options
from jaxformer.search.constraints import Vocabulary
from jaxformer.search.options import SearchOptions
from jaxformer.search.state import RequestArrays


class Executables:
    """Each method runs its namesake in `decode_batch.py` on one device.

    Args:
        model: The architecture and the implementation of the ops.
        options: The `decode` settings.
        replica: The parameters and the vocabulary, on the device.
        count_slots: Maps a bucket's target length to the KV cache slots of each row.
        pinned: The `loaded` attribute of earlier instances, which is used before any cache.
    """

    def __init__(
        self,
        model: Transformer | Ensemble,
        options: SearchOptions,
        replica: tuple[Params, Vocabulary],
        count_slots: Callable[[int], int],
        pinned: dict[Hashable, jax.stages.Compiled],
    ) -> None:
        params, vocab = replica
        self.beam, self.loaded = options.kind.beam, dict(pinned)
        self._model, self._options, self._count_slots = model, options, count_slots
        self._params, self._vocabulary = params, vocab
        # Each array argument costs a microsecond per call, even if the executable ignores it.
        self._decoder_params = _remove_encoders(params)
        self._device = vocab.kinds.device

    def prefill(self, source: Sentences) -> KVCache:
        shape = source.tokens.shape
        return self._run(decode_batch.prefill, self._model, shape, self._params, source)

    def unpack_sources(self, packed: KVCache, spans: np.ndarray, source_length: int) -> KVCache:
        shapes = packed.source_segments.shape, spans.shape
        return self._run(decode_batch.unpack_sources, source_length, shapes, packed, spans)

    def init_batch(self, sources: KVCache, bucket: Bucket) -> DecodeBatch:
        sizes = bucket, self._count_slots(bucket.target_length), self.beam
        return self._run(decode_batch.init_batch, sizes, sources.source_segments.shape, sources)

    def resize_batch(self, batch: DecodeBatch, rows: np.ndarray, bucket: Bucket) -> DecodeBatch:
        sizes = bucket, self._count_slots(bucket.target_length)
        return self._run(decode_batch.resize_batch, sizes, _get_shapes(batch), batch, rows)

    def refill_and_decode(
        self, batch: DecodeBatch, sources: KVCache, requests: RequestArrays, min_finished_rows: int
    ) -> tuple[DecodeBatch, RefillResult]:
        """Donates the buffers of `batch`, and returns the `RefillResult` as NumPy arrays."""
        shape = len(requests.max_new_tokens), batch[0].source_segments.shape[1]
        if (actual_shape := sources.source_segments.shape) != shape:
            sources = self._run(decode_batch.resize_sources, shape, actual_shape, sources)
        shapes = self._options.kind, shape, *_get_shapes(batch)
        inputs = batch, (sources, requests), np.int32(min_finished_rows)
        arguments = *inputs, self._decoder_params, self._vocabulary, self._options
        batch, result = self._run(decode_batch.refill_and_decode, self._model, shapes, *arguments)
        return batch, jax.tree.map(np.asarray, result)

    def _run(self, function: Callable, static: Hashable, shapes: Hashable, *arguments: Any) -> Any:
        """Calls `jax.jit(function)`. The model and `shapes` must determine all argument shapes."""

        def compile_function(renamed_function: Callable) -> jax.stages.Compiled:
            sharding = self._vocabulary.kinds.sharding
            jitted = jax.jit(
                renamed_function,
                static_argnums=0,
                donate_argnums=(1,) if function is decode_batch.refill_and_decode else (),
                out_shardings=sharding,  # Otherwise `init_batch` would run on the default device.
                compiler_options=get_compiler_options(),
            )
            # Lower on shapes and dtypes only: a deserialized executable's outputs carry a layout.
            make_spec = partial(jax.ShapeDtypeStruct, sharding=sharding)
            specs = jax.tree.map(lambda x: make_spec(x.shape, x.dtype), arguments)
            return jitted.lower(static, *specs).compile()

        key = function.__name__, self._model, static, shapes
        if (executable := self.loaded.get((key, self._device))) is None:
            executable = get_executable(function, key, self._device, compile_function)
            self.loaded[key, self._device] = executable
        return executable(*arguments)


def _remove_encoders(params: Params) -> Params:
    if "encoder" in params:
        return {name: params[name] for name in ("embedding", "decoder")}
    return {name: _remove_encoders(member) for name, member in params.items()}


def _get_shapes(batch: DecodeBatch) -> tuple:
    kv_cache, state = batch
    return kv_cache.source_segments.shape, state.tokens.shape, state.cache_mask.shape
