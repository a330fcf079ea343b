from pathlib import Path

import jax
import numpy as np
import pytest

from jaxformer import CausalSelfAttention
from tests.reference.inputs import compute_relative_error

PROJECTIONS = ["query", "key", "value", "out"]
with np.load(Path(__file__).parents[1] / "reference" / "causal_attention.npz") as file:
    PYTORCH = dict(file)
X = PYTORCH["x"]
PARAMS = {
    name: {"kernel": PYTORCH[f"{name}_weight"].T, "bias": PYTORCH[f"{name}_bias"]}
    for name in PROJECTIONS
}


def make_layer(**settings):
    shape = {"n_head": int(PYTORCH["n_head"]), "block_size": int(PYTORCH["block_size"])}
    return CausalSelfAttention(X.shape[-1], **(shape | settings))


def test_causal_self_attention_matches_pytorch():
    @jax.jit
    def run(params, x, grad_y):
        y, backward = jax.vjp(make_layer().apply, {"params": params}, x)
        return y, *backward(grad_y)

    y, gradients, grad_x = run(PARAMS, X, PYTORCH["grad_y"])
    assert compute_relative_error(y, PYTORCH["y"]) < 1e-5
    assert compute_relative_error(grad_x, PYTORCH["grad_x"]) < 1e-5
    for name in PROJECTIONS:
        gradient = gradients["params"][name]["kernel"]
        assert compute_relative_error(gradient, PYTORCH[f"grad_{name}_weight"].T) < 1e-5


def test_causal_self_attention_has_pytorch_parameter_shapes():
    params = jax.eval_shape(make_layer().init, jax.random.key(0), X)["params"]
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, PARAMS)


@pytest.mark.parametrize(("attn_pdrop", "resid_pdrop"), [(0.5, 0.0), (0.0, 0.5)])
def test_causal_self_attention_applies_each_dropout(attn_pdrop, resid_pdrop):
    apply = jax.jit(make_layer(attn_pdrop=attn_pdrop, resid_pdrop=resid_pdrop).apply)
    y = np.asarray(apply({"params": PARAMS}, X, rngs={"dropout": jax.random.key(0)}))
    assert compute_relative_error(y, PYTORCH["y"]) > 0.1
    assert (y == 0).mean() == pytest.approx(resid_pdrop, abs=0.08)


def test_causal_self_attention_refuses_indivisible_n_embd():
    with pytest.raises(ValueError, match=r"n_embd \(10\).*n_head \(3\)"):
        CausalSelfAttention(n_embd=10, n_head=3)


def test_causal_self_attention_refuses_more_than_block_size():
    length = X.shape[1]
    assert (
        jax.eval_shape(make_layer(block_size=length).apply, {"params": PARAMS}, X).shape == X.shape
    )
    with pytest.raises(ValueError, match=f"seq_len={length} exceeds block_size={length - 1}"):
        make_layer(block_size=length - 1).apply({"params": PARAMS}, X)
