"""Translates a batch of paragraphs: masks their sentences, decodes them, and reassembles them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from jaxformer.languages import normalize_language
from jaxformer.translation.alignment import Alignment, align_by_position
from jaxformer.translation.decoding import Output, TextDecoder, TextRequest, copy_text, join_outputs
from jaxformer.translation.markup import Segment
from jaxformer.translation.paragraphs import Paragraph, ParagraphParser
from jaxformer.translation.protection.masking import MaskedSentence, needs_masking, translate_masked
from jaxformer.translation.protection.spans import REFERENCE, SpanTable
from jaxformer.translation.results import REPAIRS, Translation
from jaxformer.translation.segmentation import has_letters
from jaxformer.translation.tags import find_tagged_parts, insert_tags

_SEEDS_PER_LINE = 100_003  # More than a line can have sentences.
_MIN_UPPER_CASE_LETTERS = 4  # Fewer are an abbreviation, such as US.
_ENGLISH_PRONOUN = re.compile(r"\bi\b")

Aligner = Callable[[Sequence[tuple[str, str]]], list[Alignment]]


@dataclass
class Sentence:
    """A part of a paragraph on its way through the model."""

    source: str
    output: Output
    request: TextRequest | None = None
    masked: MaskedSentence | None = None
    margins: tuple[str, str] = ("", "")
    """The symbols before and after the text that the model reads."""
    is_upper_case: bool = False


@dataclass
class BatchProcessor:
    parser: ParagraphParser
    decoder: TextDecoder
    align: Aligner
    progress: Callable[[float], None]
    """Receives each count of newly finished paragraphs."""

    def translate_lines(
        self, lines: list[str], prefixes: list[list[int]], first_line: int
    ) -> list[Translation]:
        """`prefixes` has the token ids that each line's translation must start with."""
        paragraphs = list(map(self.parser.parse_line, lines, map(bool, prefixes)))
        groups = self._translate_sentences(paragraphs, prefixes, first_line)
        outputs = self._join_sentences(paragraphs, groups)
        return list(map(_make_translation, count(first_line), lines, paragraphs, groups, outputs))

    def translate_segments(self, segments: list[Segment], first_line: int) -> list[Segment]:
        paragraphs = list(map(self.parser.parse_segment, segments))
        groups = self._translate_sentences(paragraphs, [[]] * len(segments), first_line)
        outputs = self._join_sentences(paragraphs, groups)
        return [
            paragraph.table.restore_segment(output.candidates[0].text)
            for paragraph, output in zip(paragraphs, outputs, strict=True)
        ]

    def _translate_sentences(
        self, paragraphs: list[Paragraph], prefixes: list[list[int]], first_line: int
    ) -> list[list[Sentence]]:
        progress = self.progress
        groups = [
            self._prepare_sentences(paragraph, prefix, number * _SEEDS_PER_LINE)
            for number, (paragraph, prefix) in enumerate(
                zip(paragraphs, prefixes, strict=True), first_line
            )
        ]
        pending = [(s, s.request) for group in groups for s in group if s.request]
        scale = len(paragraphs) / max(len(pending), 1)
        outputs = self.decoder.decode([r for _, r in pending], lambda n: progress(n * scale))
        if not pending:
            progress(len(paragraphs))
        for (sentence, _), output in zip(pending, outputs, strict=True):
            sentence.output = output
        sentences = [sentence for group in groups for sentence in group]
        translate_masked(self.decoder, {s.masked: s.output for s in sentences if s.masked})
        for sentence in sentences:
            _finish_sentence(sentence)
        return groups

    def _join_sentences(
        self, paragraphs: list[Paragraph], groups: list[list[Sentence]]
    ) -> list[Output]:
        """Returns each paragraph's candidates, with its tags in them and its spans still masked."""
        pairs = {
            (sentences[index].source, candidate.text): None
            for paragraph, sentences in zip(paragraphs, groups, strict=True)
            if paragraph.tags
            for index in find_tagged_parts(paragraph)
            for candidate in sentences[index].output.candidates
        }
        alignments = dict(zip(pairs, self.align(list(pairs)), strict=True)) if pairs else {}
        return list(map(partial(_join_paragraph, alignments), paragraphs, groups))

    def _prepare_sentences(
        self, paragraph: Paragraph, prefix: list[int], seed: int
    ) -> list[Sentence]:
        sentences, table, n_best = [], paragraph.table, self.decoder.config.n_best
        for index, (_, text, is_literal) in enumerate(paragraph.parts):
            if (
                self.parser.memory
                and not is_literal
                and (match := self._find_in_memory(text, table))
            ):
                sentence = Sentence(text, copy_text(match, n_best).add_flag("memory"))
            elif is_literal or not (has_letters(text) or self.decoder.is_raw):
                sentence = Sentence(text, copy_text(text, n_best))
            else:
                sentence = self._mask_sentence(
                    TextRequest(text, prefix, (seed + index) % 2**31), table
                )
                prefix = [] if has_letters(text) else prefix
            sentences.append(sentence)
        return sentences

    def _find_in_memory(self, text: str, table: SpanTable) -> str | None:
        """A stored translation has no place for a document's tag."""
        has_tags = any(not table[reference].source for reference in REFERENCE.findall(text))
        return None if has_tags else self.parser.memory.get(table.restore_source(text))

    def _mask_sentence(self, request: TextRequest, table: SpanTable) -> Sentence:
        sentence = Sentence(request.text, Output([]))
        is_upper_case = (
            not self.decoder.is_raw and not request.prefix and _is_upper_case(request.text)
        )
        before, text, after = self.parser.mask_sentence(request.text, table, is_upper_case)
        if request.prefix:
            before, text = "", before + text
        sentence.margins, model = (before, after), self.decoder.model
        if is_upper_case:
            sentence.is_upper_case, text = True, _convert_to_sentence_case(text, model.source)
        sentence.request = request._replace(text=text)
        if (characters := self.parser.characters) and needs_masking(text):
            languages = model.languages
            sentence.masked = MaskedSentence(
                sentence.request, table, languages, characters.can_encode
            )
            sentence.request = sentence.masked.make_request()
        return sentence


