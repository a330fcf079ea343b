"""The Muon optimizer (Jordan et al., 2024): momentum, orthogonalized by Newton-Schulz steps."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxformer.ops import Ops

ADAM_UPDATE_RMS = 0.2
"""At a learning rate of 1. Muon's updates are scaled to it, so that one rate serves both."""
NEWTON_SCHULZ_STEPS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.7750, 2.0315


def make_muon(
    schedule: optax.Schedule, weight_decay: float, ops: Ops
) -> optax.GradientTransformation:
    """Has the updates and the state of `optax.contrib.muon`, whose own products are slower."""
    momentum = optax.contrib.muon(lambda _: -1.0, ns_steps=0)

    def compute_updates(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        _, step = optax.tree.get_all_with_path(state, "count")[0]

        def compute_update(direction: Array, weight: Array) -> Array:
            scale = ADAM_UPDATE_RMS * max(weight.shape) ** 0.5
            return -schedule(step) * (scale * direction + weight_decay * weight)

        directions, state = momentum.update(grads, state, params)
        return jax.tree.map(compute_update, _orthogonalize_tree(directions, ops), params), state

    return optax.GradientTransformation(momentum.init, compute_updates)


def _orthogonalize_tree(tree: Any, ops: Ops) -> Any:
    """Stacks the matrices of each shape, which compiles and runs faster."""
    matrices, structure = jax.tree.flatten(tree)
    results = {
        shape: iter(orthogonalize(jnp.stack([x for x in matrices if x.shape == shape]), ops))
        for shape in dict.fromkeys(x.shape for x in matrices)
    }
    return jax.tree.unflatten(structure, [next(results[x.shape]) for x in matrices])


def orthogonalize(x: Float[Array, "batch m n"], ops: Ops) -> Float[Array, "batch m n"]:
    """Approximates `u @ vt` of the SVD, with singular values between 0.6 and 1.2."""
    if x.shape[1] > x.shape[2]:  # The transpose has the smaller Gram matrix.
        return orthogonalize(ops.transpose(x, (0, 2, 1)), ops).mT
    x = ops.cast(x / (jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + 1e-8))
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = ops.cast(ops.matmul(x, x, transpose_b=True))
        factor = LINEAR * jnp.eye(x.shape[1]) + CUBIC * gram.astype(jnp.float32)
        x = ops.cast(ops.matmul(factor + QUINTIC * ops.matmul(gram, gram), x))
    return x.astype(jnp.float32)
