"""Chooses the number format of matrix products for the hardware."""

from typing import get_args

from jaxformer.config import Precision
from jaxformer.errors import UserError
from jaxformer.runtime import devices


def get_float_precision() -> Precision:
    """Returns bfloat16 where the hardware multiplies it natively, else float32."""
    if devices.is_cpu():
        is_native = "avx512_bf16" in devices.get_cpu_flags()
    else:
        capability = devices.get_compute_capability()
        is_native = capability is None or capability >= 8
    return "bfloat16" if is_native else "float32"


def resolve_precision(precision: Precision, training: bool) -> Precision:
    """Resolves `auto` to `get_float_precision()` for training, and else to float32.

    With fewer bits, rounding makes a line's translation depend on the other lines of its batch.
    """
    if precision not in (choices := get_args(Precision)):
        raise UserError(f"precision must be one of {', '.join(choices)}, not {precision!r}.")
    if precision != "auto":
        return precision
    return get_float_precision() if training else "float32"