def _finish_sentence(sentence: Sentence) -> None:
    output = sentence.masked.output if sentence.masked else sentence.output
    if sentence.is_upper_case:
        output = output.map_texts(str.upper).add_flag("upper_case")
    sentence.output = join_outputs([output], sentence.margins) if any(sentence.margins) else output


def _join_paragraph(
    alignments: dict[tuple[str, str], Alignment], paragraph: Paragraph, sentences: list[Sentence]
) -> Output:
    separators = [*(part.separator for part in paragraph.parts), paragraph.trailing_space]
    if separators == ["", ""] and not paragraph.tags:
        return sentences[0].output
    output = join_outputs([sentence.output for sentence in sentences], separators)
    for rank, candidate in enumerate(output.candidates if paragraph.tags else ()):
        pairs = [(s.source, s.output.candidates[rank].text) for s in sentences]
        if all(source == target for source, target in pairs):
            output.candidates[rank] = candidate._replace(text=paragraph.text)
            continue
        aligned = [alignments.get(pair) or align_by_position(*pair) for pair in pairs]
        text = insert_tags(paragraph, [target for _, target in pairs], aligned)
        output.candidates[rank] = candidate._replace(text=text + paragraph.trailing_space)
    return output


def _make_translation(
    number: int, line: str, paragraph: Paragraph, sentences: list[Sentence], output: Output
) -> Translation:
    table, flags = paragraph.table, output.flags
    pairs = ((s.source, s.output.candidates[0].text) for s in sentences if s.request)
    return Translation(
        number,
        line,
        (output.map_texts(table.restore_text) if table.spans else output).candidates,
        split="split" in flags or sum(not part.is_literal for part in paragraph.parts) > 1,
        too_long="too_long" in flags,
        capped="capped" in flags,
        suspect="suspect" in flags,
        protected=tuple(span.source for span in table.spans.values()),
        repairs=tuple(name for name in REPAIRS if name in flags) if flags else (),
        sentences=tuple((table.restore_source(a), table.restore_text(b)) for a, b in pairs),
    )


def _is_upper_case(text: str) -> bool:
    return text.isupper() and sum(map(str.isupper, text)) >= _MIN_UPPER_CASE_LETTERS


def _convert_to_sentence_case(text: str, language: str) -> str:
    text = text.lower()
    text = _ENGLISH_PRONOUN.sub("I", text) if normalize_language(language) == "en" else text
    return re.sub(r"\w", lambda match: match[0].upper(), text, count=1)
