"""Finds the files of a corpus's training and validation splits, given a path."""

import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxformer.data.columns import Selection, parse_language_code
from jaxformer.data.layout import parse_anki_language
from jaxformer.data.lines import COMPRESSIONS, NumberedPair, get_suffix
from jaxformer.data.segments import MARKUP_SUFFIXES, read_parallel
from jaxformer.data.tables import READERS, read_table
from jaxformer.errors import UserError
from jaxformer.languages import ROLE_WORDS, is_same_language

VALIDATION_NAMES = ("val", "valid", "dev", "validation")

# These precede the other formats, so that `train.tsv` may lie beside the workbook it came from.
_PLAIN_TABLES = (".tsv", ".csv", ".jsonl", ".ndjson", ".json")
_OTHER_TABLES = tuple(suffix for suffix in READERS if suffix not in _PLAIN_TABLES)
_SPLIT_WORDS = {
    "test": re.compile(r"(news|dev)?(test|tst)\d*"),
    "validation": re.compile(rf"(news)?({'|'.join(VALIDATION_NAMES)})\d*"),
    "train": re.compile(r"train(ing)?\d*"),
}

Part = tuple[Path, ...]
"""One table, or two aligned files."""


class CorpusFiles(NamedTuple):
    train: Part
    validation: list[Part]
    tokenizer_text: Path | None = None


def find_corpus_files(path: Path, selection: Selection) -> CorpusFiles:
    """Resolves a directory, a table, or one of two aligned files."""
    try:
        if stat.S_ISDIR(path.stat().st_mode):
            return _search_directory(path, selection)
        if get_suffix(path) not in READERS or get_suffix(path) in (".txt", ".xml"):
            for part in _find_aligned_files(path.parent, selection):
                if path in part:
                    return CorpusFiles(part, [])
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if get_suffix(path) not in READERS:
        source, target = selection.names
        raise UserError(
            f"{path} is not a TSV, CSV, XLSX, JSON, TMX, XLIFF or PO file. Give one of those, or "
            f"the directory that contains train.{source} and train.{target}."
        )
    return CorpusFiles((path,), [])


def read_parts(parts: list[Part], selection: Selection, encoding: str) -> Iterator[NumberedPair]:
    for part in parts:
        if len(part) == 1:
            yield from read_table(part[0], selection, encoding)
        else:
            yield from read_parallel(part[0], part[1], encoding)


def _search_directory(directory: Path, selection: Selection) -> CorpusFiles:
    aligned = _find_aligned_files(directory, selection)
    published: dict[str | None, list[Part]] = defaultdict(list)
    for part in aligned or [(path,) for path in _list_files(directory) if _is_table(path)]:
        published[_get_split_name(part[0])].append(part)

    # IWSLT has a monolingual `train.en` beside its `train.tags.de-en.*` files.
    train = _find_split(directory, "train", selection, allow_unpaired=bool(published["train"]))
    named = (_find_split(directory, name, selection) for name in VALIDATION_NAMES)
    validation = [part] if (part := next(filter(None, named), ())) else []
    if not train:
        if len(published["train"] or published[None]) > 1:
            for name, parts in published.items():
                published[name] = [x for x in parts if _names_languages(x[0], selection)] or parts
        train = _get_only_part(directory, published["train"] or published[None], selection)
        validation = validation or published["validation"]
    return CorpusFiles(train, validation, _find_file(directory, "all.txt"))


def _get_only_part(directory: Path, parts: list[Part], selection: Selection) -> Part:
    if len(parts) > 1:
        raise UserError(
            f"{directory} has several corpora: {_format_names([part[0] for part in parts])}. "
            "Give the path of one of these files; data.extra adds the others."
        )
    if not parts:
        source, target = selection.names
        raise UserError(
            f"{directory} has no train.{source} and train.{target}; "
            f"it contains {_format_names(sorted(directory.iterdir()))}. "
            "Rename the files, or set data.source and data.target."
        )
    return parts[0]


