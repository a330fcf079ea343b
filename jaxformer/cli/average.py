"""`jaxformer average`"""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxformer.cli import options
from jaxformer.errors import UserError
from jaxformer.files import is_empty_directory
from jaxformer.runtime import process

logger = logging.getLogger(__name__)

_MODELS_HELP = "One run, for its checkpoints; or several of anything that --model takes."


def average(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=_MODELS_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="The model directory to create.")],
    last: Annotated[
        int | None, Option(min=2, metavar="N", help="Use only the run's last N checkpoints.")
    ] = None,
    source_language: options.From = None,
    target_language: options.To = None,
) -> None:
    """Average the weights of a run's checkpoints, or of models with one origin."""
    out = out.expanduser()
    if out.exists() and not is_empty_directory(out):
        raise UserError(f"{out} already exists. Choose a new --out.")
    if last and len(models) > 1:
        raise UserError(f"--last {last} takes one run, not {len(models)} models.")
    process.tune_process()
    from jaxformer.interop import load_model
    from jaxformer.saved_model.averaging import average_models

    names = models if len(models) > 1 else _list_checkpoints(Path(models[0]).expanduser(), last)
    logger.info(f"Averaging {', '.join(names)}.")
    average_models(load_model(name, source_language, target_language) for name in names).save(out)
    print(out)


def _list_checkpoints(run: Path, last: int | None) -> list[str]:
    from jaxformer.saved_model.checkpoint import list_checkpoint_steps

    directory = run / "checkpoints"
    steps = [step for step in list_checkpoint_steps(directory) if step]  # Step 0 is untrained.
    if len(steps) < (last or 2):
        raise UserError(
            f"Averaging needs {last or 2} checkpoints, and {directory} has {len(steps)}. Name "
            "several models, or train with a higher train.keep_checkpoints."
        )
    return [str(directory / str(step)) for step in steps[-(last or len(steps)) :]]
