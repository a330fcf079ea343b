"""The label-smoothed loss over the non-padding tokens of a batch (section 5.4 of the paper)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxformer.batch import Batch
from jaxformer.model.transformer import Params, Transformer
from jaxformer.ops import LossConfig
from jaxformer.training.lora import AdaptedParams, attach_adapters


def count_tokens(batch: Batch) -> Int[Array, ""]:
    return (batch.target.segments > 0).sum()


def compute_loss(
    params: Params | AdaptedParams,
    model: Transformer,
    batch: Batch,
    token_weight: Float[Array, ""] | float = 1.0,
    dropout_key: PRNGKeyArray | None = None,
    label_smoothing: float = 0.0,
    consistency: float = 0.0,
) -> Float[Array, ""]:
    """Returns `token_weight` times the sum of the tokens' losses."""
    if isinstance(params, AdaptedParams):
        model, params = attach_adapters(model, params)
    pass_count = 2 if consistency else 1  # R-Drop repeats the rows with other dropout masks.
    inputs = jax.tree.map(lambda x: jnp.tile(x, (pass_count, 1)), (batch.source, batch.target))
    rngs = None if dropout_key is None else {"dropout": model.ops.convert_dropout_key(dropout_key)}
    outputs: Any = model.apply(
        {"params": params}, *inputs, rngs=rngs, method="compute_hidden_states"
    )
    hidden, (kernel, bias) = outputs
    hidden = hidden.reshape(pass_count, -1, model.config.n_embd)
    weights = jnp.where(batch.target.segments > 0, token_weight, 0.0).ravel()
    config = LossConfig(label_smoothing, consistency)
    return model.ops.cross_entropy(config, hidden, kernel, bias, batch.labels.ravel(), weights)
