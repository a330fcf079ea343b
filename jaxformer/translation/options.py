"""Converts the `prefix`, `glossary` and `memory` arguments of `Translator.stream`."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice, repeat
from os import PathLike
from pathlib import Path

from jaxformer.data.corpus import read_pairs
from jaxformer.data.lines import clean_line
from jaxformer.errors import UserError
from jaxformer.saved_model import SavedModel
from jaxformer.translation.batching import Lines, check_lines, clean_lines, make_batches
from jaxformer.translation.protection.glossary import Glossary
from jaxformer.translation.protection.spans import REFERENCE

Pairs = Mapping[str, str] | str | PathLike
"""Target texts by their source, or the path of a table or corpus that has them."""


class TranslationMemory(dict[str, str]):
    """Translations by their source, with both normalized."""


def load_glossary(glossary: Pairs | Glossary | None, model: SavedModel) -> Glossary | None:
    if glossary is None or isinstance(glossary, Glossary):
        return glossary
    terms: dict[str, str] = {}
    for source, target in _read_pairs(glossary, model):
        if terms.setdefault(source, target) != target:
            raise UserError(
                f"{glossary} translates {source!r} as both {terms[source]!r} and {target!r}. "
                "Keep one of them."
            )
    return Glossary(terms)


def load_memory(memory: Pairs | None, model: SavedModel) -> TranslationMemory:
    """The last translation of a source wins, since a memory grows by appending."""
    if isinstance(memory, TranslationMemory):
        return memory
    pairs = (map(clean_line, pair) for pair in _read_pairs({} if memory is None else memory, model))
    return TranslationMemory((s, REFERENCE.sub("", t)) for s, t in pairs if s and t)


def _read_pairs(pairs: Pairs, model: SavedModel) -> Iterator[tuple[str, str]]:
    if isinstance(pairs, Mapping):
        return iter(pairs.items())
    records = read_pairs(Path(pairs), model.source, model.target)
    if (first := next(records, None)) is None:
        raise UserError(f"{pairs} has no pair of {model.source} and {model.target} text.")
    return chain([first], records)


def batch_with_prefixes(
    model: SavedModel, lines: Lines, prefix: Lines | None, line_number: int
) -> Iterator[tuple[list[str], list[list[int]], int]]:
    """Yields each batch of lines, their prefixes' token ids, and the number of its first line."""
    prefixes = clean_lines("" if prefix is None else prefix)
    if is_shared := prefix is None or isinstance(prefix, str):
        prefixes = repeat(next(prefixes))
    for batch in make_batches(check_lines(lines, line_number)):
        texts = list(islice(prefixes, len(batch)))
        if len(texts) < len(batch):
            raise UserError("There are fewer prefixes than lines. Pass one per line, or a string.")
        ids = {text: _encode_prefix(model, text) for text in set(texts)}
        yield batch, [ids[text] for text in texts], line_number
        line_number += len(batch)
    if not is_shared and any(prefixes):
        raise UserError("There are more prefixes than lines. Pass one per line, or a string.")


def _encode_prefix(model: SavedModel, prefix: str) -> list[int]:
    tokenizer, limit = (
        model.tokenizer,
        model.config.block_size - 2 - len(model.tokenizer.forced_ids),
    )
    ids = tokenizer.encode_target([prefix])[0][len(tokenizer.forced_ids) : -1] if prefix else []
    if len(ids) > limit:
        raise UserError(f"prefix has {len(ids):,} tokens; this model takes at most {limit}.")
    if not set(ids).isdisjoint((*tokenizer.banned_ids, tokenizer.unk_id)):
        raise UserError(f"prefix={prefix!r} has characters that this model cannot generate.")
    return ids
