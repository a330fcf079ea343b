"""The FLOP/s of one large matrix product: an upper bound for any training step."""

import timeit
from collections.abc import Callable
from functools import partial

M, K, N = 2048, 512, 2048
SHAPES = (M, K), (K, N)


def measure_jax() -> dict[str, float]:
    import jax
    import jax.numpy as jnp

    from jaxformer.ops import select_ops

    matmul = jax.jit(partial(jnp.matmul, preferred_element_type=jnp.float32))
    a, b = (jnp.ones(shape, select_ops("reference", training=True).dtype) for shape in SHAPES)
    return _measure_flops(lambda: matmul(a, b).block_until_ready())


def measure_jax_int8() -> dict[str, float]:
    import jax
    import jax.numpy as jnp

    from jaxformer.ops.cpu.int8 import dot_int8

    a, b = map(jnp.ones, SHAPES, (jnp.uint8, jnp.int8))
    matmul = jax.jit(partial(dot_int8, offset=jnp.zeros(N, jnp.int32)))
    return _measure_flops(lambda: matmul(a, b).block_until_ready())


def measure_torch() -> dict[str, float]:
    import torch

    from benchmarks.workers.torch_train import get_fastest_dtype

    a, b = (torch.ones(shape, dtype=get_fastest_dtype("cpu")) for shape in SHAPES)
    return _measure_flops(partial(torch.mm, a, b, out=a @ b))


def _measure_flops(matmul: Callable[[], object]) -> dict[str, float]:
    return {"flops": 2 * M * K * N / min(timeit.repeat(matmul, number=1, repeat=30))}
