"""The engine's streams: a thread and a replica of the model for each device or CPU core."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import jax
import numpy as np

from jaxformer.inference.ensemble import EnsembleModel
from jaxformer.inference.weights import prepare_params
from jaxformer.model.ensemble import Ensemble, join_members
from jaxformer.model.transformer import Params, Transformer
from jaxformer.ops import Ops
from jaxformer.runtime.devices import Device, count_cpu_cores, get_core_device, is_cpu
from jaxformer.saved_model import SavedModel
from jaxformer.search.constraints import Vocabulary

MAX_CPU_STREAMS = 8

Stream = Callable[[int], Iterator[dict]]
"""Maps a stream's index to the results of each of its scheduler steps."""


def run_streams(stream: Stream, stream_count: int, collect: Callable[[dict], None]) -> None:
    """Passes each result to `collect`, on its stream's thread. Stream 0 runs on the caller's."""
    cancelled = Event()

    def run_stream(index: int) -> None:
        for results in stream(index):
            collect(results)
            if cancelled.is_set():
                return

    with ThreadPoolExecutor(stream_count) as pool:
        try:
            other_streams = pool.map(run_stream, range(1, stream_count))
            run_stream(0)
            list(other_streams)
        finally:
            cancelled.set()  # Ctrl-C must not wait for the other streams.


def prepare_model(model: SavedModel, ops: Ops) -> tuple[Transformer | Ensemble, Params]:
    """Returns the module that decodes `model`, and its parameters on the host."""
    if isinstance(model, EnsembleModel):
        modules, trees = zip(*(prepare_model(x, ops) for x in model.members), strict=True)
        return Ensemble(model.config, ops, tuple(x.config for x in modules)), join_members(trees)
    params = prepare_params(model.params, ops)
    is_tied = "kernel" not in params["embedding"]  # A tied projection may get its own kernel.
    return Transformer(model.config.model_copy(update={"tie_output": is_tied}), ops), params


def replicate_arrays(arrays: Any, devices: list[Device]) -> list[tuple[Params, Vocabulary]]:
    """Returns a replica of `arrays` for each stream."""
    if is_cpu() and len(devices) == 1:
        # A decoding step is too small to parallelize over cores, so each core gets its own batch.
        stream_count = min(count_cpu_cores(), MAX_CPU_STREAMS)
        devices = [get_core_device(core) for core in range(stream_count)]
        # Buffers that one CPU client has allocated transfer to the others without a copy.
        arrays = jax.tree.map(np.asarray, jax.device_put(arrays, devices[0]))
    return [jax.device_put(arrays, device) for device in devices]


def make_vocabulary(model: SavedModel) -> Vocabulary:
    tokenizer, size = model.tokenizer, model.config.vocab_size
    banned_ids = [*tokenizer.banned_ids, *range(tokenizer.vocab_size, size)]
    special_ids = tokenizer.start_id, tokenizer.eos_id
    return Vocabulary.create(size, *special_ids, banned_ids, tokenizer.blank_ids)
