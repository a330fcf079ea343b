"""Orbax checkpoints, one directory per step. A directory gets its name only when it is complete."""

import errno
import glob
import logging
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxformer.errors import UserError
from jaxformer.files import resolve_path
from jaxformer.runtime.distributed import is_primary_host, run_on_all_hosts, run_on_primary_host
from jaxformer.saved_model.checkpoint import list_checkpoint_steps
from jaxformer.saved_model.weights import compute_crc32
from jaxformer.training.history import TrainingHistory
from jaxformer.training.step import TrainState

logger = logging.getLogger(__name__)

TEMPORARY_NAME_PATTERN = re.compile(r"\d+\.(old|orbax-checkpoint)-tmp(-\d+)?")


class Checkpoint(NamedTuple):
    state: TrainState
    """NumPy arrays, so that it does not depend on the devices."""
    history: TrainingHistory


class CheckpointStore:
    def __init__(self, directory: Path) -> None:
        self.directory = resolve_path(directory)

    def list_steps(self) -> list[int]:
        return list_checkpoint_steps(self.directory)

    def save(self, checkpoint: Checkpoint, keep_count: int = 2) -> None:
        """Keeps the best and the latest `keep_count`: the second is the fallback for the newest.

        Every host has the whole state, so only the primary host calls this.
        """
        state, history = checkpoint
        notes = {"record": history.model_dump(), "checksum": compute_crc32(jax.tree.leaves(state))}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state), notes=ocp.args.JsonSave(notes)
        )
        self._delete_temporary_directories()
        try:
            with self._make_checkpointer() as checkpointer:
                checkpointer.save(self.directory / str(history.step), items)
            if not history.skipped_in_a_row:  # Else the parameters may have diverged.
                steps = self.list_steps()
                for step in {*steps[:-keep_count]} - {history.best_step}:
                    if (self.directory / str(step) / "notes" / "metadata").exists():  # It is ours.
                        (self.directory / str(step)).rename(self.directory / f"{step}.old-tmp")
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise UserError(
                f"Cannot save a checkpoint in {self.directory}: {_summarize_error(error)}.\n"
                "Earlier checkpoints are intact. Free disk space, and run the same command again."
            ) from error
        finally:
            self._delete_temporary_directories()

    def restore_latest(self, get_shapes: Callable[[], TrainState]) -> Checkpoint | None:
        """Returns the newest undamaged checkpoint, if there is any. All hosts call it."""
        latest = run_on_all_hosts(
            lambda: self._find_latest(get_shapes) if is_primary_host() else None
        )
        step = run_on_primary_host(lambda: latest.history.step if latest else None)
        if step is None:
            return None
        return run_on_all_hosts(lambda: latest or self._restore(step, get_shapes()))

    def try_restore(self, step: int, shapes: TrainState) -> Checkpoint | None:
        """Logs a warning and returns None if the checkpoint is damaged."""
        try:
            return self._restore(step, shapes)
        except MemoryError:
            raise
        except Exception as error:  # Damage raises almost any exception type.
            logger.warning(f"The checkpoint of step {step} is damaged: {_summarize_error(error)}.")
            return None

    def _find_latest(self, get_shapes: Callable[[], TrainState]) -> Checkpoint | None:
        steps = self.list_steps()
        for step in reversed(steps):
            if checkpoint := self.try_restore(step, get_shapes()):
                for damaged_step in steps[steps.index(step) + 1 :]:
                    damaged_path = self.directory / f"{damaged_step}.damaged"
                    shutil.rmtree(damaged_path, ignore_errors=True)
                    (self.directory / str(damaged_step)).rename(damaged_path)
                return checkpoint
        if steps:
            raise UserError(
                f"Every checkpoint in {self.directory} is damaged. To start from the best weights, "
                f"choose a new --out and add train.init_from={self.directory.parent}."
            )
        return None

    def _restore(self, step: int, shapes: TrainState) -> Checkpoint:
        target = jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), shapes)
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(target), notes=ocp.args.JsonRestore()
        )
        with self._make_checkpointer() as checkpointer:
            restored = checkpointer.restore(self.directory / str(step), items)
        state, history = restored.state, TrainingHistory.model_validate(restored.notes["record"])
        if (
            compute_crc32(jax.tree.leaves(state)) != restored.notes["checksum"]
            or history.step != state.step
        ):
            raise ValueError("its arrays do not match their checksum")
        return Checkpoint(state, history)

    def _delete_temporary_directories(self) -> None:
        for path in self.directory.glob("*"):
            if TEMPORARY_NAME_PATTERN.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True)

    def _make_checkpointer(self) -> ocp.Checkpointer:
        """For this host alone: at Orbax's barriers, other hosts would wait for one that failed."""
        # Orbax globs for the files of its OCDBT format, and misses them under a name like `run[1]`.
        use_ocdbt = glob.escape(str(self.directory)) == str(self.directory)
        host = jax.process_index()
        options = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
        registry = ocp.handlers.create_default_handler_registry(
            state=ocp.StandardCheckpointHandler(
                multiprocessing_options=options, use_ocdbt=use_ocdbt
            ),
            notes=ocp.JsonCheckpointHandler(multiprocessing_options=options),
        )
        handler = ocp.CompositeCheckpointHandler(
            composite_options=ocp.CompositeOptions(options), handler_registry=registry
        )
        return ocp.Checkpointer(handler, multiprocessing_options=options)


def _summarize_error(error: Exception) -> str:
    """TensorStore's messages are several pages long, and contain the operating system's error."""
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES):
        if os.strerror(code) in str(error):
            return os.strerror(code)
    return str(error).partition("\n")[0][:200].rstrip(".")
