"""Reads a checkpoint of a run, `RUN/checkpoints/STEP`, as a model."""

from pathlib import Path
from typing import Any

from jaxformer.config_loader import load_config
from jaxformer.errors import UserError
from jaxformer.files import read_json
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.adapters import FROZEN_WEIGHTS_FILE, merge_adapters
from jaxformer.saved_model.weights import compute_crc32, load_params
from jaxformer.tokenizer import TOKENIZER_CLASSES

RUN_FORMAT_VERSION = 1
_STATE_FIELDS = "step", "params", "optimizer", "average"
"""The fields of `TrainState`, in the order in which the checksum covers them."""


def list_checkpoint_steps(directory: Path) -> list[int]:
    """Returns the steps of the complete checkpoints in `directory`, in ascending order."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def is_checkpoint_path(path: Path) -> bool:
    """Returns whether `path` names a step of a run, whether or not that checkpoint exists."""
    is_step = path.name.isdecimal() and path.parent.name == "checkpoints"
    return is_step and path.parent.with_name("run.json").is_file()


def load_checkpoint_model(directory: Path) -> SavedModel:
    """Returns the weights that were validated at this step, with any LoRA adapters merged.

    Raises:
        UserError: If the checkpoint is missing or damaged, or its run format is newer.
    """
    run = directory.parents[1]
    if not directory.is_dir():
        steps = ", ".join(map(str, list_checkpoint_steps(directory.parent))) or "none"
        raise UserError(f"{run} has no checkpoint of step {directory.name}. Its steps: {steps}.")
    manifest = read_json(run / "run.json", dict[str, Any])
    tokenizer_class = TOKENIZER_CLASSES.get(str(manifest.get("tokenizer")))
    if manifest.get("format_version") != RUN_FORMAT_VERSION or tokenizer_class is None:
        raise UserError(f"{run / 'run.json'} is damaged, or needs a newer jaxformer.")
    config, params = load_config(run / "config.yaml"), _read_params(directory)
    if config.train.lora_rank:
        params = merge_adapters(load_params(run / FROZEN_WEIGHTS_FILE, config.model), params)
    tokenizer = tokenizer_class.load(run / "tokenizer")
    return SavedModel.from_run(config, params, tokenizer)


def _read_params(directory: Path) -> dict[str, Any]:
    import jax
    import orbax.checkpoint as ocp

    host = jax.process_index()  # Without these options, Orbax would wait for the other hosts.
    options = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    message = f"The checkpoint {directory} is damaged. Choose another step."
    try:
        with ocp.Checkpointer(handler, multiprocessing_options=options) as checkpointer:
            state = checkpointer.restore(directory / "state")
        checksum = compute_crc32(jax.tree.leaves([state[name] for name in _STATE_FIELDS]))
    except MemoryError:
        raise
    except Exception as error:  # Damage raises almost any exception type.
        raise UserError(message) from error
    if checksum != read_json(directory / "notes" / "metadata", dict[str, Any]).get("checksum"):
        raise UserError(message)
    return state["average"] or state["params"]
