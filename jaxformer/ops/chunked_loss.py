"""`Ops.cross_entropy` for the tuned backends: a chunk of tokens at a time, with its gradients.

The logits are the largest array of training. Each chunk's are used for the loss and for all three
gradients at once, so none is kept for the backward pass.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxformer.ops.arrays import add_to_last_columns, resize_axis
from jaxformer.ops.reference import LossConfig

_PROBABILITY_ERROR = 1e-3
"""An upper bound on the rounding error of a float32 probability."""

Backward = Callable[[Array, Array], tuple[Array, Array, Array]]
"""Maps the logits' gradient and a bound on each of its rows to the input, kernel and bias grads."""
Projection = Callable[[Array], tuple[Array, Backward]]
"""Maps a chunk of hidden states to its logits."""


class LossKernels(NamedTuple):
    """The parts that differ between backends."""

    chunk_size: int
    make_projection: Callable[[Float[Array, "vocab d_model"]], Projection]
    logsumexp: Callable[[Array], Array]
    exp: Callable[[Array], Array]
    reduce_max: Callable[[Array], Array]
    sum_rows: Callable[[Array], Array]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def compute_chunked_loss(kernels: LossKernels, config: LossConfig, *arrays: Array | None) -> Array:
    """Takes the arrays of `Ops.cross_entropy`."""
    return _compute_loss_and_grads(kernels, config, *arrays)[0]  # type: ignore[arg-type]


def _compute_token_losses(
    kernels: LossKernels,
    config: LossConfig,
    logits: Float[Array, "passes tokens vocab"],
    label_logits: Float[Array, "passes tokens"],
    labels: Array,
) -> tuple[Float[Array, " tokens"], Float[Array, "passes tokens vocab"], Array]:
    """Returns the losses without the mean-logit term, their gradient, and its bound per row."""
    pass_count, _, vocab_size = logits.shape
    smoothing = config.label_smoothing
    log_normalizer = kernels.logsumexp(logits)
    probabilities = kernels.exp(logits - log_normalizer[..., None])
    losses = log_normalizer - (1 - smoothing) * label_logits
    bound = jnp.maximum(1 - jnp.exp(label_logits - log_normalizer), smoothing) + _PROBABILITY_ERROR
    is_label = jnp.arange(vocab_size) == labels[:, None]
    logits_grad = probabilities - jnp.where(is_label, 1 - smoothing, 0) - smoothing / vocab_size
    if pass_count == 2:
        # KL(p, q) + KL(q, p) = Σ (p - q)(a - b), for the logits a of p and b of q.
        difference = logits - logits[::-1]
        mean_difference = (probabilities * difference).sum(axis=-1, keepdims=True)
        losses += config.consistency / 2 * mean_difference[..., 0]
        divergence_grad = probabilities * (1 + difference - mean_difference) - probabilities[::-1]
        logits_grad += config.consistency / 2 * divergence_grad
        bound = kernels.reduce_max(jnp.abs(logits_grad))
    return losses.mean(axis=0), logits_grad * (1 / pass_count), bound / pass_count


def _compute_loss_and_grads(
    kernels: LossKernels,
    config: LossConfig,
    hidden: Array,
    kernel: Array,
    bias: Array | None,
    labels: Array,
    weights: Array,
    logit_offsets: Array | None = None,
) -> tuple[Array, tuple]:
    (pass_count, token_count, _), vocab_size = hidden.shape, kernel.shape[1]
    chunk_count = -(-pass_count * token_count // kernels.chunk_size)
    chunk_size = -(-token_count // chunk_count)

    def split_chunks(x: Array) -> Array:
        padded = resize_axis(x, chunk_count * chunk_size, axis=0)
        return padded.reshape(chunk_count, chunk_size, *x.shape[1:])

    def split_passes(x: Array) -> Array:
        return jax.vmap(split_chunks, out_axes=1)(x).reshape(chunk_count, -1, x.shape[-1])

    def join_passes(x: Array) -> Array:
        x = x.reshape(chunk_count, pass_count, chunk_size, -1).swapaxes(0, 1)
        return x.reshape(pass_count, -1, x.shape[-1])[:, :token_count]

    table = kernel.T  # The layout of a tied embedding table.
    project = kernels.make_projection(table)

    def add_chunk(totals: tuple, chunk: tuple) -> tuple[tuple, tuple]:
        (x, offsets), labels, weights = chunk
        logits, backward = project(x)
        logits = add_to_last_columns(logits, offsets).reshape(pass_count, chunk_size, vocab_size)
        logits = logits.astype(jnp.float32) if bias is None else logits + bias
        label_logits = jnp.take_along_axis(logits, labels[None, :, None], -1, mode="clip")[..., 0]
        losses, grad, bound = _compute_token_losses(kernels, config, logits, label_logits, labels)
        grad = (grad * weights[:, None]).reshape(-1, vocab_size)
        input_grad, kernel_grad, bias_grad = backward(grad, (bound * weights).reshape(-1, 1))
        terms = (losses * weights).sum(), kernel_grad, None if bias is None else bias_grad
        offsets_grad = None if offsets is None else grad[:, -offsets.shape[-1] :]
        return jax.tree.map(jnp.add, totals, terms), (input_grad, offsets_grad)

    inputs = jax.tree.map(split_passes, (hidden, logit_offsets))
    zeros = jax.tree.map(jnp.zeros_like, (0.0, kernel, bias))
    chunks = inputs, split_chunks(labels), split_chunks(weights)
    (loss, kernel_grad, bias_grad), input_grads = jax.lax.scan(add_chunk, zeros, chunks)
    hidden_grad, offsets_grad = jax.tree.map(join_passes, input_grads)
    # The mean logit is the logit of the mean column, which saves a pass over all logits.
    mean_logits = (hidden * kernels.sum_rows(table)).sum(axis=-1) / vocab_size
    mean_logits += 0 if bias is None else bias.mean()
    mean_logits += 0 if logit_offsets is None else logit_offsets.sum(axis=-1) / vocab_size
    loss -= config.label_smoothing * (mean_logits.mean(axis=0) * weights).sum()
    grads = hidden_grad.astype(hidden.dtype), kernel_grad, bias_grad, None, None
    return loss, grads if logit_offsets is None else (*grads, offsets_grad)


def _scale_grads(_: LossKernels, __: LossConfig, grads: tuple, loss_grad: Array) -> tuple:
    return jax.tree.map(lambda grad: loss_grad * grad, grads)


compute_chunked_loss.defvjp(_compute_loss_and_grads, _scale_grads)
