"""Parses an uploaded file: a document, or plain text with one paragraph per line."""

import re
from pathlib import PureWindowsPath

from jaxformer.documents import FORMATS, Document, detect_format, parse_document
from jaxformer.documents.base import Lines, RenderContext, decode_text, join_parts, splice_parts
from jaxformer.errors import UserError

EXTENSIONS = [".txt", *(extension for extensions in FORMATS.values() for extension in extensions)]
_MAX_STEM_CHARACTERS = 100


class TextDocument(Document):
    """Keeps indentation, blank lines and line endings."""

    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(name)
        self._bom, self._text = decode_text(data, name, None)
        lines = Lines(self._text)
        self._spans: list[tuple[int, int]] = []
        for start, line in zip(lines.starts, lines.texts, strict=True):
            if text := line.strip():
                self.segments.append([text])
                self._spans.append((start + line.index(text), start + len(line.rstrip())))

    def _render(self, context: RenderContext) -> bytes:
        replacements = [
            (start, end, "".join(map(str, segment)))
            for (start, end), segment in zip(self._spans, context.translations, strict=True)
        ]
        return (self._bom + join_parts(splice_parts(self._text, replacements), context)).encode()


def clean_file_name(name: str) -> PureWindowsPath:
    """Drops directories and control characters. This class splits at both kinds of slash."""
    return PureWindowsPath(PureWindowsPath("".join(filter(str.isprintable, name))).name)


def make_output_name(path: PureWindowsPath, target: str) -> str:
    suffix = ".po" if path.suffix.lower() == ".pot" else path.suffix
    return f"{path.stem[:_MAX_STEM_CHARACTERS]}.{target}{suffix}"


def parse_upload(data: bytes, name: str) -> Document:
    try:
        if name.lower().endswith(".txt"):
            return TextDocument(data, name)
        if document_format := detect_format(name):
            return parse_document(data, document_format, name)
    except UserError as error:  # A client has no --encoding option.
        raise UserError(re.sub("Set its encoding.*", "Save it as UTF-8.", str(error))) from None
    raise UserError(f"{name} does not have a supported extension: {', '.join(EXTENSIONS)}.")
