"""The calls to a translator that the batcher runs. Equal operations share a batch."""

from dataclasses import dataclass

from jaxformer.server.directions import Direction
from jaxformer.server.limits import MAX_ALTERNATIVES
from jaxformer.server.protocol import SentenceAttention
from jaxformer.translation.markup import Segment
from jaxformer.translation.results import Translation


@dataclass(frozen=True)
class TranslateLines:
    """Runs the model's default search, as the command line does, or the beam for alternatives."""

    direction: Direction
    glossary: dict[str, str]
    use_beam: bool = False

    def __call__(self, lines: list[str]) -> list[Translation]:
        beam = MAX_ALTERNATIVES + 1
        options = {"beam": beam, "n_best": beam} if self.use_beam else {}
        return self.direction.make_translator().translate_detailed(
            lines, glossary=self.glossary or None, scores=False, warn=False, **options
        )


@dataclass(frozen=True)
class TranslateSegments:
    direction: Direction
    glossary: dict[str, str]

    def __call__(self, segments: list[Segment]) -> list[Segment]:
        translator = self.direction.make_translator()
        return translator.translate_segments(segments, glossary=self.glossary or None)


@dataclass(frozen=True)
class AlignSentences:
    direction: Direction

    def __call__(self, pairs: list[tuple[str, str]]) -> list[SentenceAttention]:
        sources, targets = map(list, zip(*pairs, strict=True))
        alignments = self.direction.make_translator().align(sources, targets)
        # Words, not offsets: JavaScript counts UTF-16 code units, and Python code points.
        return [
            SentenceAttention(
                sourceWords=[source[start:end] for start, end in alignment.source_words],
                targetWords=[target[start:end] for start, end in alignment.target_words],
                weights=alignment.weights.astype(float).round(3).tolist(),
            )
            for (source, target), alignment in zip(pairs, alignments, strict=True)
        ]
