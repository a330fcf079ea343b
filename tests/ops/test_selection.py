"""What `select_ops` chooses on each kind of hardware."""

import pytest

from jaxformer import UserError
from jaxformer.ops import Ops, select_ops
from jaxformer.ops.cpu import CpuOps
from jaxformer.ops.gpu import GpuOps
from jaxformer.runtime import devices


@pytest.fixture
def set_hardware(monkeypatch):
    def patch(platform, cpu_flags="", compute_capability=None):
        monkeypatch.setattr(devices, "get_platform", lambda: platform)
        monkeypatch.setattr(devices, "get_cpu_flags", cpu_flags.split)
        monkeypatch.setattr(devices, "get_compute_capability", lambda: compute_capability)

    return patch


@pytest.mark.parametrize(
    ("flags", "precision"),
    [("asimd", "float32"), ("avx2", "float32"), ("avx2 avx512_vnni avx512_bf16", "bfloat16")],
)
def test_select_ops_follows_cpu_flags_only_in_training(set_hardware, flags, precision):
    set_hardware("cpu", flags)
    assert select_ops() == CpuOps("float32") and select_ops("reference") == Ops("float32")
    assert select_ops(training=True) == CpuOps(precision, precision)
    assert select_ops(precision="int8", training=True) == CpuOps("int8", precision)


@pytest.mark.parametrize(
    ("platform", "compute_capability", "expected"),
    [
        ("gpu", 9.0, GpuOps("bfloat16", use_cudnn=True)),
        ("gpu", 7.5, GpuOps("float32")),
        ("tpu", None, GpuOps("bfloat16")),
    ],
)
def test_select_ops_follows_accelerator(set_hardware, platform, compute_capability, expected):
    set_hardware(platform, "avx2", compute_capability)
    assert select_ops().precision == "float32"
    assert select_ops(training=True, fine_tuning=True) == expected
    assert select_ops(training=True).residual_precision == expected.precision


@pytest.mark.parametrize(
    ("platform", "arguments", "message"),
    [
        ("gpu", ("cpu", "auto"), "implementation=cpu cannot run on a GPU"),
        ("gpu", ("auto", "int8"), "precision=int8 is for CPUs"),
        ("cpu", ("reference", "int8"), "implementation=reference lacks it"),
        ("cpu", ("cuda", "auto"), "implementation must be one of .*, not 'cuda'"),
        ("cpu", ("auto", "float16"), "precision must be one of .*, not 'float16'"),
    ],
)
def test_select_ops_refuses_unsupported_choice(set_hardware, platform, arguments, message):
    set_hardware(platform)
    with pytest.raises(UserError, match=message):
        select_ops(*arguments)
