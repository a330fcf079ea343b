"""8-bit products are close to the plain ones, and their gradients are unbiased."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxformer.ops import LossConfig, Ops
from jaxformer.ops.cpu import CpuOps
from jaxformer.runtime.compiler import get_compiler_options
from tests.reference.inputs import compute_relative_error

pytestmark = pytest.mark.cpu_only


@pytest.fixture(params=[True, False], ids=["vnni", "no vnni"])
def linear_vjp(request, monkeypatch):
    """From x, kernel, bias and the result's gradient, to the result and three gradients."""
    monkeypatch.setattr("jaxformer.runtime.devices.has_vnni", lambda: request.param)
    jax.clear_caches()

    def run(x, kernel, bias, grad):
        y, backward = jax.vjp(CpuOps("int8").linear, x, kernel, bias)
        return y, *backward(grad)

    return jax.jit(run, compiler_options=get_compiler_options())


def compute_exact(x, kernel, bias, grad):
    return x @ kernel + bias, grad @ kernel.T, x.T @ grad, grad.sum(axis=0)


def make_operands(m, k, n, seed=0):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), (n,), (m, n))]


@pytest.mark.parametrize("shape", [(200, 64, 130), (1, 9, 5), (5, 1, 9), (9, 5, 1), (2, 3, 2)])
def test_int8_linear_matches_exact_result_and_gradients(linear_vjp, shape):
    inputs = make_operands(*shape)
    for actual, expected in zip(linear_vjp(*inputs), compute_exact(*inputs), strict=True):
        assert compute_relative_error(actual, expected) < 0.03


def test_int8_gradients_handle_zero_rows_and_weights(linear_vjp):
    x, kernel, bias, grad = make_operands(64, 16, 8)
    x[:5] = grad[3:40] = kernel[:, 0] = 0
    for weights in (kernel, 0 * kernel):
        _, input_grad, kernel_grad, _ = linear_vjp(x, weights, bias, 1e-6 * grad)
        assert compute_relative_error(kernel_grad[:, 0], 1e-6 * x.T @ grad[:, 0]) < 0.1
        assert not input_grad[3:40].any()
    assert not any(gradient.any() for gradient in linear_vjp(x, kernel, bias, 0 * grad)[1:])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [0, 1, 3], ids=["x", "kernel", "grad"])
def test_int8_gradients_propagate_non_finite_values(linear_vjp, operand, value):
    inputs = make_operands(24, 16, 8)
    inputs[operand][3, 5] = value
    assert not np.isfinite(linear_vjp(*inputs)[2]).all()


def test_int8_gradients_below_one_level_are_unbiased(linear_vjp):
    x, kernel, bias, grad = make_operands(8192, 8, 8)
    x += 3
    grad[:, 0], grad[:, 1:] = 1, 1e-3  # beside a large column
    assert linear_vjp(x, kernel, bias, grad)[2][:, 1:].mean() == pytest.approx(8192 * 3e-3, rel=0.1)
    grad[:], grad[0] = 1e-3, 1  # beside a large row
    assert linear_vjp(x, kernel, bias, grad)[2].mean() == pytest.approx(
        (x.T @ grad).mean(), rel=0.1
    )


def test_int8_loss_keeps_label_smoothing_gradient():
    tokens, vocab = 2048, 1000
    hidden, kernel, _, _ = make_operands(tokens, 8, vocab)
    bias = np.where(np.arange(vocab) < 10, 0, -30).astype(np.float32)
    labels = np.arange(tokens, dtype=np.int32) % 10
    inputs = hidden[None], kernel / 4, bias, labels, np.ones(tokens, np.float32)
    settings = LossConfig(label_smoothing=0.1)
    actual, expected = (
        jax.jit(jax.grad(partial(loss, settings), 2))(*inputs)[10:].mean()
        for loss in (CpuOps("int8").cross_entropy, Ops().cross_entropy)
    )
    assert float(actual) == pytest.approx(float(expected), rel=0.05)
