"""The training loop: update, log, validate, save, and decide when to stop."""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from threading import Event
from typing import Literal

import jax
import optax

from jaxformer.errors import UserError
from jaxformer.model.transformer import Params
from jaxformer.runtime.allocator import release_freed_memory
from jaxformer.runtime.devices import is_cpu
from jaxformer.runtime.distributed import is_primary_host, run_on_all_hosts, run_on_primary_host
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.adapters import merge_adapters
from jaxformer.training.checkpoints import Checkpoint
from jaxformer.training.history import LogWindow, ValidationResult
from jaxformer.training.lora import add_frozen_params, cast_frozen_kernels
from jaxformer.training.metrics import MetricsLine
from jaxformer.training.optimizer import count_total_steps, log_schedule, make_schedule
from jaxformer.training.parallel import DataParallel
from jaxformer.training.progress import Progress
from jaxformer.training.run_directory import RunDirectory
from jaxformer.training.run_writer import RunWriter
from jaxformer.training.setup import RunSetup
from jaxformer.training.step_runner import StepRunner
from jaxformer.training.validation import Validator

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPPED_STEPS = 10
ACCELERATOR_SAVE_INTERVAL_SECONDS = 30.0

StopReason = Literal["finished", "patience", "interrupted"]


class TrainingLoop:
    """Every host runs the same code; only the primary host has a `writer`."""

    def __init__(
        self, directory: RunDirectory, setup: RunSetup, start: Checkpoint, parallel: DataParallel
    ) -> None:
        self.directory, self.config, self.history = directory, setup.config.train, start.history
        self.steps_per_epoch = setup.data.loader.steps_per_epoch
        self.total_steps = count_total_steps(self.config, self.steps_per_epoch)
        self.schedule = jax.jit(make_schedule(self.config, self.steps_per_epoch))
        self._setup, self._frozen, ops = setup, None, setup.trainer.model.ops
        weights = f"{optax.tree.size(start.state.params):,} weights"
        if setup.frozen is not None:
            self._frozen = parallel.replicate(cast_frozen_kernels(setup.frozen, ops))
            weights += f" to train and {optax.tree.size(setup.frozen):,} frozen"
        logger.info(
            f"{weights}, {ops.precision} "
            f"on {parallel.device_count} × {parallel.devices[0].device_kind}, "
            f"{self.total_steps:,} updates ({self.steps_per_epoch:,} an epoch)."
        )
        log_schedule(self.config, self.steps_per_epoch)
        loader = setup.data.loader
        self.runner = StepRunner(setup.trainer, start.state, loader, parallel, self._frozen)
        self.validator = Validator(setup, parallel)
        # An accelerator keeps training while the host scores and saves; a CPU has no idle cores.
        self._overlap = not is_cpu()
        keep_count = self.config.keep_checkpoints  # Checkpoints kept for averaging are all saved.
        interval = ACCELERATOR_SAVE_INTERVAL_SECONDS if self._overlap and keep_count == 2 else 0
        arguments = directory, self.history, self._make_saved_model, interval, keep_count
        self.writer = run_on_all_hosts(lambda: RunWriter(*arguments) if is_primary_host() else None)
        self._pending_checkpoint: Future[dict | None] | None = None

    def run(self, stop_event: Event, report_progress: Callable[[Progress], None]) -> StopReason:
        history, is_interrupted = self.history, False
        with closing(self):
            self._resume_run()
            report_progress(Progress(history.step, self.total_steps, self._get_epoch()))
            while not (self._get_stop_reason() or is_interrupted):
                periods = self.steps_per_epoch, self.config.checkpoint_every
                scheduled_step = min((history.step // period + 1) * period for period in periods)
                end = min(scheduled_step, self.total_steps)
                is_interrupted = self._train_until(end, stop_event, report_progress)
                self._wait_for_checkpoint()
                self._start_checkpoint(history.step == end, is_scheduled=end == scheduled_step)
                # The result is needed now only if it could stop the run.
                if not self._overlap or history.should_stop_early(self.config.patience, 1):
                    self._wait_for_checkpoint()
            self._wait_for_checkpoint()
            run_on_primary_host(lambda: self.writer.flush() if self.writer else None)
        return self._get_stop_reason() or "interrupted"

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _merge_params(self, params: Params) -> Params:
        """Returns the whole model's parameters, given the trainable ones."""
        frozen = self._setup.frozen
        return params if frozen is None else merge_adapters(frozen, jax.device_get(params))

    def _make_saved_model(self, params: Params) -> SavedModel:
        return self._setup.make_saved_model(self._merge_params(params))

    def _get_epoch(self) -> float:
        return self.history.step / self.steps_per_epoch

    def _get_stop_reason(self) -> StopReason | None:
        if self.history.step >= self.total_steps:
            return "finished"
        return "patience" if self.history.should_stop_early(self.config.patience) else None

    def _resume_run(self) -> None:
        history = self.history
        if history.step:
            logger.info(f"Resuming after update {history.step:,}.")
        if history.step >= self.total_steps and not history.is_step_validated:
            raise UserError(
                f"This run stopped after update {history.step:,}, and these settings end it at "
                f"{self.total_steps:,}. To finish it now, set train.max_steps={history.step + 1}."
            )
        # A crash may have come between the checkpoint and the model.
        checkpoint, writer = Checkpoint(self.runner.state, history), self.writer
        run_on_primary_host(lambda: writer.save_best_model(checkpoint) if writer else None)
        if self._get_stop_reason():
            return
        run_on_all_hosts(self.runner.compile)
        release_freed_memory()
        self._rescore_best_model()
        if self.config.init_from and not (history.step or history.validations):
            self._start_checkpoint(validate=True, is_scheduled=True)
            self._wait_for_checkpoint()

    def _rescore_best_model(self) -> None:
        """Makes the best BLEU comparable with later ones, if the `decode` settings have changed."""
        best, validator, path = self.history.best, self.validator, self.directory.model_path
        self.history.decode_settings = validator.decode_settings
        if not best or best.decode_settings == validator.decode_settings:
            return

        def compute_bleu() -> float | None:
            if not path.exists():
                return None
            return validator.compute_bleu(validator.translate(SavedModel.load(path).params))

        if (bleu := run_on_primary_host(compute_bleu)) is not None:
            best.bleu, best.decode_settings = bleu, validator.decode_settings
            logger.info(f"With these decode settings, update {best.step:,} has BLEU {bleu:.1f}.")

    def _train_until(
        self, end: int, stop_event: Event, report_progress: Callable[[Progress], None]
    ) -> bool:
        """Returns whether any host received a stop signal."""
        history, is_interrupted = self.history, False
        for metrics, seconds in self.runner.run(history.step, end, stop_event):
            loss, token_count = float(metrics.loss), int(metrics.token_count)
            history.record_step(loss, token_count, float(metrics.grad_norm), seconds)
            if (count := history.skipped_in_a_row) >= MAX_CONSECUTIVE_SKIPPED_STEPS:
                raise self._make_divergence_error(f"The gradient of {count} updates in a row")
            if history.skipped_in_a_row:
                logger.warning(f"Skipped update {history.step:,}: its gradient was not finite.")
            position = history.step, self.total_steps, self._get_epoch()
            report_progress(Progress(*position, loss, token_count / seconds))
            if history.step % self.config.log_every == 0 and history.step != end:
                line = self._make_metrics_line()
                if self.writer:
                    self.writer.executor.submit(self.writer.add_metrics, line)
            is_interrupted |= bool(metrics.should_stop)
        release_freed_memory()
        return is_interrupted

    def _make_divergence_error(self, quantity: str) -> UserError:
        self._wait_for_checkpoint()
        advice = f"Train again with a train.lr below {self.config.lr:g} or more train.warmup_steps"
        if self.history.best_step:
            advice += f" in a new --out; train.init_from={self.directory.path} has the best weights"
        return UserError(
            f"{quantity} was not finite at update {self.history.step:,}. Any earlier checkpoints "
            f"are kept.\n{advice}."
        )

    def _make_metrics_line(self) -> MetricsLine:
        """Also resets the logging window."""
        history, window = self.history, self.history.window
        line = {"step": history.step, "epoch": round(self._get_epoch(), 4)}
        if window.tokens:
            line["loss"] = window.loss / window.tokens
            line["tokens_per_second"] = round(window.tokens / window.seconds, 1)
        history.window = LogWindow()
        learning_rate = float(self.schedule(history.step - history.skipped - 1))
        return {**line, "lr": learning_rate, "skipped": history.skipped}

    def _start_checkpoint(self, validate: bool, is_scheduled: bool) -> None:
        """Does the device's part of a validation, and queues scoring and saving for the writer.

        Device work stays on this thread: XLA aborts if one thread synchronizes a GPU stream while
        another captures a CUDA graph on it.
        """
        state, writer = self.runner.state, self.writer
        if validate:
            params = state.eval_params
            loss, losses = self.validator.compute_loss(add_frozen_params(params, self._frozen))
            if loss is not None and not math.isfinite(loss):
                raise self._make_divergence_error("The validation loss")
            translations = run_on_all_hosts(
                lambda: self.validator.translate(self._merge_params(params)) if writer else []
            )
            line = self._make_metrics_line()
            release_freed_memory()
        history = self.history.model_copy(deep=True)

        def score_and_save(writer: RunWriter, checkpoint: Checkpoint) -> dict | None:
            if validate:
                bleu, scores = self.validator.score_translations(translations)
                result = history.record_validation(loss, bleu, is_scheduled)
                writer.add_validation(
                    line | losses | scores, result, is_best=history.best is result
                )
            writer.add_checkpoint(checkpoint)
            return result.model_dump() if validate else None

        host_state = run_on_all_hosts(lambda: jax.device_get(state) if writer else state)
        if writer:
            checkpoint = Checkpoint(host_state, history)
            self._pending_checkpoint = writer.executor.submit(score_and_save, writer, checkpoint)

    def _wait_for_checkpoint(self) -> None:
        """Gives every host the pending validation result, or the error that saving raised."""
        pending, self._pending_checkpoint = self._pending_checkpoint, None
        if result := run_on_primary_host(lambda: pending and pending.result()):
            self.history.validations.append(ValidationResult(**result))
        release_freed_memory()
