"""Test parameters for each implementation of the ops."""

import pytest

from jaxformer.ops import select_ops


def make_param(implementation, *values):
    marks = [pytest.mark.cpu_only] if implementation == "cpu" else []
    return pytest.param(implementation, *values, marks=marks)


each_implementation = pytest.mark.parametrize(
    "implementation", [make_param(name) for name in ("reference", "cpu", "gpu")]
)
REDUCED_PRECISIONS = [
    *(make_param(name, "bfloat16") for name in ("reference", "cpu", "gpu")),
    make_param("cpu", "int8"),
]


def select_training_ops(implementation="auto", precision="float32"):
    return select_ops(implementation, precision, training=True)
