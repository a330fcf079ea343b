"""Exports a model for another library to run."""

from pathlib import Path
from typing import Literal

from jaxformer.errors import UserError
from jaxformer.export.ctranslate2 import export_ctranslate2
from jaxformer.export.huggingface import export_huggingface
from jaxformer.files import (
    is_empty_directory,
    report_write_errors,
    resolve_path,
    write_directory_atomically,
)
from jaxformer.saved_model import SavedModel

ExportFormat = Literal["ctranslate2", "huggingface"]


def export(model: SavedModel, format: ExportFormat, out: Path, int8: bool = False) -> None:
    """Writes a model and its tokenizer in another library's format, and verifies the result.

    Args:
        model: The result of `load_model`.
        format: `ctranslate2` or `huggingface`.
        out: A new or empty directory. It receives the files only after they are verified.
        int8: Whether to quantize the weights; for `ctranslate2` only.

    Raises:
        UserError: If the format does not support the model, or verification fails.
    """
    out = resolve_path(out)
    if format not in ("ctranslate2", "huggingface"):
        raise UserError(f"Unknown format={format!r}. Choose ctranslate2 or huggingface.")
    if int8 and format != "ctranslate2":
        raise UserError(f"int8 weights need format='ctranslate2', not {format!r}.")
    if out.exists() and not is_empty_directory(out):
        raise UserError(f"{out} exists and is not an empty directory. Choose another --out.")
    if out == Path.cwd():
        raise UserError(f"An export cannot replace the working directory {out}. Change --out.")
    with report_write_errors(out), write_directory_atomically(out) as staging:
        if format == "ctranslate2":
            export_ctranslate2(model, staging, int8)
        else:
            export_huggingface(model, staging)
