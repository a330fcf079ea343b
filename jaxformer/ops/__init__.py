"""The op interface, `Ops`, and the choice among its three implementations."""

from typing import get_args

from jaxformer.config import Implementation, Precision
from jaxformer.errors import UserError
from jaxformer.ops.arrays import put_rows, resize_axis, take_rows
from jaxformer.ops.reference import Heads, LossConfig, Mask, Ops, Scores
from jaxformer.runtime import devices
from jaxformer.runtime.precision import get_float_precision, resolve_precision

__all__ = [
    "Heads",
    "LossConfig",
    "Mask",
    "Ops",
    "Scores",
    "put_rows",
    "resize_axis",
    "select_ops",
    "take_rows",
]


def select_ops(
    implementation: Implementation = "auto",
    precision: Precision = "auto",
    *,
    training: bool = False,
    fine_tuning: bool = False,
) -> Ops:
    """Returns the ops to run a model with on this host's devices.

    Args:
        implementation: `reference`, `cpu`, `gpu` (which also serves TPUs), or `auto` for the
            one that is tuned for the device.
        precision: The type of matrix products, or `auto`; see `resolve_precision`.
        training: Whether the ops are for training, and not for decoding or scoring.
        fine_tuning: Whether training starts from a pretrained model. Such a model has a few very
            large activations, so the residual stream stays float32.
    """
    if implementation not in (choices := get_args(Implementation)):
        raise UserError(
            f"implementation must be one of {', '.join(choices)}, not {implementation!r}."
        )
    if implementation == "auto":
        implementation = "cpu" if devices.is_cpu() else "gpu"
    is_cpu = implementation == "cpu"
    if is_cpu and not devices.is_cpu():
        raise UserError(f"implementation=cpu cannot run on a {devices.get_platform().upper()}.")
    precision = resolve_precision(precision, training)
    if precision == "int8" and not is_cpu:
        raise UserError(
            f"precision=int8 is for CPUs, and implementation={implementation} lacks it. "
            "Choose bfloat16 or float32."
        )
    if is_cpu:
        from jaxformer.ops.cpu import CpuOps

        float_precision = get_float_precision() if precision == "int8" else precision
        return CpuOps(precision, float_precision if training else "float32")
    if implementation == "gpu":
        from jaxformer.ops.gpu import GpuOps

        use_cudnn = (devices.get_compute_capability() or 0) >= 8
        return GpuOps(
            precision, use_cudnn, precision if training and not fine_tuning else "float32"
        )
    return Ops(precision)
