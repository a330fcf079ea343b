"""Reads aligned files as segments: plain lines, or the text of WMT and IWSLT markup."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from jaxformer.data.columns import Selection
from jaxformer.data.containers import parse_xml
from jaxformer.data.lines import (
    NumberedLine,
    NumberedPair,
    clean_line,
    get_suffix,
    read_lines,
    zip_aligned,
)
from jaxformer.data.localization import Unit, extract_text, select_languages
from jaxformer.errors import UserError

Role = Literal["src", "ref", "hyp"]
"""Selects a part of a WMT XML file, which can hold sources, references and system outputs."""
Versions = list[Iterator[NumberedLine]]

MARKUP_SUFFIXES = (".sgm", ".sgml", ".xml")

_REFERENCE: Role = "ref"
_HEAD_LINES = 20
_TEST_SET_START = re.compile(
    r"(?:\s*<[?!][^<>]*>)*\s*<(srcset|refset|tstset|mteval|dataset)[\s>]", re.IGNORECASE
)
_SGML_TAG = re.compile(r"<(refset|tstset|doc|seg)\b([^<>]*)>", re.IGNORECASE)
_SGML_SEGMENT_END = re.compile(r"</seg\s*>|<seg\b|\Z", re.IGNORECASE)
_ESCAPE = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|&#?\w+;", re.DOTALL)
_TALK_START = re.compile(r"<url>\s*http|<doc docid=")
_TALK_METADATA = re.compile(
    r"</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)\b"
)


def read_parallel(source: Path, target: Path, encoding: str = "utf-8") -> Iterator[NumberedPair]:
    """Yields the numbered pairs of two aligned files, with the first of several references."""
    sides = read_versions(source, encoding, "src")[0], read_versions(target, encoding, "ref")[0]
    return zip_aligned(source, target, *sides)


def read_test_set(
    paths: list[Path], role: Role, reference_paths: list[Path], encoding: str = "utf-8"
) -> tuple[list[list[str]], list[list[str]]]:
    """Returns the segments of each of `paths`, and all reference sets, with equal lengths."""
    inputs, references = (
        [(path, list(version)) for path in group for version in read_versions(path, encoding, part)]
        for group, part in ((paths, role), (reference_paths, _REFERENCE))
    )
    if len(inputs) > len(paths):
        raise UserError(f"{' or '.join(map(str, paths))} has several systems' segments. Keep one.")
    for path, lines in references:
        if not any(text for _, text in lines):
            raise UserError(f"The reference {path} is empty: there is nothing to evaluate against.")
    (first_path, first), *others = files = inputs + references
    count = min(len(list(zip_aligned(first_path, path, first, lines))) for path, lines in others)
    texts = [[text for _, text in lines[:count]] for _, lines in files]
    return texts[: len(inputs)], texts[len(inputs) :]


def read_versions(path: Path, encoding: str, role: Role) -> Versions:
    """Returns the segments of each version in a file. Only a test set can have several."""
    lines = read_lines(path, encoding)
    head = list(islice(lines, _HEAD_LINES))
    start, lines = " ".join(head).lstrip(), chain(head, lines)
    is_markup = get_suffix(path) in MARKUP_SUFFIXES and start.lower().startswith(
        ("<?", "<!", "<doc")
    )
    if is_markup or _TEST_SET_START.match(start) or start.startswith("<seg id="):
        text = "\n".join(lines)
        is_wmt_xml = re.search(r"<dataset[\s>]", text)
        versions = _parse_wmt_versions(text, path, role) if is_wmt_xml else _parse_sgml(text, path)
        if not versions:
            tag = role if is_wmt_xml else "seg"
            raise UserError(f"{path} is SGML or XML without <{tag}> elements. Give a text file.")
        return [enumerate(map(clean_line, version), 1) for version in versions]
    if ".tags." in path.name or _TALK_START.match(start):
        return [(line for line in enumerate(lines, 1) if not _TALK_METADATA.match(line[1]))]
    return [enumerate(lines, 1)]


def read_wmt_xml(path: Path, selection: Selection, encoding: str) -> Iterator[NumberedPair]:
    """Reads one WMT XML file as a corpus, in either direction."""
    segments = _parse_wmt_xml("\n".join(read_lines(path, encoding)), path)
    units: Iterator[Unit] = (
        (number, [(code, text) for (role, _, code), text in segment.items() if role != "hyp"])
        for number, segment in enumerate(segments, 1)
    )
    return select_languages(path, units, selection)


def _parse_wmt_versions(text: str, path: Path, role: Role) -> list[list[str]]:
    segments = _parse_wmt_xml(text, path)
    keys = dict.fromkeys(key for segment in segments for key in segment if key[0] == role)
    if len(languages := {language for *_, language in keys}) > 1:
        raise UserError(f"{path} has <{role}> elements in {sorted(languages)}. Keep one language.")
    return [[segment.get(key, "") for segment in segments] for key in keys]


def _parse_wmt_xml(text: str, path: Path) -> list[dict[tuple[str, str, str], str]]:
    """Returns each segment's texts by role, author and language."""
    decoded = re.sub(r"\A\s*<\?xml[^>]*>", "", text)  # Its declared encoding no longer applies.
    segments: dict[tuple[int, object], dict[tuple[str, str, str], str]] = defaultdict(dict)
    for index, document in enumerate(parse_xml(decoded.encode(), str(path)).iter("doc")):
        if document.get("testsuite"):  # These have no references, and WMT does not score them.
            continue
        for part in document.iterchildren("src", "ref", "hyp"):
            author = "" if part.tag == "src" else part.get("translator", part.get("system", ""))
            for number, segment in enumerate(part.iter("seg"), 1):
                texts = segments[index, segment.get("id", number)]
                texts[part.tag, author, part.get("lang", "")] = extract_text(segment, path)
    return list(segments.values())


def _parse_sgml(text: str, path: Path) -> list[list[str]]:
    """Published test sets have bare `&` and `<` in their text, which an XML parser rejects."""
    if "<!ENTITY" in text:
        raise UserError(f"{path} declares XML entities. Replace each with its text.")
    versions: dict[tuple[int, int], list[str]] = defaultdict(list)
    repeats: dict[tuple[int, str], set[str]] = defaultdict(set)
    set_index = repeat_index = 0
    for tag in _SGML_TAG.finditer(text):
        if tag[1].lower() == "seg":
            end = _SGML_SEGMENT_END.search(text, tag.end())
            is_empty = tag[2].endswith("/")
            if end is None or not (is_empty or end[0].startswith("</")):
                line = text.count("\n", 0, tag.start()) + 1
                raise UserError(f"{path}, line {line:,}: <seg> is not closed.")
            content = "" if is_empty else text[tag.end() : end.start()]
            versions[set_index, repeat_index].append(_ESCAPE.sub(_unescape, content))
        elif tag[1].lower() == "doc":  # Each further reference repeats `docid` with a new `sysid`.
            attributes = dict(re.findall(r"\b(docid|sysid)=[\"']?([^\"'\s]*)", tag[2].lower()))
            authors = repeats[set_index, attributes.get("docid", "")]
            authors.add(attributes.get("sysid", ""))
            repeat_index = len(authors)
        else:
            set_index += 1
    return list(versions.values())


def _unescape(match: re.Match[str]) -> str:
    return html.unescape(match[0]) if match[1] is None else match[1]
