"""Edge cases of the cpu implementation's kernels."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxformer.ops.cpu import CpuOps
from jaxformer.ops.cpu.elementwise import cast_to_dtype, exp_nonpositive, gelu
from jaxformer.ops.cpu.reductions import reduce_column_absmax, reduce_max, sum_rows
from jaxformer.runtime.compiler import get_compiler_options
from tests.reference.inputs import compute_relative_error, make_normal

pytestmark = pytest.mark.cpu_only


def test_bfloat16_linear_rounds_operands_but_not_sums():
    x, kernel = make_normal(2, 3, 500), make_normal(500, 9)
    rounded_x, rounded_kernel = (a.astype(jnp.bfloat16).astype(np.float64) for a in (x, kernel))
    y = jax.jit(CpuOps("bfloat16").linear)(x, kernel, None)
    assert compute_relative_error(y, rounded_x @ rounded_kernel) < 1e-5


@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize(("query_count", "slot_count"), [(1, 24), (5, 20), (2, 7)])
def test_int8_cache_rounds_each_vector_and_nothing_else(query_count, slot_count, transpose_b):
    ops, scales = CpuOps("int8"), np.logspace(-6, 6, slot_count, dtype=np.float32)
    vectors = make_normal(2, 3, slot_count, 6) * scales[:, None]
    cache = jax.jit(ops.to_cache)(vectors)
    rounded = np.asarray(cache.values * cache.scale[..., None])
    assert (abs(rounded - vectors).max(axis=-1) <= abs(vectors).max(axis=-1) / 250).all()
    a = make_normal(2, 3, query_count, 6 if transpose_b else slot_count)
    y = jax.jit(partial(ops.matmul, transpose_b=transpose_b))(a, cache)
    assert compute_relative_error(y, a @ (rounded.mT if transpose_b else rounded)) < 1e-5


def test_cast_to_bfloat16_matches_astype_bit_for_bit():
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    random_bits = np.random.default_rng(0).integers(2**16, size=4)
    lower = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF, *random_bits], np.uint32)
    x = (upper | lower).view(np.float32)
    actual, is_nan = np.asarray(jax.jit(partial(cast_to_dtype, dtype=jnp.bfloat16))(x)), np.isnan(x)
    assert np.isnan(actual[is_nan].astype(np.float32)).all()
    expected = x[~is_nan].astype(jnp.bfloat16)
    np.testing.assert_array_equal(actual[~is_nan].view(np.uint16), expected.view(np.uint16))


def test_reduce_max_propagates_infinity_and_nan():
    x = make_normal(3, 70)
    x[0], x[1, 5], x[2, 69] = -np.inf, np.inf, np.nan
    np.testing.assert_array_equal(jax.jit(reduce_max)(x), x.max(axis=-1))


def test_exp_nonpositive_has_float32_precision():
    x = -np.linspace(0, 85, 100_001, dtype=np.float32)
    exp = jax.jit(exp_nonpositive, compiler_options=get_compiler_options())
    assert (abs(exp(x) / np.exp(x.astype(np.float64)) - 1) < 3e-7 + 1e-7 * -x).all()
    edge_cases = np.array([0, -89, -1e30, -np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(exp(edge_cases), [1, 0, 0, 0, np.nan])


@pytest.mark.parametrize("row_count", [1, 7, 64, 200])
def test_column_reductions_match_numpy(row_count):
    x, batch = make_normal(row_count, 5), make_normal(2, 3, row_count, 5)
    np.testing.assert_array_equal(jax.jit(reduce_column_absmax)(x), abs(x).max(axis=0))
    for array in (x, batch):
        assert compute_relative_error(jax.jit(sum_rows)(array), array.sum(axis=-2)) < 1e-5


def test_gelu_matches_exact_form_over_wide_range():
    x = np.concatenate([np.linspace(-8, 8, 1001), [-1e4, -30, 0]]).astype(np.float32)
    actual, expected = (
        jax.jit(jax.vmap(jax.value_and_grad(function)))(x)
        for function in (gelu, partial(jax.nn.gelu, approximate=False))
    )
    assert max(map(compute_relative_error, actual, expected)) < 1e-5


@pytest.fixture(params=[True, False], ids=["vnni", "no vnni"])
def int8_linear(request, monkeypatch):
    monkeypatch.setattr("jaxformer.runtime.devices.has_vnni", lambda: request.param)
    ops = CpuOps("int8")
    return lambda x, kernel: jax.jit(partial(ops.linear, bias=None))(x, ops.prepare_kernel(kernel))


@pytest.mark.parametrize(("m", "k", "n"), [(1, 7, 3), (9, 256, 130)])
def test_int8_linear_is_accurate_at_any_row_and_column_scale(int8_linear, m, k, n):
    x, kernel = make_normal(m, k), make_normal(k, n)
    row_scale = np.geomspace(1e-3, 1e3, m, dtype=np.float32)[:, None]
    column_scale = np.geomspace(1e-3, 1e3, n, dtype=np.float32)
    y = int8_linear(x * row_scale, kernel * column_scale)
    assert compute_relative_error(np.asarray(y) / row_scale / column_scale, x @ kernel) < 0.015


def test_int8_linear_is_exact_at_range_limits_and_zero(int8_linear):
    x, kernel = np.sign(make_normal(9, 256)), np.sign(make_normal(256, 130))
    x[0], x[1], x[2], kernel[:, 0], kernel[:, 1], kernel[:, 2] = 1, -1, 0, 1, -1, 0
    np.testing.assert_allclose(int8_linear(x, kernel), x @ kernel, rtol=1e-5)
