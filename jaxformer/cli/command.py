"""Checks of the options that all commands share."""

from collections import Counter
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperOption

from jaxformer.errors import UserError
from jaxformer.files import resolve_path

_PATH_METAVARS = {"DIR", "FILE", "MODEL", "PATH", "RECIPE"}


class CheckedCommand(TyperCommand):
    """Refuses a symlink loop, and a repeated option, of which Typer would keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if not isinstance(option, TyperOption):
                continue
            is_switch = option.is_flag and not option.secondary_opts
            if count > 1 and not (option.multiple or option.count or is_switch):
                names = "/".join([*option.opts, *option.secondary_opts])
                raise UserError(f"{names} takes one value, but was given {count} times.")
            if option.metavar in _PATH_METAVARS:
                value = values[str(option.name)]
                for name in value if option.multiple else [value]:
                    resolve_path(Path(name))
        return super().parse_args(ctx, args)
