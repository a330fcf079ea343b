"""The training step, as a pure function. The same function runs on one device and on many."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxformer.batch import Batch
from jaxformer.config import TrainConfig
from jaxformer.model.transformer import Params, Transformer
from jaxformer.training.lora import add_frozen_params
from jaxformer.training.loss import compute_loss, count_tokens


class TrainState(NamedTuple):
    """The field names are part of the run format."""

    step: Any
    params: Params
    """What trains: in a LoRA run, the adapters."""
    optimizer: optax.OptState
    average: Params | None

    @property
    def eval_params(self) -> Params:
        """The parameters to validate and to save as the model."""
        return self.params if self.average is None else self.average


class StepMetrics(NamedTuple):
    loss: Any
    """The mean over the non-padding target tokens of all devices."""
    token_count: Any
    grad_norm: Any
    """If it is not finite, the update was skipped."""
    should_stop: Any
    """Whether any host has received a stop signal."""


def all_reduce_sum(value: Any, axis_name: str | None) -> Any:
    return value if axis_name is None else jax.lax.psum(value, axis_name)


@dataclass(frozen=True)
class Trainer:
    model: Transformer
    optimizer: optax.GradientTransformation
    config: TrainConfig

    def init_state(self, params: Params) -> TrainState:
        average = jax.tree.map(jnp.copy, params) if self.config.average_decay else None
        return TrainState(jnp.int32(0), params, self.optimizer.init(params), average)

    def train_step(
        self,
        state: TrainState,
        batch: Batch,
        stop_flag: Array,
        frozen: Params | None = None,
        axis_name: str | None = None,
    ) -> tuple[TrainState, StepMetrics]:
        """`batch` is this device's shard, `frozen` is for LoRA, and `axis_name` is `pmap`'s."""
        token_count = all_reduce_sum(count_tokens(batch), axis_name)
        key = jax.random.fold_in(jax.random.key(self.config.seed), state.step)
        if axis_name is not None:
            key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
        outputs = self.compute_gradients(state.params, batch, 1 / token_count, key, frozen)
        (loss, grads), stop_flag = all_reduce_sum((outputs, stop_flag), axis_name)
        state, grad_norm = self.apply_gradients(state, grads)
        return state, StepMetrics(loss, token_count, grad_norm, stop_flag > 0)

    def compute_gradients(
        self,
        params: Params,
        batch: Batch,
        token_weight: Array,
        key: Array,
        frozen: Params | None = None,
    ) -> tuple[Array, Params]:
        """Returns one shard's part of the loss and of the gradients. `key` seeds dropout."""
        config = self.config

        def loss(params: Params, *inputs: Any) -> Array:
            inputs += config.label_smoothing, config.consistency
            return compute_loss(add_frozen_params(params, frozen), *inputs)

        differentiate = partial(jax.value_and_grad(loss), params, self.model)
        if config.accumulation == 1:
            return differentiate(batch, token_weight, key)

        def add_microbatch(totals: Any, inputs: tuple[Batch, Array]) -> tuple[Any, None]:
            return optax.tree.add(totals, differentiate(inputs[0], token_weight, inputs[1])), None

        microbatches = jax.tree.map(
            lambda x: x.reshape(config.accumulation, -1, x.shape[-1]), batch
        )
        inputs = microbatches, jax.random.split(key, config.accumulation)
        return jax.lax.scan(add_microbatch, optax.tree.zeros_like((token_weight, params)), inputs)[
            0
        ]

    def apply_gradients(self, state: TrainState, grads: Params) -> tuple[TrainState, Array]:
        """Applies `grads` unless they are not finite. Also returns their norm."""
        updates, optimizer = self.optimizer.update(grads, state.optimizer, state.params)
        grad_norm = optax.tree.norm(grads)
        params, optimizer = optax.tree.where(
            jnp.isfinite(grad_norm),
            (optax.apply_updates(state.params, updates), optimizer),
            (state.params, state.optimizer),
        )
        average = state.average
        if average is not None:  # A low decay at first discards the initial weights quickly.
            decay = jnp.minimum(self.config.average_decay, (1 + state.step) / (10 + state.step))
            average = optax.incremental_update(params, average, 1 - decay)
        return TrainState(state.step + 1, params, optimizer, average), grad_norm
