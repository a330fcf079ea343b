"""The interface of a parsed document, and the decoding and language codes that formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

from jaxformer.errors import UserError
from jaxformer.languages import UNDETERMINED_LANGUAGE, LanguagePair, normalize_language
from jaxformer.translation.markup import Segment

BOM = "\ufeff"


class Document(ABC):
    """A parsed file. `segments` holds its translatable text."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.segments: list[Segment] = []
        self.existing_languages: set[str] = set()
        """The declared languages of the translations that a bilingual file already contains."""

    def check_languages(self, languages: LanguagePair) -> None:
        """Raises `UserError` if translating would mix two target languages in one file."""
        target = normalize_language(languages.target)
        for language in sorted(self.existing_languages):
            if target not in (UNDETERMINED_LANGUAGE, normalize_language(language)):
                raise UserError(
                    f"{self.name} has translations into {language}, but the model translates into "
                    f"{languages.target}. Use a model for {language}, or a file without them."
                )

    def render(self, translations: list[Segment], languages: LanguagePair) -> bytes:
        """Returns the file with `translations`, one per segment, in place of `segments`."""
        if len(translations) != len(self.segments):
            raise ValueError(f"Expected {len(self.segments)} translations: {len(translations)}.")
        self.check_languages(languages)
        return self._render(RenderContext(translations, *map(_format_language, languages)))

    @abstractmethod
    def _render(self, context: "RenderContext") -> bytes: ...


class RenderContext(NamedTuple):
    translations: list[Segment]
    source_language: str
    target_language: str
    """A BCP 47 tag such as `pt-BR`, or empty if the model declares no language."""


Part = str | Callable[[RenderContext], str]
"""A piece of an output file: a constant, or a function of the translations."""


def join_parts(parts: Iterable[Part], context: RenderContext) -> str:
    return "".join(part if isinstance(part, str) else part(context) for part in parts)


def splice_parts(text: str, replacements: Iterable[tuple[int, int, Part]]) -> list[Part]:
    """Returns `text` with each `(start, end, part)` in place of `text[start:end]`."""
    parts: list[Part] = []
    offset = 0
    for start, end, part in sorted(replacements, key=lambda replacement: replacement[:2]):
        parts += [text[offset:start], part]
        offset = end
    return [*parts, text[offset:]]


def decode_text(data: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """Returns the byte order mark of `data`, if any, and the text after it."""
    encoding = encoding or "utf-8"
    hint = "Set its encoding, such as cp1252 or utf-16, with --encoding."
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UserError(f"{name}: unknown text encoding {encoding!r}. {hint}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line:,}: not valid {encoding}. {hint}") from error
    if "\0" in text:
        raise UserError(f"{name}: NUL bytes are not text. {hint}")
    return BOM * text.startswith(BOM), text.lstrip(BOM)


class Lines:
    """The lines of a text without their terminators, and the offset of each."""

    def __init__(self, text: str) -> None:
        terminators = list(re.finditer(r"\r\n?|\n", text))
        self.newline = terminators[0][0] if terminators else "\n"
        self.starts = [0, *(match.end() for match in terminators)]
        self.ends = [*(match.start() for match in terminators), len(text)]
        self.texts = [text[start:end] for start, end in zip(self.starts, self.ends, strict=True)]


def choose_language(declared: str | None, target: str) -> str:
    """Returns `target`, unless it is empty or `declared` is a regional variant of it."""
    if declared and (not target or normalize_language(declared) == target):
        return declared
    return target


def make_language_part(source: str, declared: str, quote: Callable[[str], str]) -> Part:
    """Returns a part that writes the target language in place of `source`, a quoted `declared`."""

    def render(context: RenderContext) -> str:
        language = choose_language(declared, context.target_language)
        return source if language == declared else quote(language)

    return render


def _format_language(code: str) -> str:
    language, *subtags = re.findall("[a-z0-9]+", normalize_language(code, keep_variant=True))
    if language == UNDETERMINED_LANGUAGE:
        return ""
    return "-".join([language, *(s.title() if len(s) == 4 else s.upper() for s in subtags)])