def _find_split(
    directory: Path, stem: str, selection: Selection, allow_unpaired: bool = False
) -> Part:
    """Returns the files named exactly `stem` and an extension, or () if there are none."""
    names = [f"{stem}.{name}" for name in selection.names]
    source, target = (_find_file(directory, name) for name in names)
    if source and target:
        return source, target
    if not (source or target) and (table := _find_file(directory, stem, _PLAIN_TABLES)):
        return (table,)
    for part in _find_aligned_files(directory, selection):
        if _split_file_name(part[0])[0] == stem:
            return part
    if (source or target) and not allow_unpaired:
        present, missing = names if source else reversed(names)
        raise UserError(
            f"{directory} has {present} but no {missing}. "
            "Add it, or check data.source and data.target."
        )
    return (table,) if (table := _find_file(directory, stem, _OTHER_TABLES)) else ()


def _find_file(directory: Path, stem: str, suffixes: tuple[str, ...] = ("",)) -> Path | None:
    """Returns the one file with any of `suffixes`, in any letter case, compressed or not."""
    expected = {(stem + x + y).casefold() for x in suffixes for y in ("", *COMPRESSIONS)}
    matches = [path for path in _list_files(directory) if path.name.casefold() in expected]
    if len(matches) > 1:
        raise UserError(f"{directory} has both {matches[0].name} and {matches[1].name}. Keep one.")
    return matches[0] if matches else None


def _find_aligned_files(directory: Path, selection: Selection) -> list[Part]:
    """Returns the pairs of files whose names differ only in the language, as OPUS names them."""
    by_stem: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in _list_files(directory):
        stem, extension = _split_file_name(path)
        by_stem[stem][path] = extension
    parts: list[Part] = []
    for files in by_stem.values():
        sources, targets = (_match_extension(files, selection, side) for side in (0, 1))
        parts += [(source, target) for source in sources for target in targets if source != target]
    return parts


def _match_extension(files: dict[Path, str], selection: Selection, side: int) -> list[Path]:
    name, language = selection.names[side].casefold(), selection.languages[side]
    return (
        [path for path, code in files.items() if code == name]
        or [p for p, c in files.items() if parse_language_code(c) and is_same_language(c, language)]
        or [path for path, code in files.items() if code in ROLE_WORDS[side]]
    )


def _split_file_name(path: Path) -> tuple[str, str]:
    """Returns `dev2010.de-en` and `de` for `dev2010.de-en.de.xml.gz`."""
    name = path.name.casefold()
    for suffixes in (COMPRESSIONS, (".txt", *MARKUP_SUFFIXES)):
        name = name.rpartition(".")[0] if name.endswith(suffixes) else name
    stem, _, extension = name.rpartition(".")
    return re.sub(r"[-.](src|ref)$", "", stem), extension  # As in `newsdev2019-deen-src.de.sgm`.


def _get_split_name(path: Path) -> str | None:
    words = re.split(r"[\W_]+", path.name.casefold())
    matches = (name for name, word in _SPLIT_WORDS.items() if any(map(word.fullmatch, words)))
    return next(matches, None)


def _names_languages(path: Path, selection: Selection) -> bool:
    """Returns true for `train.de-en.tsv` and `en_de.tmx` if `selection` has English and German."""
    words = re.split(r"[\W_]+", path.name.casefold())
    return all(re.split("[-_]", code.casefold())[0] in words for code in selection.languages)


def _is_table(path: Path) -> bool:
    """Excludes the extensions that a download's notes and metadata have too."""
    is_table = get_suffix(path) in READERS.keys() - {".txt", ".xml", ".json"}
    return is_table or parse_anki_language(path) is not None


def _list_files(directory: Path) -> list[Path]:
    """Omits hidden files, Office's lock files, and names that are unsafe to print."""
    paths = sorted(directory.iterdir())
    return [p for p in paths if p.name.isprintable() and not p.name.startswith((".", "~$"))]


def _format_names(paths: list[Path]) -> str:
    names = (path.name if path.name.isprintable() else repr(path.name) for path in paths[:8])
    return ", ".join(names) or "nothing"
