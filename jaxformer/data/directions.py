"""The translation directions that the `data` settings name, and each one's share of an epoch."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxformer.config import PAIR_PATTERN, DataConfig
from jaxformer.data.columns import Selection
from jaxformer.errors import UserError
from jaxformer.languages import (
    UNDETERMINED_LANGUAGE,
    LanguagePair,
    normalize_language,
    strip_column_words,
)


class CorpusEntry(NamedTuple):
    """One direction of `data.path` or of a corpus in `data.extra`."""

    location: str | None
    selection: Selection
    direction: LanguagePair
    weight: float
    tag: str | None


def parse_pair(pair: str) -> LanguagePair:
    """Returns `en` and `pt-BR` for `en-pt-BR`, a value that the settings have validated."""
    match = re.fullmatch(PAIR_PATTERN, pair)
    assert match
    return LanguagePair(*match.groups())


def apply_first_pair(data: DataConfig) -> DataConfig:
    """Returns `data` with the first of its `pairs`, if any, as `source` and `target`."""
    return data.model_copy(update=parse_pair(data.pairs[0])._asdict()) if data.pairs else data


def list_entries(data: DataConfig) -> list[CorpusEntry]:
    """Returns the directions of the main corpus, then those of each corpus in `data.extra`."""
    main_pairs = [*map(parse_pair, data.pairs)] or [LanguagePair(data.source, data.target)]
    corpora: list[tuple[str | None, list[LanguagePair], float, str | None]] = [
        (data.path, main_pairs, data.weight, None),
        *((x.path, [*map(parse_pair, x.pairs)] or main_pairs, x.weight, x.tag) for x in data.extra),
    ]
    first, columns = main_pairs[0], (data.source_column, data.target_column)
    columns_by_pair = {first[::-1]: columns[::-1], first: columns}
    spellings: dict[str, str] = {}

    def get_code(name: str) -> str:
        """`de` and `deu` are one language, which keeps its first spelling."""
        code = strip_column_words(name) or UNDETERMINED_LANGUAGE
        if not (data.pairs or any(extra.pairs for extra in data.extra)):
            return code
        if code == UNDETERMINED_LANGUAGE:
            raise UserError(f"Directions need language codes, as in en-de, and {name!r} is none.")
        return spellings.setdefault(normalize_language(code, keep_variant=True), code)

    entries = []
    for location, pairs, weight, tag in corpora:
        directions = [LanguagePair(*map(get_code, pair)) for pair in pairs]
        for pair, direction in zip(pairs, directions, strict=True):
            if directions.count(direction) > 1:
                raise UserError(f"A corpus's pairs list {'-'.join(direction)} twice. Remove one.")
            selection = Selection(*pair, *columns_by_pair.get(pair, (None, None)))
            entries.append(CorpusEntry(location, selection, direction, weight, tag))
    return entries


def list_directions(data: DataConfig) -> list[LanguagePair]:
    """Returns each direction of all corpora once. The first is the model's default."""
    return list(dict.fromkeys(entry.direction for entry in list_entries(data)))


def compute_sampling_weights(
    directions: Sequence[LanguagePair],
    weights: Sequence[float],
    row_counts: Sequence[int],
    temperature: float,
) -> list[float]:
    """Returns each corpus's fraction of an epoch, given its direction, weight and row count.

    A direction's share is proportional to its row count to the power of `1 / temperature`, and its
    corpora divide that share by their weights.
    """
    sizes: Counter[LanguagePair] = Counter()
    total_weights = dict.fromkeys(directions, 0.0)
    for direction, weight, row_count in zip(directions, weights, row_counts, strict=True):
        sizes[direction] += row_count
        total_weights[direction] += weight
    shares = {direction: size ** (1 / temperature) for direction, size in sizes.items()}
    return [
        shares[direction] / sum(shares.values()) * weight / total_weights[direction]
        for direction, weight in zip(directions, weights, strict=True)
    ]
