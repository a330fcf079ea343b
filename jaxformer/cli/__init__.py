"""The `jaxformer` command. Its modules import JAX and other heavy libraries only when they run."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from jaxformer.cli.command import CheckedCommand
from jaxformer.cli.console import log_to_stderr
from jaxformer.cli.escaping import escape_control_characters, escape_stdout
from jaxformer.errors import UserError

COMMANDS = (
    "train",
    "translate",
    "evaluate",
    "score",
    "attention",
    "inspect",
    "export",
    "serve",
    "average",
)


def main(args: Sequence[str] | None = None, command: str | None = None) -> None:
    """Parses `args` (by default `sys.argv`), runs the command, and exits.

    With `command`, `args` holds only that command's arguments, without its name.
    """
    app = typer.Typer(
        help="Train Transformer translation models, and translate with them.",
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in [command] if command else COMMANDS:
        app.command(cls=CheckedCommand)(getattr(import_module(f"{__name__}.{name}"), name))
    _replace_closed_streams()
    # Output is UTF-8 with LF line endings, regardless of the locale and the platform.
    sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="\n")  # type: ignore[union-attr]
    try:
        with log_to_stderr(), escape_stdout():
            app(args)
    except UserError as error:
        print(escape_control_characters(f"Error: {error}"), file=sys.stderr)
        sys.exit(1)


def _replace_closed_streams() -> None:
    """Python sets a closed stream to None, and the next file would get its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
