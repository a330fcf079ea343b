"""The learning-rate schedule and the optimizer (section 5.3 of the paper)."""

import logging
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxformer.config import TrainConfig
from jaxformer.model.transformer import Params
from jaxformer.ops import Ops
from jaxformer.training.muon import make_muon

logger = logging.getLogger(__name__)


class ScheduleSteps(NamedTuple):
    """A schedule's lengths, in updates."""

    warmup: int
    decay_period: int
    decay_start: int = 0
    """The update from which the `step` schedule counts `decay_period`."""


def count_total_steps(config: TrainConfig, steps_per_epoch: int) -> int:
    step_count = config.epochs * steps_per_epoch
    return min(step_count, config.max_steps or step_count)


def compute_schedule_steps(config: TrainConfig, steps_per_epoch: int) -> ScheduleSteps:
    """With `fit_schedule`, changes the configured lengths if they keep the rate from its peak."""
    warmup = max(config.warmup_steps, 1)
    period = max(round(config.decay_epochs * steps_per_epoch), 1)
    if not config.fit_schedule:
        return ScheduleSteps(warmup, period)
    # `max_steps` only truncates the other schedules, so that raising it continues a run exactly.
    is_linear = config.schedule == "linear"
    epoch_steps = config.epochs * steps_per_epoch
    step_count = count_total_steps(config, steps_per_epoch) if is_linear else epoch_steps
    if warmup > max(step_count // 2, 1):
        warmup = max(step_count // 5, 1)
        period = min(period, max((step_count - warmup) // 2, 1))
    decay_start = warmup if period < warmup else 0
    return ScheduleSteps(warmup, period, decay_start)


def log_schedule(config: TrainConfig, steps_per_epoch: int) -> None:
    warmup = compute_schedule_steps(config, steps_per_epoch).warmup
    if warmup < config.warmup_steps:
        logger.info(
            f"The run is short, so the warm-up takes {warmup:,} updates and not "
            f"train.warmup_steps={config.warmup_steps}."
        )
    if (step_count := count_total_steps(config, steps_per_epoch)) < warmup:
        logger.warning(
            f"The run ends at update {step_count:,}, inside its warm-up of {warmup:,} updates. "
            "To reach train.lr, lower train.warmup_steps or set train.schedule=linear."
        )


def make_schedule(config: TrainConfig, steps_per_epoch: int) -> optax.Schedule:
    """Returns the learning rate of each update, counted from 0: a linear warm-up times a decay."""
    warmup, period, decay_start = compute_schedule_steps(config, steps_per_epoch)
    decay: optax.Schedule
    if config.schedule == "step":  # PyTorch's StepLR.
        decay = optax.exponential_decay(1.0, period, config.decay_rate, decay_start, staircase=True)
    elif config.schedule == "linear":
        decay_steps = max(count_total_steps(config, steps_per_epoch) - warmup, 1)
        decay = optax.linear_schedule(1.0, 0.0, decay_steps, transition_begin=warmup)
    else:

        def decay(step: Any) -> Any:
            return jnp.sqrt(warmup / jnp.maximum(step + 1, warmup))

    return lambda step: config.lr * jnp.minimum((step + 1) / warmup, 1.0) * decay(step)


def make_optimizer(
    config: TrainConfig, schedule: optax.Schedule, ops: Ops
) -> optax.GradientTransformation:
    """Returns gradient clipping followed by AdamW or Muon. `ops` runs Muon's matrix products."""
    optimizer = optax.adamw(
        schedule, *config.betas, weight_decay=config.weight_decay, mask=_make_weight_decay_mask
    )
    if config.optimizer == "muon":
        muon = make_muon(schedule, config.weight_decay, ops)
        optimizer = optax.partition({"hidden": muon, "other": optimizer}, _label_params)
    return optax.chain(optax.clip_by_global_norm(config.clip_norm), optimizer)


def _make_weight_decay_mask(params: Params) -> Params:
    return jax.tree.map(lambda weight: weight.ndim >= 2, params)  # LoRA stacks its matrices.


def _label_params(params: Params) -> Params:
    def get_label(path: tuple, _: Any) -> str:
        return "hidden" if path[-1].key == "kernel" and path[0].key != "embedding" else "other"

    return jax.tree.map_with_path(get_label, params)
