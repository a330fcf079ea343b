"""Finds the characters of a corpus that a tokenizer's vocabulary lacks."""

from collections import Counter
from itertools import islice

from jaxformer.data.corpus import Corpora
from jaxformer.tokenizer import Tokenizer

_PAIRS_PER_CHUNK = 5000
_MAX_PIECES_SHOWN = 30


def count_unknown_pieces(corpora: Corpora, tokenizer: Tokenizer) -> Counter[str]:
    """Returns the occurrences of each missing piece in the training pairs of all `corpora`."""
    counts: Counter[str] = Counter()
    for corpus in corpora.all:
        records = corpus.train.read()
        while chunk := list(islice(records, _PAIRS_PER_CHUNK)):
            _, sources, targets = zip(*chunk, strict=True)
            counts += tokenizer.count_unknown_pieces(sources, targets)
    return counts


def sort_pieces(counts: Counter[str]) -> list[str]:
    """Returns the pieces by descending count, in an order that is the same in every process."""
    return sorted(counts, key=lambda piece: (-counts[piece], piece))


def format_pieces(counts: Counter[str]) -> str:
    """Returns the most frequent pieces on one line, with control characters escaped."""
    shown = [x if x.isprintable() else ascii(x)[1:-1] for x in sort_pieces(counts)]
    return " ".join(shown[:_MAX_PIECES_SHOWN] + ["..."] * (len(shown) > _MAX_PIECES_SHOWN))


def format_coverage(counts: Counter[str], is_extended: bool) -> str:
    """Returns the vocabulary section of `inspect`, given the result of `count_unknown_pieces`."""
    rows = {"unknown characters": len(counts), "their occurrences": counts.total()}
    lines = ["Vocabulary", *(f"  {label:<34}{count:>11,}" for label, count in rows.items())]
    if counts:
        outcome = "fine-tuning adds them" if is_extended else "tokenizer.path lacks them"
        lines.append(f"  {outcome}: {format_pieces(counts)}")
    return "\n".join(lines)
