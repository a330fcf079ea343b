"""`jaxformer.train`: sets up a run, runs the training loop, and reports the outcome."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax

from jaxformer.config import Config
from jaxformer.errors import UserError
from jaxformer.runtime.devices import get_local_devices, is_out_of_memory
from jaxformer.runtime.distributed import is_primary_host, run_on_all_hosts, run_on_primary_host
from jaxformer.runtime.progress import ProgressMeter, is_notebook
from jaxformer.runtime.signals import catch_stop_signals
from jaxformer.saved_model import SavedModel
from jaxformer.training.loop import StopReason, TrainingLoop
from jaxformer.training.parallel import DataParallel
from jaxformer.training.progress import Progress, show_progress
from jaxformer.training.run_directory import RunDirectory
from jaxformer.training.setup import set_up_run
from jaxformer.training.step_runner import make_out_of_memory_error

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    model: Path
    step: int
    best_bleu: float | None
    ended: StopReason
    samples: list[tuple[str, str, str]]
    """The source, translation and reference of a few validation pairs."""
    is_primary_host: bool
    best_step: int | None = None
    """The update that gave the best model; 0 if nothing beat the model of `train.init_from`."""
    initial_bleu: float | None = None
    """The validation BLEU of that model, before the first update."""


def train(
    config: Config,
    out: str | Path,
    *,
    devices: int | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Outcome:
    """Trains a model, or resumes from the latest checkpoint. SIGINT and SIGTERM save and return.

    Args:
        config: The settings, as from `load_config`.
        out: The run directory.
        devices: The number of local devices to use; by default all.
        progress: Is called once before the first update, and after each update. By default, a
            Jupyter notebook shows a progress bar.

    Returns:
        The best model's directory and validation BLEU, the last step, and why training ended.
    """
    directory = RunDirectory(Path(out).expanduser())
    parallel = DataParallel(get_local_devices(devices))
    try:
        with ExitStack() as stack:
            run_on_primary_host(lambda: stack.enter_context(directory.acquire_lock()))
            # The other hosts read the settings that the primary host stores.
            run_config = run_on_all_hosts(
                lambda: directory.inherit_schedule(config) if is_primary_host() else config
            )
            loop = TrainingLoop(directory, *set_up_run(run_config, directory), parallel)
            if progress is None:
                meter = ProgressMeter("steps", visible=is_notebook() and is_primary_host())
                progress = partial(show_progress, stack.enter_context(meter))
            ended = loop.run(stack.enter_context(catch_stop_signals()), progress)
            return _make_outcome(loop, ended)
    except OSError as error:
        raise UserError(
            f"Cannot use {error.filename or out}: {error.strerror or error}.\n"
            "Any earlier checkpoints are intact. Fix that, and run the same command again."
        ) from error
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise make_out_of_memory_error(config.train) from error
        raise


def _make_outcome(loop: TrainingLoop, ended: StopReason) -> Outcome:
    model_path, history, samples = loop.directory.model_path, loop.history, []
    best = history.best
    if loop.writer and (saved := loop.writer.model_validation):
        best = saved if not best or saved.step != best.step else best
    if is_primary_host() and ended != "interrupted" and model_path.exists():
        samples = loop.validator.make_samples(SavedModel.load(model_path).params)
        if best and best.step == 0:
            logger.warning(
                f"No update beat the initial model on the validation set, so {model_path} has the "
                "initial weights. Try a lower train.lr, or more data."
            )
    return Outcome(
        model_path,
        history.step,
        best.bleu if best else None,
        ended,
        samples,
        is_primary_host(),
        best_step=best.step if best else None,
        initial_bleu=next((x.bleu for x in history.validations if x.step == 0), None),
    )
