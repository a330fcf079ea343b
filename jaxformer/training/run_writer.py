"""Writes a run's metrics, checkpoints and best model, in order, on one background thread."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from jaxformer.errors import UserError
from jaxformer.model.transformer import Params
from jaxformer.saved_model import SavedModel
from jaxformer.training.checkpoints import Checkpoint
from jaxformer.training.history import TrainingHistory, ValidationResult
from jaxformer.training.metrics import MetricsLine, MetricsWriter, format_direction_scores
from jaxformer.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)


class RunWriter:
    """Exists on the primary host. During training, call its methods only through `executor`."""

    def __init__(
        self,
        directory: RunDirectory,
        history: TrainingHistory,
        make_saved_model: Callable[[Params], SavedModel],
        min_save_interval: float,
        keep_count: int = 2,
    ) -> None:
        is_resuming = history.step or history.validations
        self.metrics = MetricsWriter(directory.path, history.step if is_resuming else -1)
        self.executor = ThreadPoolExecutor(1)
        self._directory, self._make_saved_model = directory, make_saved_model
        self._min_save_interval, self._last_save_time = min_save_interval, -math.inf
        self._keep_count = keep_count
        self._unsaved: list[Checkpoint] = []
        self._is_model_current = False  # A resumed run rewrites model/ with its `decode` settings.
        self.model_validation: ValidationResult | None = None
        """The validation of the weights in model/."""
        if directory.model_path.exists():
            self.model_validation = directory.read_manifest().model_validation

    def add_metrics(self, line: MetricsLine) -> None:
        self.metrics.append(line)
        with suppress(OSError, UserError):  # The next checkpoint tries again, and reports it.
            self._flush_if_due()

    def add_validation(self, line: MetricsLine, result: ValidationResult, is_best: bool) -> None:
        loss_field = {} if result.loss is None else {"val_loss": result.loss}
        self.metrics.append({**line, **loss_field, "val_bleu": result.bleu})
        loss_text = "" if result.loss is None else f"loss {result.loss:.3f}, "
        logger.info(
            f"Epoch {line['epoch']:.3g}, update {result.step:,}: validation {loss_text}"
            f"BLEU {result.bleu:.1f}{' (best)' if is_best else ''}{format_direction_scores(line)}"
        )

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Within `min_save_interval` seconds of the last save, only buffers it in memory."""
        history = checkpoint.history
        if not history.skipped_in_a_row:  # Else the parameters may have diverged.
            self._unsaved = [x for x in self._unsaved if x.history.step == history.best_step]
        self._unsaved.append(checkpoint)
        self._flush_if_due()

    def _flush_if_due(self) -> None:
        if time.monotonic() - self._last_save_time >= self._min_save_interval:
            self.flush()

    def flush(self) -> None:
        """In this order: resuming truncates the metrics to a checkpoint, and rewrites model/."""
        # The checkpoint of update 0 waits for a later one. Alone, it would only prevent a run that
        # failed at its start from being repeated with other settings.
        if not any(checkpoint.history.step for checkpoint in self._unsaved):
            return
        self.metrics.flush()
        while self._unsaved:
            self._directory.checkpoints.save(self._unsaved[0], self._keep_count)
            self.save_best_model(self._unsaved.pop(0))
            self._last_save_time = time.monotonic()

    def save_best_model(self, checkpoint: Checkpoint) -> None:
        state, history = checkpoint
        best = history.best
        if not (best and history.is_step_validated and self._should_replace_model(best)):
            return
        if best.step != history.step:
            if not (earlier := self._directory.checkpoints.try_restore(best.step, state)):
                return
            state = earlier.state
        self._make_saved_model(state.eval_params).save(self._directory.model_path)
        self._directory.write_model_validation(best)
        self.model_validation, self._is_model_current = best.model_copy(), True

    def _should_replace_model(self, best: ValidationResult) -> bool:
        saved = self.model_validation
        if saved == best:
            return not self._is_model_current
        if saved is None or saved.decode_settings != best.decode_settings:
            return True
        # After a fallback from a damaged checkpoint, model/ may be better than any in the history.
        return best.get_sort_key() > saved.get_sort_key()

    def close(self) -> None:
        self.executor.shutdown()
        with suppress(OSError, UserError):  # Checkpoints remain only if another error is raised.
            self.flush()
        self.metrics.close()
