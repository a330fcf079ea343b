"""Locates the corpora that the settings name, and fingerprints them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from jaxformer.config import DataConfig
from jaxformer.data import tfds
from jaxformer.data.columns import Selection
from jaxformer.data.directions import CorpusEntry, list_directions, list_entries
from jaxformer.data.discovery import VALIDATION_NAMES, Part, find_corpus_files, read_parts
from jaxformer.data.download import download_corpus
from jaxformer.data.lines import NumberedPair, normalize_encoding
from jaxformer.errors import UserError
from jaxformer.languages import UNDETERMINED_LANGUAGE, LanguagePair, strip_column_words

_COMPARED_PAIR_COUNT = 100


@dataclass(frozen=True)
class Split:
    """The training or validation split of a corpus."""

    files: Sequence[Path]
    read: Callable[[], Iterator[NumberedPair]]


@dataclass(frozen=True)
class Corpus:
    """One direction of a corpus."""

    name: str
    direction: LanguagePair
    tag: str | None
    train: Split
    validation: Split | None = None
    tokenizer_text_path: Path | None = None


@dataclass(frozen=True)
class Corpora:
    """All corpora of a run. Open them once and pass this around, so they are hashed only once."""

    config: DataConfig
    all: list[Corpus]
    """The main corpus, then those of `data.extra`."""
    weights: list[float]
    """They sum to 1. With one direction, each is its corpus's fraction of an epoch."""

    @property
    def main(self) -> Corpus:
        return self.all[0]

    @cached_property
    def directions(self) -> list[LanguagePair]:
        return list_directions(self.config)

    @property
    def is_multilingual(self) -> bool:
        return len(self.directions) > 1

    @cached_property
    def validation_indices(self) -> list[int]:
        """The corpus that validates each of `directions`: its first, untagged if possible."""
        ranked = sorted(enumerate(self.all), key=lambda item: item[1].tag is not None)
        return [next(i for i, x in ranked if x.direction == pair) for pair in self.directions]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the file contents and of the settings that affect them, but not of paths."""
        config, entries = self.config, list_entries(self.config)
        validation = [self.all[index].validation for index in self.validation_indices]
        splits = [*(corpus.train for corpus in self.all), *filter(None, validation)]
        paths = list({path for split in splits for path in split.files})
        with ThreadPoolExecutor() as pool:
            hashes = dict(zip(paths, pool.map(_hash_file, paths), strict=True))
        contents = [[hashes[path] for path in split.files] for split in splits]
        holdout_size = None if all(validation) else config.validation_pairs
        weights = [round(weight, 12) for weight in self.weights]
        encoding = normalize_encoding(config.encoding)
        names = entries[0].selection.names
        values: list[object] = [contents, *names, encoding, weights, holdout_size]
        if self.is_multilingual:
            values += [[(*x.selection.names, *x.direction) for x in entries], config.temperature]
        if any(tags := [corpus.tag for corpus in self.all]):
            values.append(tags)
        return hash_values(*values)


def open_corpora(data: DataConfig) -> Corpora:
    """Locates the files of every corpus in `data`, downloading them if necessary.

    Raises:
        UserError: If a corpus is missing, or its files are ambiguous or incomplete.
    """
    entries = list_entries(data)
    for source, target in (entry.selection.names for entry in entries):
        if source.casefold() == target.casefold():
            raise UserError(f"The source and the target are both {source!r}. They must differ.")
    if data.path is not None:
        main = data.path
    elif data.download is not None:
        main = str(download_corpus(data.download))
    else:
        raise UserError("There is no corpus to read. Give one with --data or data.path.")
    locations = [main if entry.location is None else entry.location for entry in entries]
    if len({entry.direction for entry in entries}) > 1:
        corpora = _open_directions(locations, entries, data.encoding)
    else:
        corpora = list(map(partial(_open_corpus, encoding=data.encoding), locations, entries))
    weights = [entry.weight for entry in entries]
    return Corpora(data, corpora, [weight / sum(weights) for weight in weights])


def read_pairs(
    path: str | Path, source: str, target: str, encoding: str = "utf-8"
) -> Iterator[tuple[str, str]]:
    """Yields the normalized pairs of a glossary, a translation memory or a corpus's training split.

    Args:
        path: A file or directory in any format that `data.path` takes. A table of short terms
            needs no header, and its columns after the first two are notes.
        source: The source language code. With `und`, a header must name the columns by role.
        target: The target language code.
        encoding: The text encoding. XML and XLSX files declare their own.

    Yields:
        The source and target of each pair in file order, except pairs with a blank side.

    Raises:
        UserError: If the file is missing or malformed, or its columns are ambiguous.
    """
    selection = Selection(source, target, allows_terms=True)
    files = find_corpus_files(Path(path).expanduser(), selection)
    pairs = (record[1:] for record in read_parts([files.train], selection, encoding))
    return filter(all, pairs)


def get_languages(data: DataConfig) -> LanguagePair:
    """Returns the languages to record in a model. A column name such as `src` gives `und`."""
    return list_directions(data)[0]


def inherit_languages(data: DataConfig, model_languages: LanguagePair) -> DataConfig:
    """Fills the languages that `data` omits from the model to fine-tune.

    A column name in `data.source` or `data.target` moves to its own setting, unless the model
    was stored with that name as its language.
    """
    update = {}
    for side, inherited in model_languages._asdict().items():
        name = getattr(data, side) if side in data.model_fields_set else ""
        if name == inherited:
            continue
        if (language := strip_column_words(name)) != name:
            update[f"{side}_column"] = getattr(data, f"{side}_column") or name
        if name or inherited != UNDETERMINED_LANGUAGE:
            update[side] = language or inherited
    return data.model_copy(update=update)


def hash_values(*values: object) -> str:
    """Returns the SHA-256 of `repr(values)`. Runs store it, so it must never change."""
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _open_directions(
    locations: list[str], entries: list[CorpusEntry], encoding: str
) -> list[Corpus]:
    """Refuses files that name no languages, since every direction would read the same columns."""
    corpora, readers = [], dict[tuple, str]()
    for location, entry in zip(locations, entries, strict=True):
        label = "-".join(entry.direction)
        try:
            corpus = _open_corpus(location, entry, encoding)
            splits = list(filter(None, (corpus.train, corpus.validation)))
            samples = [tuple(islice(filter(all, x.read()), _COMPARED_PAIR_COUNT)) for x in splits]
        except UserError as error:
            message = str(error).replace("data.source and data.target", "this corpus's pairs")
            raise UserError(f"Direction {label}: {message}") from error
        for split, sample in zip(splits, samples, strict=True):
            if sample and (other := readers.setdefault((*split.files, sample), label)) != label:
                raise UserError(
                    f"{split.files[0]} gives the same sentences for {other} and {label}. Name its "
                    "languages in a header or in the file extensions, or correct its pairs."
                )
        corpora.append(replace(corpus, name=f"{corpus.name} ({label})"))
    return corpora


def _open_corpus(location: str, entry: CorpusEntry, encoding: str) -> Corpus:
    selection = entry.selection
    if location.startswith(tfds.SCHEME):
        return _open_tfds(location, entry)

    def make_split(parts: list[Part]) -> Split:
        paths = [path for part in parts for path in part]
        return Split(paths, partial(read_parts, parts, selection, encoding))

    path = Path(location).expanduser()
    train, validation, tokenizer_text = find_corpus_files(path, selection)
    return Corpus(
        str(path),
        entry.direction,
        entry.tag,
        make_split([train]),
        make_split(validation) if validation else None,
        tokenizer_text,
    )


def _open_tfds(location: str, entry: CorpusEntry) -> Corpus:
    dataset = tfds.TranslationDataset(location.removeprefix(tfds.SCHEME), *entry.selection.names)
    splits = {
        name: Split(dataset.get_files(name), partial(dataset.read_pairs, name))
        for name in dataset.splits
    }
    validation = next((splits[name] for name in VALIDATION_NAMES if name in splits), None)
    return Corpus(location, entry.direction, entry.tag, splits["train"], validation)
