"""`jaxformer translate` for a document."""

import sys
from pathlib import Path
from typing import Literal

from typer import Context

from jaxformer import documents
from jaxformer.cli import options
from jaxformer.cli.console import ProgressMeter
from jaxformer.cli.streams import open_output
from jaxformer.data.lines import COMPRESSIONS
from jaxformer.errors import UserError

InputFormat = Literal["text", "html", "markdown", "srt", "vtt", "po", "xliff", "docx"]


def select_document_format(path: Path | None, input_format: InputFormat | None) -> str | None:
    """Returns a key of `documents.FORMATS`, or None for lines of text."""
    if input_format or path is None:
        return None if input_format == "text" else input_format
    if path.suffix.lower() in COMPRESSIONS and documents.detect_format(path.stem):
        raise UserError(f"{path} is a compressed document. Decompress it first.")
    return documents.detect_format(path)


def translate_document_file(
    context: Context, path: Path | None, format: str, encoding: str | None, output: Path | None
) -> None:
    """Reads stdin if `path` is None or `-`. A malformed document fails before the model loads."""
    if path is None or str(path) == "-":
        if sys.__stdin__ is None:
            raise UserError("stdin is closed. Name the document with --input.")
        data = sys.stdin.buffer.read(documents.get_size_limit(format) + 1)
        document = documents.parse_document(data, format, "stdin", encoding)
    else:
        document = documents.read_document(path, format, encoding)
    inputs = [path, context.params["glossary"], context.params["memory"]]
    with open_output(output, [Path(other) for other in inputs if other]) as file:
        if format == "docx" and file.isatty():
            raise UserError("A DOCX file is binary. Name a file with --output.")
        translator = options.load_translator(context.params["model"], context)
        languages = translator.model.languages
        document.check_languages(languages)
        kwargs = options.load_translation_options(translator, context)
        with ProgressMeter("segments", len(document.segments)) as meter:
            segments = translator.translate_segments(
                document.segments, progress=meter.advance, **kwargs
            )
        data = document.render(segments, languages)
        if file.isatty():
            file.write(data.decode(errors="replace"))
        else:
            file.buffer.write(data)  # type: ignore[attr-defined]
