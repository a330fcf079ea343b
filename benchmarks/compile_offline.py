"""Compiles Transformer-Base for an H100 on a machine with the `cuda` extra and no GPU.

For each executable it prints the kernels, the bytes of their operands and results, and the scratch
memory. The exit code is 1 if one does not compile, or exceeds its limit in `MAX_GIGABYTES`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
from jax.stages import Lowered

from benchmarks.hlo import list_kernels
from benchmarks.options import parse_count, run_main
from benchmarks.process import BenchmarkError
from jaxformer.batch import Batch, Sentences
from jaxformer.config import DecodeConfig, ModelConfig, TrainConfig
from jaxformer.inference import decode_batch
from jaxformer.inference.buckets import Bucket
from jaxformer.model.transformer import Transformer
from jaxformer.ops import select_ops
from jaxformer.runtime import devices
from jaxformer.runtime.compiler import get_compiler_options
from jaxformer.search.constraints import Vocabulary
from jaxformer.search.options import SearchOptions
from jaxformer.search.state import RequestArrays
from jaxformer.training.optimizer import make_optimizer, make_schedule
from jaxformer.training.parallel import DataParallel
from jaxformer.training.step import Trainer

BATCH_SIZE = SEQ_LEN = 128
DECODE_BUCKET, PREFILL_SIZE = Bucket(batch_size=512, source_length=32, target_length=75), 128
MAX_GIGABYTES = {
    1: {"train": 14.85, "train-8": 16.5, "greedy": 0.73, "beam": 2.74},
    6: {"train": 46.0},
}
"""By the number of layers. Those for one layer are about 3% above the counts of jax 0.10.2."""
H100_PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "threads_per_block_limit": 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
}


def make_h100_devices(count: int) -> list[Any]:
    """Returns devices that can be compiled for, but run nothing. JAX has no public API for them."""
    from jax._src import xla_bridge

    xla_bridge._discover_and_register_pjrt_plugins()
    if "cuda" not in xla_bridge._topology_factories:
        raise BenchmarkError('Compiling for a GPU needs the cuda extra: pip install ".[cuda]"')
    properties = " ".join(f"{key}: {value}" for key, value in H100_PROPERTIES.items())
    target = (
        f'gpu_device_info {{{properties}}} device_description_str: "NVIDIA H100 80GB HBM3" '
        'platform_name: "CUDA" runtime_version {major: 13} dnn_version_info {major: 9 minor: 30}'
    )
    create_topology = xla_bridge._topology_factories["cuda"]
    topology = create_topology("", target_config=target, topology=f"1x1x{count}")
    return topology._make_compile_only_devices()


def assign_device(tree: Any, device: Any) -> Any:
    sharding = jax.sharding.SingleDeviceSharding(device)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


def lower_train_step(config: ModelConfig, device_count: int) -> Lowered:
    """Each device gets `BATCH_SIZE` rows."""
    ops, train = select_ops(training=True), TrainConfig()
    optimizer = make_optimizer(train, make_schedule(train, steps_per_epoch=1000), ops)
    trainer = Trainer(Transformer(config, ops), optimizer, train)
    params = jax.eval_shape(trainer.model.initial_params, jax.random.key(0))
    device_axis = (device_count,) if device_count > 1 else ()
    ids = jax.ShapeDtypeStruct((*device_axis, BATCH_SIZE, SEQ_LEN), jnp.int32)
    batch = Batch(Sentences(ids, ids, ids), Sentences(ids, ids, ids), ids)
    flag = jax.ShapeDtypeStruct(device_axis, jnp.int32)
    arguments = jax.eval_shape(trainer.init_state, params), batch, flag
    parallel = DataParallel(make_h100_devices(device_count))
    if device_count == 1:
        arguments = assign_device(arguments, parallel.devices[0])
    return parallel.parallelize(trainer.train_step, donate=True).lower(*arguments)


def lower_decoding(config: ModelConfig, beam: int) -> Lowered:
    """Lowers the executable that contains the decode loop."""
    model = Transformer(
        config.model_copy(update={"tie_output": False}), select_ops(precision="bfloat16")
    )
    params = jax.tree.map_with_path(
        lambda path, x: x.update(dtype=model.ops.dtype) if path[-1].key == "kernel" else x,
        jax.eval_shape(model.initial_params, jax.random.key(0)),
    )
    options = SearchOptions.create(DecodeConfig(beam=beam), config.vocab_size, scores=False)
    ids = jax.ShapeDtypeStruct((PREFILL_SIZE, DECODE_BUCKET.source_length), jnp.int32)
    sources = jax.eval_shape(partial(decode_batch.prefill, model), params, Sentences(*[ids] * 3))
    sizes = DECODE_BUCKET, 80 * beam, beam
    batch = jax.eval_shape(partial(decode_batch.init_batch, sizes), sources)
    requests = RequestArrays.zeros(PREFILL_SIZE, DECODE_BUCKET.target_length)
    vocabulary = Vocabulary.create(config.vocab_size, 1, 2, [], [])
    arguments = batch, (sources, requests), jnp.int32(0), params, vocabulary, options
    function = jax.jit(partial(decode_batch.refill_and_decode, model), donate_argnums=0)
    return function.lower(*assign_device(arguments, *make_h100_devices(1)))


EXECUTABLES: dict[str, Callable[[ModelConfig], Lowered]] = {
    "train": partial(lower_train_step, device_count=1),
    "train-8": partial(lower_train_step, device_count=8),
    "greedy": partial(lower_decoding, beam=1),
    "beam": partial(lower_decoding, beam=4),
}


def report_executable(name: str, layer_count: int, hlo_path: Path | None) -> bool:
    """Returns whether the executable is within its limit."""
    options = get_compiler_options(training=name.startswith("train"))
    lowered = EXECUTABLES[name](ModelConfig(n_layer=layer_count))
    executable = lowered.compile(options | {"xla_gpu_autotune_level": 0})  # Tuning needs a GPU.
    text, memory = executable.as_text(), executable.memory_analysis()
    assert text and memory
    if hlo_path and name == "train":
        hlo_path.write_text(text)
    kernels = list_kernels(text)
    sizes = [kernel.launch_count * kernel.byte_count / 1e9 for kernel in kernels]
    library_size = sum(
        size for size, kernel in zip(sizes, kernels, strict=True) if kernel.is_library_call
    )
    scratch_size = memory.temp_size_in_bytes / 1e9
    limit = MAX_GIGABYTES.get(layer_count, {}).get(name)
    is_within_limit = limit is None or 0 < sum(sizes) <= limit
    print(
        f"{name}: {sum(kernel.launch_count for kernel in kernels):,} kernels, {sum(sizes):.2f} GB "
        f"({library_size:.2f} in cuBLAS and cuDNN), {scratch_size:.2f} GB scratch"
        f"{'' if is_within_limit else f'; the limit is {limit} GB'}",
        flush=True,
    )
    return is_within_limit


def main() -> bool:
    parser = argparse.ArgumentParser("python -m benchmarks.compile_offline", description=__doc__)
    add = parser.add_argument
    add("--hlo", type=Path, metavar="FILE", help="write the training step's optimized HLO here")
    add("--layers", type=parse_count, default=6, help="encoder and decoder layers; default: 6")
    add("--only", nargs="+", choices=EXECUTABLES, default=list(EXECUTABLES), help="default: all")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    with (
        patch.object(devices, "get_platform", lambda: "gpu"),
        patch.object(devices, "get_compute_capability", lambda: 9.0),
    ):
        results = [report_executable(name, options.layers, options.hlo) for name in options.only]
    return all(results)


if __name__ == "__main__":
    run_main(main)
