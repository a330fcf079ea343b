from functools import partial

import jax
import numpy as np
import optax
import pytest

from jaxformer.config import TrainConfig
from jaxformer.ops import Ops
from jaxformer.training.muon import orthogonalize
from jaxformer.training.optimizer import make_optimizer, make_schedule
from tests.reference.compiling import jit_unoptimized
from tests.reference.implementations import (
    select_training_ops,
)
from tests.reference.inputs import make_normal


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "step", "decay_epochs": 2}, {19: 1, 20: 0.5, 39: 0.5, 40: 0.25}),
        ({"schedule": "linear", "epochs": 10}, {4: 1, 52: 0.5, 99: 1 / 96, 100: 0}),
        ({"schedule": "linear", "max_steps": 24}, {14: 0.5, 24: 0}),
        ({"schedule": "inverse_sqrt"}, {15: 0.5, 399: 0.1}),
    ],
)
def test_schedule_warms_up_and_decays(settings, expected):
    rate = make_schedule(TrainConfig(lr=0.01, warmup_steps=4, **settings), steps_per_epoch=10)
    expected = {0: 0.25, 1: 0.5, 3: 1} | expected
    rates = jit_unoptimized(jax.vmap(rate))(np.array([*expected]))
    np.testing.assert_allclose(rates, 0.01 * np.array([*expected.values()]), rtol=1e-5, atol=1e-9)


def test_muon_orthogonalizes_only_hidden_kernels():
    random = np.random.default_rng(0)
    uneven = (random.normal(size=(8, 32)) * np.geomspace(1, 20, 8)[:, None]).astype(np.float32)
    gradients = {"embedding": {"kernel": uneven}, "encoder": {"kernel": uneven, "bias": uneven[0]}}
    params = jax.tree.map(np.zeros_like, gradients)
    optimizer = make_optimizer(TrainConfig(optimizer="muon"), lambda _: 1.0, Ops())
    updates, _ = jit_unoptimized(lambda g: optimizer.update(g, optimizer.init(params), params))(
        gradients
    )

    np.testing.assert_allclose(updates["embedding"]["kernel"], -np.sign(uneven), atol=1e-2)
    np.testing.assert_allclose(updates["encoder"]["bias"], -np.sign(uneven[0]), atol=1e-2)
    hidden = np.asarray(updates["encoder"]["kernel"])
    assert np.linalg.cond(hidden) < 2
    assert np.sqrt(np.mean(hidden**2)) == pytest.approx(0.2, rel=0.3)
    assert (hidden * uneven).sum() < 0


def test_muon_matches_optax_updates_and_state():
    random = np.random.default_rng(0)
    shapes = {"a": (8, 12), "b": (12, 8), "c": (8, 12)}

    def draw_tree():
        return {k: {"kernel": random.standard_normal(s, np.float32)} for k, s in shapes.items()}

    params, gradients = draw_tree(), [draw_tree() for _ in range(3)]
    config = TrainConfig(optimizer="muon", weight_decay=0.1, warmup_steps=4, clip_norm=1e9)
    rate = make_schedule(config, steps_per_epoch=10)

    @jax.default_matmul_precision("highest")
    def run(optimizer):
        update, state = jit_unoptimized(optimizer.update), optimizer.init(params)
        for gradient in gradients:
            updates, state = update(gradient, state, params)
        return updates, state

    updates, (_, state) = run(make_optimizer(config, rate, select_training_ops()))
    expected = run(optax.contrib.muon(rate, weight_decay=0.1, consistent_rms=0.2))
    actual = updates, state.inner_states["hidden"].inner_state
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-7), actual, expected)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(2, 8, 32), (2, 32, 8)])
def test_orthogonalize_approximates_polar_factor(shape, precision):
    x = make_normal(*shape) * np.array([1e-3, 50], np.float32)[:, None, None]
    u, _, vt = np.linalg.svd(x, full_matrices=False)
    result = jax.jit(partial(orthogonalize, ops=select_training_ops("auto", precision)))(x)
    in_singular_basis = u.mT @ np.asarray(result) @ vt.mT
    singular_values = np.diagonal(in_singular_basis, axis1=1, axis2=2)
    assert 0.6 < singular_values.min() < singular_values.max() < 1.2
    np.testing.assert_allclose(in_singular_basis, singular_values[..., None] * np.eye(8), atol=0.05)
