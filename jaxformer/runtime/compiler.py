"""XLA options for each platform, and the one product that JAX's public API cannot express."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxformer.runtime import devices

GPU_OPTIONS = {
    "xla_gpu_enable_triton_gemm": False,  # cuBLAS is as fast, and compiles sooner.
    # Merging the query, key and value products costs a concatenation and a split.
    "xla_gpu_dot_merger_threshold_mb": 0,
}


def get_compiler_options(training: bool = False) -> dict[str, Any]:
    """Returns options for `jax.jit`. Unlike XLA_FLAGS, they affect only that executable."""
    if devices.get_platform() == "gpu":
        return GPU_OPTIONS
    if not devices.is_cpu():
        return {}
    scheduler = "CONCURRENCY" if training else "MEMORY"
    return {
        # The memory-optimized order has few ready operations, so XLA seldom switches threads.
        "xla_cpu_scheduler_type": f"CPU_SCHEDULER_TYPE_{scheduler}_OPTIMIZED",
        "xla_cpu_prefer_vector_width": 512,
        # Removes a copy of Adam's moments, but makes the decoding loop far slower.
        "xla_cpu_copy_insertion_use_region_analysis": training,
        # Reductions then fuse with their producers, in loops that are vectorized and not unrolled.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_backend_optimization_level": 2,
        # The second pass would convert the whole int8 KV cache ahead of the decoding loop.
        "xla_disable_hlo_passes": "tree_reduction_rewriter,while-loop-invariant-code-motion",
    }


@cache
def get_mixed_sign_dot() -> Callable[..., Array] | None:
    """Returns `dot(a, b, b_axis=)` for uint8 `a` and int8 `b`, or None if JAX's lowering API moved.

    XLA:CPU has a VNNI kernel for it, but `lax.dot` widens operands of different types first.
    """
    try:
        from jax.core import ShapedArray
        from jax.extend.core import Primitive
        from jax.extend.mlir import ir
        from jax.extend.mlir.dialects import stablehlo
        from jax.interpreters import mlir
    except ImportError:
        return None

    def infer_type(a: Array, b: Array, b_axis: int) -> Any:
        return ShapedArray((a.shape[0], b.shape[1 - b_axis]), jnp.int32)

    def lower_dot(context: Any, a: Any, b: Any, b_axis: int) -> list[Any]:
        dimensions = stablehlo.DotDimensionNumbers.get([], [], [1], [b_axis])
        int32 = ir.IntegerType.get_signless(32)
        result_type = ir.RankedTensorType.get(context.avals_out[0].shape, int32)
        return [stablehlo.dot_general(result_type, a, b, dimensions)]

    primitive = Primitive("mixed_sign_dot")
    primitive.def_abstract_eval(infer_type)
    mlir.register_lowering(primitive, lower_dot)
    return primitive.bind


def force_row_major_layout(x: Array) -> Array:
    """Constrains `x` to row-major layout, so that XLA:CPU materializes it and does not fuse it."""
    try:
        from jax.experimental.layout import Layout, with_layout_constraint
    except ImportError:
        return jax.lax.optimization_barrier(x)
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))
