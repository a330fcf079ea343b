"""Document formats: each extracts the text that a reader sees, and writes translations back."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxformer.documents.base import Document
from jaxformer.errors import UserError
from jaxformer.files import report_write_errors, resolve_path, write_file_atomically
from jaxformer.languages import LanguagePair

if TYPE_CHECKING:
    from jaxformer.translation.translator import Translator

__all__ = [
    "FORMATS",
    "Document",
    "detect_format",
    "parse_document",
    "read_document",
    "translate_document",
]

FORMATS = {
    "html": (".html", ".htm", ".xhtml"),
    "markdown": (".md", ".markdown"),
    "srt": (".srt",),
    "vtt": (".vtt",),
    "po": (".po", ".pot"),
    "xliff": (".xliff", ".xlf"),
    "docx": (".docx",),
}
MAX_TEXT_BYTES = 20_000_000
MAX_DOCX_BYTES = 200_000_000

_CLASSES = {
    "html": ("html", "HtmlDocument"),
    "markdown": ("markdown", "MarkdownDocument"),
    "srt": ("subtitles", "SrtDocument"),
    "vtt": ("subtitles", "VttDocument"),
    "po": ("po", "PoDocument"),
    "xliff": ("xliff", "XliffDocument"),
    "docx": ("docx", "DocxDocument"),
}
_EXTRA_MODULES = ("lxml", "markdown_it", "mdit_py_plugins")


def detect_format(path: str | Path) -> str | None:
    """Returns the key of `FORMATS` that has the extension of `path`, or None."""
    extension = Path(path).suffix.lower()
    return next((name for name, extensions in FORMATS.items() if extension in extensions), None)


def parse_document(
    data: bytes, format: str, name: str = "the document", encoding: str | None = None
) -> Document:
    """Parses `data`, or raises `UserError` if it is malformed or too large.

    Args:
        data: The content of a file, or an HTML fragment.
        format: A key of `FORMATS`.
        name: What error messages call the document.
        encoding: Overrides the encoding that the document declares, or else UTF-8. XLIFF and DOCX
            ignore it.
    """
    if format not in FORMATS:
        raise UserError(f"Unknown document format {format!r}. Use one of {', '.join(FORMATS)}.")
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise UserError(
            f"Translating {name} needs the documents extra: pip install 'jaxformer[documents]'"
        )
    if len(data) > (limit := get_size_limit(format)):
        raise UserError(f"{name} exceeds the limit of {limit // 10**6} MB for {format}. Split it.")
    module, class_name = _CLASSES[format]
    try:
        return getattr(import_module(f"{__name__}.{module}"), class_name)(data, name, encoding)
    except RecursionError:
        raise UserError(f"{name} is nested too deeply to parse as {format}.") from None


def read_document(
    path: str | Path, format: str | None = None, encoding: str | None = None
) -> Document:
    """Parses the file at `path`, by default in the format of its extension."""
    if (format := format or detect_format(path)) is None:
        raise UserError(
            f"The extension of {path} is not that of a document format. "
            f"Set input_format to one of {', '.join(FORMATS)}."
        )
    try:
        with Path(path).open("rb") as file:
            data = file.read(get_size_limit(format) + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return parse_document(data, format, str(path), encoding)


def translate_document(
    translator: "Translator",
    input_path: str | Path,
    output_path: str | Path,
    input_format: str | None = None,
    *,
    encoding: str | None = None,
    **options: Any,
) -> None:
    """Translates a file into one of the same format. After an error, `output_path` is unchanged.

    Args:
        translator: Translates the text, and gives the languages.
        input_path: The document.
        output_path: The file to write; not `input_path`.
        input_format: A key of `FORMATS`; by default that of the extension of `input_path`.
        encoding: See `parse_document`.
        options: Passed to `Translator.translate_segments`, such as `beam=5`.
    """
    document, output_path = read_document(input_path, input_format, encoding), Path(output_path)
    if output_path.exists() and output_path.samefile(input_path):
        raise UserError(f"{output_path} is the input file. Choose another output_path.")
    languages = LanguagePair(translator.model.source, translator.model.target)
    document.check_languages(languages)
    # The temporary file is created first, so that an unwritable path fails before translation.
    with report_write_errors(output_path), write_file_atomically(resolve_path(output_path)) as path:
        translations = translator.translate_segments(document.segments, **options)
        path.write_bytes(document.render(translations, languages))


def get_size_limit(format: str) -> int:
    return MAX_DOCX_BYTES if format == "docx" else MAX_TEXT_BYTES
