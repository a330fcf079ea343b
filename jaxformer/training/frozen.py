"""A LoRA run stores its frozen weights once, so that it resumes without the pretrained model."""

import jax
import numpy as np

from jaxformer.files import write_file_atomically
from jaxformer.model.transformer import Params
from jaxformer.runtime.devices import get_host_device
from jaxformer.saved_model.weights import load_params, save_params
from jaxformer.training.resolve import ResolvedRun
from jaxformer.training.run_directory import RunDirectory


def save_frozen_params(run: ResolvedRun, directory: RunDirectory) -> None:
    """Writes the frozen weights of a new run, if it uses LoRA."""
    directory.frozen_path.unlink(missing_ok=True)  # From a start that reached no checkpoint.
    if run.config.train.lora_rank and run.pretrained_params:
        with write_file_atomically(directory.frozen_path) as path:
            save_params(run.pretrained_params, run.config.model, path)


def load_frozen_params(run: ResolvedRun, directory: RunDirectory) -> Params | None:
    """Returns float32 NumPy arrays, or None if the run does not use LoRA."""
    if not run.config.train.lora_rank:
        return None
    params = run.pretrained_params or load_params(directory.frozen_path, run.config.model)
    # A CPU device shares a buffer that it has allocated, so training on it needs no second copy.
    return jax.tree.map(np.asarray, jax.device_put(params, get_host_device()))
