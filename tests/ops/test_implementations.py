"""Every implementation of every op matches the float32 reference, forward and backward."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxformer.ops import LossConfig, Ops, cpu, gpu, select_ops
from jaxformer.ops.gpu.attention import compute_fused_attention, fits_cudnn
from jaxformer.runtime.compiler import get_compiler_options
from tests.reference.implementations import (
    REDUCED_PRECISIONS,
    each_implementation,
    make_param,
    select_training_ops,
)
from tests.reference.inputs import compute_relative_error, make_normal

TOLERANCES = {"float32": 1e-5, "bfloat16": 0.02, "int8": 0.08}
TOKEN_COUNT, VOCAB_SIZE = 203, 67
LABELS = np.random.default_rng(0).integers(VOCAB_SIZE, size=TOKEN_COUNT, dtype=np.int32)
TOKEN_WEIGHTS = abs(make_normal(TOKEN_COUNT)) * (np.arange(TOKEN_COUNT) % 5 != 3)
SEGMENTS = np.sort(np.random.default_rng(0).integers(3, size=(2, 64)))
PACKED_MASK = (SEGMENTS[:, :, None] == SEGMENTS[:, None, :]) & np.tri(64, dtype=bool)
PADDING_MASK = np.arange(7) < np.array([7, 2])[:, None, None]
X = 2, 24, 12


def apply_pre_norm(ops, x, scale, bias, kernel, kernel_bias=None):
    return ops.linear(ops.pre_norm(x, scale, bias, 1e-5), kernel, kernel_bias)


def apply_attention(ops, queries, keys, values, bias=None, *, mask, dropout=None):
    dropout = dropout and partial(ops.dropout, rate=dropout, key=jax.random.key(0))
    heads = (ops.split_heads(x, 2) for x in (queries, keys, values))
    return ops.merge_heads(ops.attention(*heads, mask, 0.3, bias, dropout))


def apply_cross_entropy(ops, hidden, kernel, bias=None, *, config):
    count = hidden.shape[1]
    return ops.cross_entropy(
        config, hidden, kernel / 2, bias, LABELS[:count], TOKEN_WEIGHTS[:count]
    )


def apply_activation(ops, x, name):
    return ops.activation(ops.cast(3 * x) if isinstance(ops, gpu.GpuOps) else 3 * x, name)


# For each case: a function of the ops and of some arrays, then the shapes of the arrays.
CASES = {
    "embed": (lambda ops, table: ops.embed(table, LABELS[None]), (VOCAB_SIZE + 3, 12)),
    "embed clips indices": (lambda ops, table: ops.embed(table, LABELS - 9), (40, 12)),
    "linear": (lambda ops, *arrays: ops.linear(*arrays), X, (12, 7), (7,)),
    "linear one row": (lambda ops, *arrays: ops.linear(*arrays, None), (1, 1, 33), (33, 3)),
    "logits": (lambda ops, *arrays: ops.logits(*arrays), X, (12, 67), (67,)),
    "layer norm": (lambda ops, *arrays: ops.layer_norm(*arrays, 1e-5), X, (12,), (12,)),
    "rms norm": (lambda ops, *arrays: ops.layer_norm(*arrays, None, 1e-5), X, (12,)),
    "pre norm": (apply_pre_norm, X, (12,), (12,), (12, 7), (7,)),
    "pre norm no kernel bias": (apply_pre_norm, X, (12,), (12,), (12, 7)),
    "pre rms norm": (
        lambda ops, x, scale, w: apply_pre_norm(ops, x, scale, None, w),
        X,
        (12,),
        (12, 7),
    ),
    **{
        name: (partial(apply_activation, name=name), X)
        for name in ("gelu", "gelu_tanh", "relu", "swish")
    },
    "dropout": (lambda ops, x: ops.dropout(x, 0.3, jax.random.key(0)), X),
    "residual add": (lambda ops, x, update: ops.residual_add(x, update), X, X),
    "attention packed": (partial(apply_attention, mask=PACKED_MASK), *[(2, 64, 32)] * 3),
    "attention bias dropout": (
        partial(apply_attention, mask=PADDING_MASK, dropout=0.2),
        *((2, 5, 8), (2, 7, 8), (2, 7, 8), (2, 2, 5, 7)),
    ),
    "attention one query": (
        partial(apply_attention, mask=PADDING_MASK),
        (2, 1, 4),
        (2, 7, 4),
        (2, 7, 4),
    ),
    "loss one token": (partial(apply_cross_entropy, config=LossConfig()), (1, 1, 12), (12, 67)),
    "loss chunks": (
        partial(apply_cross_entropy, config=LossConfig(0.1)),
        *((1, TOKEN_COUNT, 12), (12, 67), (67,)),
    ),
    "loss r-drop": (
        partial(apply_cross_entropy, config=LossConfig(0.2, 2.5)),
        *((2, TOKEN_COUNT, 12), (12, 67), (67,)),
    ),
}


@cache
def compute_value_and_grads(ops, case):
    function, *shapes = CASES[case]

    def run(*arrays):
        value, backward = jax.vjp(lambda *x: function(ops, *x).astype(jnp.float32), *arrays)
        return value, *backward(make_normal(*value.shape, seed=9))

    arrays = [make_normal(*shape, seed=index) for index, shape in enumerate(shapes)]
    return jax.jit(run, compiler_options=get_compiler_options())(*arrays)


@pytest.fixture(autouse=True)
def small_loss_chunks(monkeypatch):
    """TOKEN_COUNT then gives several chunks, the last of them partial."""
    monkeypatch.setattr(cpu, "LOSS_CHUNK_SIZE", 100)
    monkeypatch.setattr(gpu, "MAX_LOGITS_PER_CHUNK", 100 * VOCAB_SIZE)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("implementation", "precision"),
    [make_param("cpu", "float32"), make_param("gpu", "float32"), *REDUCED_PRECISIONS],
)
def test_op_matches_reference_forward_and_backward(implementation, precision, case):
    actual = compute_value_and_grads(select_training_ops(implementation, precision), case)
    for array, expected in zip(actual, compute_value_and_grads(Ops(), case), strict=True):
        assert compute_relative_error(array, expected) < TOLERANCES[precision]


@pytest.mark.parametrize("case", CASES)
def test_reference_forward_mode_matches_reverse_mode(case):
    function, *shapes = CASES[case]
    arrays = [make_normal(*shape, seed=index) for index, shape in enumerate(shapes)]
    tangents = [make_normal(*shape, seed=5) for shape in shapes]
    _, tangent = jax.jit(partial(jax.jvp, partial(function, Ops())))(arrays, tangents)
    _, *grads = compute_value_and_grads(Ops(), case)
    expected = sum(np.sum(np.asarray(grad) * t) for grad, t in zip(grads, tangents, strict=True))
    actual = np.sum(np.asarray(tangent) * make_normal(*tangent.shape, seed=9))
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)


@each_implementation
def test_cross_entropy_does_not_overflow_on_huge_logits(implementation):
    arrays = 1000 * make_normal(1, 9, 12), make_normal(12, VOCAB_SIZE)
    actual, expected = (
        jax.jit(partial(apply_cross_entropy, ops, config=LossConfig(0.1)))(*arrays)
        for ops in (select_training_ops(implementation), Ops())
    )
    assert compute_relative_error(actual, expected) < 1e-5


@each_implementation
def test_decoding_reductions_handle_extreme_values(implementation):
    ops, x = select_ops(implementation, "float32"), make_normal(5, 70)
    x[1], x[2], x[3, 1:], x[4, [3, 8]] = x[1] + 1000, -abs(x[2]) - 1000, -np.inf, 9
    np.testing.assert_array_equal(jax.jit(ops.reduce_max)(x), x.max(axis=-1))
    np.testing.assert_allclose(jax.jit(ops.logsumexp)(x), np.logaddexp.reduce(x, -1), rtol=1e-5)
    for k in (1, 3):
        values, indices = jax.jit(partial(ops.top_k, k=k))(x)
        np.testing.assert_array_equal(values, -np.sort(-x)[:, :k])
        np.testing.assert_array_equal(indices[:, 0], x.argmax(axis=-1))
    _, indices = jax.jit(partial(ops.top_k, k=1))(np.array([[np.nan] * 3, [-np.inf] * 3], "f4"))
    assert set(indices.ravel().tolist()) <= {0, 1, 2}


@pytest.mark.parametrize(("implementation", "precision"), REDUCED_PRECISIONS)
def test_attention_stays_finite_for_fully_masked_query(implementation, precision):
    ops, mask = select_training_ops(implementation, precision), np.tri(64, k=-1, dtype=bool)[None]

    def compute_sum(x):
        return apply_attention(ops, *x, mask=mask).astype(jnp.float32).sum()

    value, grad = jax.jit(jax.value_and_grad(compute_sum))(make_normal(3, 2, 64, 32))
    assert np.isfinite(value) and np.isfinite(grad).all()


def test_fused_attention_wrapper_matches_reference():
    heads = [make_normal(2, 3, length, 4, seed=seed) for seed, length in enumerate((5, 7, 7))]
    with jax.default_matmul_precision("highest"):
        actual = compute_fused_attention(*heads, PADDING_MASK, 0.7, kernel="xla")
    assert compute_relative_error(actual, Ops().attention(*heads, PADDING_MASK, 0.7)) < 1e-5


@pytest.mark.parametrize(
    ("query_count", "key_count", "head_dim", "dtype", "expected"),
    [
        (128, 136, 64, "bfloat16", True),
        (128, 128, 64, "float32", False),
        (4, 128, 64, "bfloat16", False),
        (128, 127, 64, "bfloat16", False),
        (128, 128, 12, "bfloat16", False),
        (128, 128, 256, "bfloat16", False),
    ],
)
def test_fits_cudnn_depends_on_shape_and_type(query_count, key_count, head_dim, dtype, expected):
    shapes = (jax.ShapeDtypeStruct((1, 1, n, head_dim), dtype) for n in (query_count, key_count))
    assert fits_cudnn(*shapes) == expected


def test_gpu_embedding_gradient_is_independent_of_token_order():
    grad, order = make_normal(TOKEN_COUNT, 12), np.random.default_rng(0).permutation(TOKEN_COUNT)
    grad = np.round(grad * 64) / 64  # The sum of the magnitudes is then exact in any order.

    @jax.jit
    def compute_grad(indices, grad):
        return jax.vjp(partial(gpu.GpuOps().embed, indices=indices), jnp.zeros((5, 12)))[1](grad)[0]

    indices = LABELS % 5
    np.testing.assert_array_equal(
        compute_grad(indices, grad), compute_grad(indices[order], grad[order])
    )
    grad[3, 4] = np.nan
    assert not np.isfinite(compute_grad(indices, grad)).all()
