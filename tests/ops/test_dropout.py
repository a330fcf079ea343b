import jax
import numpy as np
import pytest

from jaxformer.ops import Ops

SHAPE = (4, 256, 256)
SIZE = np.prod(SHAPE)
TOLERANCE = 5 / SIZE**0.5
"""Five standard deviations of the correlation between independent masks."""
dropout = jax.jit(Ops().dropout, static_argnums=1)


def draw_mask(key, rate=0.1):
    return np.asarray(dropout(np.ones(SHAPE, np.float32), rate, key)).ravel() == 0


def correlate(first, second):
    """At every cyclic shift of one against the other."""
    first, second = (np.fft.rfft((mask - mask.mean()) / mask.std()) for mask in (first, second))
    return abs(np.fft.irfft(first * second.conj())) / SIZE


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5, 0.9])
def test_dropout_drops_at_its_rate(rate):
    for seed in range(4):
        error = abs(draw_mask(jax.random.key(seed), rate).mean() - rate)
        assert error <= TOLERANCE * (rate * (1 - rate)) ** 0.5


def test_dropout_scales_value_and_gradient_with_same_mask():
    x, grad = np.random.default_rng(0).standard_normal((2, *SHAPE), np.float32)
    key = jax.random.key(0)
    kept = ~draw_mask(key).reshape(SHAPE)
    y, backward = jax.vjp(lambda x: dropout(x, 0.1, key), x)
    np.testing.assert_allclose(y, kept * x / 0.9, rtol=1e-6)
    np.testing.assert_allclose(backward(grad)[0], kept * grad / 0.9, rtol=1e-6)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_mask_has_no_autocorrelation(rate):
    shifts = [*range(1, 65), *2 ** np.arange(7, 17)]
    for seed in range(4):
        mask = draw_mask(jax.random.key(seed), rate)
        assert correlate(mask, mask)[shifts].max() < TOLERANCE


def test_dropout_masks_of_successive_keys_are_uncorrelated():
    masks = [draw_mask(jax.random.fold_in(jax.random.key(0), step)) for step in range(5)]
    for mask in masks[1:]:
        assert correlate(masks[0], mask).max() < 1.3 * TOLERANCE


def test_dropout_rate_holds_per_element_across_keys():
    keys = jax.random.split(jax.random.key(0), SIZE // 8)
    ones = np.ones(8, np.float32)
    masks = np.asarray(jax.jit(jax.vmap(lambda key: dropout(ones, 0.3, key)))(keys)) == 0
    tolerance = 5 / len(keys) ** 0.5
    assert abs(masks.mean(axis=0) - 0.3).max() < tolerance * (0.3 * 0.7) ** 0.5
    assert abs(np.corrcoef(masks.T) - np.eye(8)).max() < tolerance
