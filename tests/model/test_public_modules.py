"""The public modules outside the engine: forward-mode derivatives, and the limit on length."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxformer import CausalSelfAttention, Transformer
from tests.reference.compiling import jit_unoptimized
from tests.reference.inputs import (
    compute_relative_error,
    make_normal,
    make_packed_batch,
    make_padded_batch,
    make_random_model,
    make_random_pairs,
)

MODEL = make_random_model(block_size=8)


def apply_transformer(batch, params):
    return Transformer(MODEL.config).apply({"params": params}, batch.source, batch.target)


def apply_attention(params):
    return CausalSelfAttention(16, 2).apply({"params": params}, make_normal(2, 5, 16))


@pytest.mark.parametrize(
    ("function", "params"),
    [
        (partial(apply_transformer, make_padded_batch(make_random_pairs([5], [4]))), MODEL.params),
        (apply_attention, MODEL.params["encoder"]["layers_0"]["self_attention"]),
    ],
    ids=["Transformer", "CausalSelfAttention"],
)
def test_jvp_matches_finite_differences(function, params):
    direction, step = jax.tree.map(lambda x: make_normal(*x.shape) / 10, params), 3e-3
    jvp = jit_unoptimized(lambda x: jax.jvp(function, (x,), (direction,)))
    before, (_, tangent), after = (
        jvp(jax.tree.map(lambda x, d, size=size: x + size * d, params, direction))
        for size in (-step, 0, step)
    )
    difference = np.subtract(after[0], before[0]) / (2 * step)
    assert compute_relative_error(tangent, difference) < 1e-2


@pytest.mark.parametrize(("side", "lengths"), [("source", ([9], [8])), ("target", ([8], [9]))])
def test_transformer_refuses_sentence_longer_than_block_size(side, lengths):
    batch = make_padded_batch(make_random_pairs(*lengths))
    with pytest.raises(ValueError, match=f"{side} sentence of 9 tokens exceeds block_size=8"):
        jax.eval_shape(partial(apply_transformer, batch), MODEL.params)


def test_transformer_accepts_packed_row_longer_than_block_size():
    batch = make_packed_batch([make_random_pairs([8, 8], [8, 8])], 20, 20)
    batch.source.positions[0, 16:] = 99  # Padding may have any position.
    assert jax.eval_shape(partial(apply_transformer, batch), MODEL.params).shape[:2] == (1, 20)
