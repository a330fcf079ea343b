"""`jaxformer train`"""

import re
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from jaxformer.cli import options
from jaxformer.cli.escaping import escape_control_characters
from jaxformer.errors import UserError
from jaxformer.runtime import process
from jaxformer.runtime.progress import ProgressMeter
from jaxformer.training.progress import show_progress

if TYPE_CHECKING:
    from jaxformer.training.api import Outcome


def train(
    overrides: options.Overrides = None,
    recipe: options.Recipe = None,
    data: options.Data = None,
    encoding: options.CorpusEncoding = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The run directory; by default runs/RECIPE or runs/CORPUS."),
    ] = None,
    devices: options.Devices = None,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="With several hosts: host 0's address.")
    ] = None,
    hosts: Annotated[int | None, Option(min=1, metavar="N", help="The number of hosts.")] = None,
    host_index: Annotated[
        int | None, Option(min=0, metavar="I", help="This host's index, from 0.")
    ] = None,
    detect_cluster: Annotated[
        bool, Option("--detect-cluster", help="Detect the hosts from Slurm or Cloud TPU.")
    ] = False,
) -> None:
    """Train a model, or resume its training.

    With no options, trains a small demo model. With --data alone, trains Transformer-Base.
    """
    from jaxformer.config_loader import DEFAULT_RECIPE, load_config

    config = load_config(recipe, options.add_encoding_override(overrides, encoding), data)
    out = out or Path("runs", _get_run_name(recipe, data, overrides or []) or DEFAULT_RECIPE)
    if (coordinator, hosts, host_index) != (None, None, None):
        if detect_cluster or coordinator is None or hosts is None or host_index is None:
            required = "--coordinator, --hosts and --host-index"
            raise UserError(f"For several hosts, give all of {required}, or only --detect-cluster.")
        if host_index >= hosts:
            raise UserError(f"--host-index {host_index} must be below --hosts {hosts}.")
    process.tune_process(devices, keep_programs=True)
    if hosts or detect_cluster:
        from jaxformer.runtime.distributed import join_hosts

        join_hosts(coordinator, hosts, host_index)
    import jax

    from jaxformer.training import api

    with ProgressMeter("steps", visible=jax.process_index() == 0) as meter:
        outcome = api.train(config, out, devices=devices, progress=partial(show_progress, meter))
    if outcome.is_primary_host:
        _print_outcome(outcome, out)
    if outcome.ended == "interrupted":
        raise Exit(130)


def _get_run_name(recipe: str | None, data: str | None, overrides: list[str]) -> str | None:
    if recipe:
        return re.sub(r"\.ya?ml$", "", Path(recipe).name, flags=re.IGNORECASE)
    paths = [text.partition("=")[2] for text in overrides if text.startswith("data.path=")]
    if not (corpus := paths[-1] if paths else data):
        return None
    path = Path(corpus).expanduser()
    return (path.name.partition(".")[0] if path.is_file() else path.resolve().name) or "corpus"


def _print_outcome(outcome: "Outcome", out: Path) -> None:
    if outcome.ended == "interrupted":
        print(f"Stopped at step {outcome.step:,}. Run the same command to resume.", file=sys.stderr)
        return
    status = "Stopped early, with no improvement," if outcome.ended == "patience" else "Finished"
    bleu = "" if outcome.best_bleu is None else f" Best validation BLEU: {outcome.best_bleu:.1f}."
    print(f"{status} at step {outcome.step:,}.{bleu}")
    if outcome.best_step == 0:
        print("Training did not improve on the initial model, so its weights are kept as the best.")
    elif outcome.initial_bleu is not None:
        print(f"The initial model had BLEU {outcome.initial_bleu:.1f}.")
    samples = [[escape_control_characters(text) for text in sample] for sample in outcome.samples]
    for source, translation, reference in samples:
        print(f"\n  source     {source}\n  model      {translation}\n  reference  {reference}")
    example = samples[0][0] if samples else "Your sentence."
    command = shlex.join([*_get_translate_command(), "--model", str(out), example])
    print(f"\nThe model is in {outcome.model}. To translate:\n  {command}")


def _get_translate_command() -> list[str]:
    """Returns the translate command with the launcher that started this process."""
    script = Path(sys.argv[0])
    if script.name == "train.py":
        return ["python", str(script.with_name("translate.py"))]
    launcher = ["python", "-m"] if script.name == "__main__.py" else []
    return [*launcher, "jaxformer", "translate"]
