"""The test sets of the translation benchmarks."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sacrebleu import corpus_bleu

from benchmarks.process import BenchmarkError
from jaxformer.data.lines import read_aligned

MULTI30K_TEST, NEWS_TEST = "test_2016_flickr", "test"
TINY_LINE_COUNT = 8


class EvaluationSet(NamedTuple):
    sources: list[str]
    references: list[str]

    def compute_bleu(self, translations: Sequence[str | None]) -> float:
        """Scores the lines whose translation is not None."""
        pairs = zip(translations, self.references, strict=True)
        scored = [(text, reference) for text, reference in pairs if text is not None]
        hypotheses, references = zip(*scored, strict=True)
        return corpus_bleu(hypotheses, [references]).score


def read_test_set(directory: Path, stem: str, max_line_count: int | None = None) -> EvaluationSet:
    """Returns at most `max_line_count` pairs, evenly spaced over the file."""
    source, target = (min(directory.glob(f"{stem}.{code}*"), default=None) for code in ("en", "de"))
    if not (source and target):
        raise BenchmarkError(f"{directory} needs {stem}.en and {stem}.de, plain or compressed.")
    pairs = list(read_aligned(source, target))
    count = min(max_line_count or len(pairs), len(pairs))
    sample = [pairs[index * len(pairs) // count] for index in range(count)]
    return EvaluationSet([source for source, _ in sample], [reference for _, reference in sample])
