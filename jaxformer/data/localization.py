"""Reads sentence pairs from translation memories and catalogs: TMX, XLIFF and gettext PO."""

import html
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from jaxformer.data.columns import Selection
from jaxformer.data.containers import stream_xml
from jaxformer.data.lines import NumberedPair, open_binary, read_raw_lines
from jaxformer.errors import UserError
from jaxformer.languages import is_same_language, normalize_language

Unit = tuple[int, list[tuple[str, str]]]
"""A line number, and the language and text of each version of one segment."""

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_FORMATTING_TAGS = {"bpt", "ept", "it", "ut", "bx", "ex", "sc", "ec"}
_PLACEHOLDER_TAGS = {"ph", "x"}
_UNTRANSLATED_STATES = {"new", "initial", "needs-translation"}


def read_tmx(path: Path, selection: Selection, _encoding: str) -> Iterator[NumberedPair]:
    return select_languages(path, _read_tmx_units(path), selection)


def read_xliff(path: Path, selection: Selection, _encoding: str) -> Iterator[NumberedPair]:
    return select_languages(path, _read_xliff_units(path, selection), selection)


def read_po(path: Path, selection: Selection, encoding: str) -> Iterator[NumberedPair]:
    return select_languages(path, _read_po_units(path, selection, encoding), selection)


def select_languages(
    path: Path, units: Iterable[Unit], selection: Selection
) -> Iterator[NumberedPair]:
    """Yields each unit's two texts. A missing one is blank, but some unit must have both."""
    languages: set[str] = set()
    has_pair = False
    for line, versions in units:
        codes = tuple(code for code, _ in versions)
        languages.update(codes)
        source, target = (_find_language(codes, code) for code in selection.languages)
        if any(len({codes[index] for index in side}) > 1 for side in (source, target)):
            raise UserError(
                f"{path}, line {line:,}: several of {list(codes)} match {selection.source} or "
                f"{selection.target}. Give the language's full code."
            )
        if source != target:
            has_pair = has_pair or bool(source and target)
            texts = [versions[side[0]][1] if side else "" for side in (source, target)]
            yield line, texts[0], texts[1]
    if not has_pair:
        found = f"Its languages are {sorted(languages)[:12]}" if languages else "It has no segments"
        raise UserError(f"{path} has no {selection.source}-{selection.target} pairs. {found}.")


def extract_text(element: Any, path: Path) -> str:
    """Returns a segment's text and placeholders, such as `%s`, without its formatting codes."""
    # NUL cannot occur in XML. It marks a removed code, such as a line break, between words.
    return re.sub(r"(?<=\S)\0+(?=\w)", " ", _join_text(element, path)).replace("\0", "")


def _join_text(element: Any, path: Path) -> str:
    from lxml import etree

    parts = [element.text or ""]
    for child in element:
        name = etree.QName(child).localname if isinstance(child.tag, str) else None
        if child.tag is etree.Entity:
            if (character := html.unescape(child.text)) == child.text:
                raise UserError(f"{path}, line {element.sourceline}: unknown entity {character!r}.")
            parts.append(character)
        elif name in _PLACEHOLDER_TAGS:
            code = child.text or child.get("equiv-text") or child.get("equiv") or ""
            parts.append(code if code and not code.startswith(("<", "\\", "{\\")) else "\0")
        elif name and name not in _FORMATTING_TAGS:
            parts.append(_join_text(child, path))
        parts.append(child.tail or "")
    return "".join(parts)


@lru_cache(maxsize=256)
def _find_language(codes: tuple[str, ...], language: str) -> list[int]:
    expected = normalize_language(language, keep_variant=True)
    matches = [index for index, code in enumerate(codes) if is_same_language(code, language)]
    exact = [i for i in matches if normalize_language(codes[i], keep_variant=True) == expected]
    return exact or matches


def _read_tmx_units(path: Path) -> Iterator[Unit]:
    with open_binary(path) as file:
        for unit in stream_xml(file, str(path), ("tu",)):
            versions = [
                (version.get(_XML_LANG) or version.get("lang", ""), extract_text(segment, path))
                for version in unit.iterfind("{*}tuv")
                for segment in version.iterfind("{*}seg")
            ]
            yield unit.sourceline, versions


def _read_xliff_units(path: Path, selection: Selection) -> Iterator[Unit]:
    """Reads version 1's `trans-unit` elements, and the `segment` elements of version 2."""
    with open_binary(path) as file:
        for unit in stream_xml(file, str(path), ("trans-unit", "unit")):
            scopes = [*reversed([*unit.iterancestors()]), unit]
            inherited = {key: value for scope in scopes for key, value in scope.items()}
            if inherited.get("translate") == "no":
                continue
            source_code = inherited.get("source-language") or inherited.get("srcLang")
            target_code = inherited.get("target-language") or inherited.get("trgLang")
            for segment in unit.findall("{*}segment") or [unit]:
                if (source := segment.find("{*}source")) is None:
                    continue
                versions = [(source_code or selection.source, extract_text(source, path))]
                if (target := segment.find("{*}target")) is not None:
                    is_draft = target.get("state", segment.get("state")) in _UNTRANSLATED_STATES
                    code = target_code or target.get(_XML_LANG) or selection.target
                    versions.append((code, "" if is_draft else extract_text(target, path)))
                yield segment.sourceline, versions


def _read_po_units(path: Path, selection: Selection, encoding: str) -> Iterator[Unit]:
    from babel.messages.pofile import PoFileError, read_po

    lines = (line.lstrip("\ufeff") for line in read_raw_lines(path, encoding))
    try:
        catalog = read_po(lines, ignore_obsolete=True, abort_invalid=True)
    except (PoFileError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not a valid PO file: {str(error)[:200]!r}.") from error
    # A catalog declares only the language of `msgstr`. By convention `msgid` is English.
    language = (catalog.locale_identifier or selection.target).partition("@")[0]  # As in sr@latin.
    id_language = selection.source if is_same_language(language, selection.target) else "en"
    for message in filter(lambda message: message.id, catalog):
        for source, target in _pair_plural_forms(message.id, message.string):
            translation = "" if message.fuzzy else target
            yield message.lineno or 0, [(id_language, source), (language, translation)]


def _pair_plural_forms(ids: Any, strings: Any) -> list[tuple[str, str]]:
    if isinstance(ids, str):
        return [(ids, strings)]
    if len(strings) == 2:
        return list(zip(ids, strings, strict=False))
    # One form serves as the plural. Of six, as in Arabic, the first is for zero.
    return [(ids[1], strings[0])] if len(strings) == 1 else [(ids[0], strings[len(strings) == 6])]
