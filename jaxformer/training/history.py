"""A run's state besides its arrays. The field names are part of the run format."""

import math

from pydantic import BaseModel


class ValidationResult(BaseModel):
    step: int
    loss: float | None
    """None if no validation pair fits `block_size`."""
    bleu: float
    scheduled: bool
    """False if the validation ran only because the run ended at `step`."""
    decode_settings: str = ""
    """The `decode` settings behind `bleu`, as JSON; empty if they were not recorded."""

    def get_sort_key(self) -> tuple[float, float]:
        """The loss breaks ties in BLEU, as in the first epochs, when BLEU is still 0."""
        return self.bleu, -(self.loss or 0)


class LogWindow(BaseModel):
    """Sums since the last line of metrics."""

    loss: float = 0
    tokens: int = 0
    seconds: float = 0


class TrainingHistory(BaseModel):
    step: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    window: LogWindow = LogWindow()
    validations: list[ValidationResult] = []
    decode_settings: str = ""
    """Only the validations with these settings compete, since others' BLEU is not comparable."""

    @property
    def best(self) -> ValidationResult | None:
        return self._find_best(self.validations)

    @property
    def best_step(self) -> int | None:
        return self.best.step if self.best else None

    @property
    def is_step_validated(self) -> bool:
        return any(result.step == self.step for result in self.validations)

    def should_stop_early(self, patience: int | None, pending_count: int = 0) -> bool:
        """Assumes that `pending_count` further validations bring no improvement."""
        # A run that was extended must stop where it would have if it had never ended.
        scheduled = [result for result in self.validations if result.scheduled]
        best = self._find_best(scheduled)
        # Skipped updates are a fault to report, and not convergence.
        if patience is None or best is None or self.skipped_in_a_row:
            return False
        return sum(result.step > best.step for result in scheduled) + pending_count >= patience

    def record_step(self, loss: float, token_count: int, grad_norm: float, seconds: float) -> None:
        self.step += 1
        if math.isfinite(grad_norm):
            self.skipped_in_a_row = 0
            self.window.loss += loss * token_count
            self.window.tokens += token_count
            self.window.seconds += seconds
        else:
            self.skipped += 1
            self.skipped_in_a_row += 1

    def record_validation(
        self, loss: float | None, bleu: float, is_scheduled: bool
    ) -> ValidationResult:
        result = ValidationResult(
            step=self.step,
            loss=loss,
            bleu=bleu,
            scheduled=is_scheduled,
            decode_settings=self.decode_settings,
        )
        self.validations.append(result)
        return result

    def _find_best(self, results: list[ValidationResult]) -> ValidationResult | None:
        results = [result for result in results if result.decode_settings == self.decode_settings]
        return max(results, key=ValidationResult.get_sort_key, default=None)
