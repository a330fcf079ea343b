"""Translates a sentence so that each of its spans is in the result exactly once.

1. The model reads a surrogate in the place of each span: a natural form, or a placeholder.
2. The output must have each surrogate once, and each number's value.
3. A span that fails gets its next surrogate, a number that fails becomes a span, and the sentence
   is translated again.
4. If no surrogate is left, the text between the spans is translated. That cannot lose a span.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import count

import regex

from jaxformer.languages import LanguagePair
from jaxformer.translation.decoding import Output, TextDecoder, TextRequest, join_outputs
from jaxformer.translation.protection.numbers import check_numbers, format_number
from jaxformer.translation.protection.numerals import NUMBER
from jaxformer.translation.protection.spans import (
    REFERENCE,
    WORD_CHARACTER,
    Span,
    SpanTable,
    Surrogate,
)
from jaxformer.translation.results import Candidate
from jaxformer.translation.segmentation import has_letters

MAX_ATTEMPTS = 4
MAX_SURROGATES = 50
"""No model copies more, so such a sentence is translated in fragments at once."""
_WORD_CHARACTER = regex.compile(WORD_CHARACTER)
_NUMBER_OR_NAME = re.compile(  # A380 and 3:30 p.m. are masked whole.
    r"(?P<name>\b[A-Za-z]++\d[A-Za-z\d]*|\b\d\d?(?:[.:]\d\d)? ?(?:[ap]m\b|[ap]\.m\.))"
    rf"|\d\d?:\d\d(?!\d)|{NUMBER.pattern}"
)
_DIGIT = re.compile(r"\d")
_FRAGMENT = regex.compile(r"(\P{L}*)(.*?)([^\p{L}\p{M}]*)", regex.DOTALL)


class MaskedSentence:
    """One sentence's attempts, and the verified candidates that they have given."""

    def __init__(
        self,
        request: TextRequest,
        table: SpanTable,
        languages: LanguagePair,
        can_encode: Callable[[str], bool],
    ) -> None:
        self.output = Output([])
        self._request, self._table, self._languages = request, table, languages
        self._can_encode = can_encode
        self._failure_counts: Counter[str] = Counter()
        self._surrogates: dict[str, Surrogate] = {}
        self._padding: dict[str, tuple[bool, bool]] = {}
        """Whether a space was inserted before, and after, each surrogate."""
        self._repairs: set[str] = set()

    def make_request(self) -> TextRequest | None:
        """Returns the next attempt, or None if a span has failed with all of its surrogates."""
        text, self._surrogates = self._request.text, {}
        if not has_letters(text):  # Only spans and numbers: there is nothing to read.
            return self._request
        if len(references := REFERENCE.findall(text)) > MAX_SURROGATES:
            return None
        known_text = self._table.restore_source(text)
        names = (name for n in count(1) if (name := f"X{n}") not in known_text)
        numbers = (str(n) for n in count(417, 37) if str(n) not in known_text)
        for reference in references:
            span = self._table[reference]
            placeholders = [next(names), next(numbers)][:: -1 if span.kind == "number" else 1]
            surrogates = [s for s in span.surrogates if s.shown and self._can_encode(s.shown)]
            surrogates += [Surrogate(placeholder, placeholder) for placeholder in placeholders]
            if self._failure_counts[reference] >= len(surrogates):
                return None
            self._surrogates[reference] = surrogates[self._failure_counts[reference]]
        return self._request._replace(text=REFERENCE.sub(self._show_span, text))

    def add_output(self, output: Output, n_best: int) -> None:
        """Keeps the candidates that verify, unless the first result would not be the best one."""
        if output.candidates[0].score is None and not self._surrogates:  # It was copied.
            self.output = output
            return
        failed: set[str] = set()
        missing_numbers: set[int] = set()
        for candidate in output.candidates:
            restored, failed_references = self._restore_spans(candidate.text)
            text, missing = check_numbers(self._request.text, restored, self._languages)
            if failed_references:
                failed |= failed_references
            elif missing:
                missing_numbers.update(missing)
            else:
                self._repairs |= {"number"} if text != restored else set()
                self._add_candidate(candidate._replace(text=text), output, n_best)
            if not self.output.candidates:
                break
        self._failure_counts.update(failed)
        self._mask_numbers(missing_numbers)

    def split_fragments(self) -> list[TextRequest]:
        """Masks all numbers, and returns the text between the spans."""
        self._mask_numbers({match.start() for match in NUMBER.finditer(self._request.text)})
        texts = [words for _, words, _ in self._find_fragments()]
        return self._request.split(texts)

    def add_fragments(self, outputs: list[Output], n_best: int) -> None:
        """Joins `outputs`, the translations of `split_fragments`, with the spans between them."""
        separators = [""]
        references = [*REFERENCE.findall(self._request.text), ""]
        for (before, _, after), reference in zip(self._find_fragments(), references, strict=True):
            separators[-1] += before
            separators.append(after + reference)
        # The source's punctuation stays, so a full stop that the model has added must go.
        trimmed = [output.map_texts(lambda text: text.rstrip(" .!?。")) for output in outputs]
        output = join_outputs(trimmed, separators)
        self._repairs.add("fragments")
        for candidate in output.candidates:
            self._add_candidate(candidate, output, n_best)

    def _find_fragments(self) -> Iterator[tuple[str, ...]]:
        """Yields the text between two spans as leading non-letters, words, and trailing ones."""
        for fragment in REFERENCE.split(self._request.text):
            match = _FRAGMENT.fullmatch(fragment)
            yield match.groups() if match else ("", fragment, "")

    def _add_candidate(self, candidate: Candidate, output: Output, n_best: int) -> None:
        if not self.output.candidates:
            self.output = Output([], output.flags | self._repairs)
        if len(self.output.candidates) < n_best:
            self.output.candidates.append(candidate)

    def _show_span(self, match: re.Match) -> str:
        """A surrogate that touches a word or another span would not be found in the output."""
        shown = self._surrogates[match[0]].shown
        before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
        is_suffix = shown.isdecimal() and after.isalpha()  # As in 5th or 10km.
        pad_before = _is_word(before) and _is_word(shown[0])
        pad_after = bool(REFERENCE.match(after)) or (_is_word(after) and _is_word(shown[-1]))
        self._padding[match[0]] = pad_before, pad_after and not is_suffix
        return " " * pad_before + shown + " " * (pad_after and not is_suffix)

    def _restore_spans(self, text: str) -> tuple[str, set[str]]:
        """Replaces the surrogates with references. Also returns the references that failed."""
        references, failed = defaultdict(list), set()
        for reference, surrogate in self._surrogates.items():
            references[surrogate.expected].append(reference)
        for expected in sorted(references, key=len, reverse=True):
            group = references[expected]
            is_term = all(self._table[reference].kind == "term" for reference in group)
            ranges = list(_find_occurrences(expected, text, ignore_case=is_term))
            # A term may also be the translation of another word.
            if len(ranges) < len(group) or (len(ranges) > len(group) and not is_term):
                failed.update(group)
                continue
            for reference, (start, end) in reversed(list(zip(group, ranges, strict=False))):
                text = text[:start] + reference + text[end:]
        positional = [key for key in self._surrogates if self._table[key].kind == "positional"]
        if not failed and positional != sorted(positional, key=text.index):
            failed.update(positional)
        for reference, (pad_before, pad_after) in self._padding.items():
            text = text.replace(f" {reference}", reference) if pad_before else text
            text = text.replace(f"{reference} ", reference) if pad_after else text
        return text, failed

    def _mask_numbers(self, offsets: set[int]) -> None:
        text, starts = self._request.text, sorted(offsets)

        def mask_match(match: re.Match) -> str:
            if bisect_left(starts, match.start()) == bisect_left(starts, match.end()):
                return match[0]
            self._repairs.add("number")
            if match["name"]:
                return self._table.add_span(Span("word", match[0], match[0]))
            output = format_number(
                match[0], text[max(match.start() - 20, 0) : match.start()], self._languages
            )
            return self._table.add_span(Span("number", match[0], output))

        if starts:
            self._request = self._request._replace(text=_NUMBER_OR_NAME.sub(mask_match, text))


def needs_masking(text: str) -> bool:
    return bool(REFERENCE.search(text) or _DIGIT.search(text))


def translate_masked(decoder: TextDecoder, first_outputs: dict[MaskedSentence, Output]) -> None:
    """Sets the `output` of each sentence, given the output for its first request, if any."""
    n_best, sentences = decoder.config.n_best, list(first_outputs)
    attempts = [
        (sentence, output) for sentence, output in first_outputs.items() if output.candidates
    ]
    for remaining_attempts in reversed(range(MAX_ATTEMPTS)):
        retries = []
        for sentence, output in attempts:
            sentence.add_output(output, n_best)
            is_complete = len(sentence.output.candidates) >= min(n_best, len(output.candidates))
            if not is_complete and remaining_attempts and (request := sentence.make_request()):
                retries.append((sentence, request))
        # Greedy search that has failed twice has mostly dropped a clause, which a beam keeps.
        retry_decoder = decoder if remaining_attempts == MAX_ATTEMPTS - 1 else decoder.with_beam()
        outputs = retry_decoder.decode([request for _, request in retries])
        attempts = [
            (sentence, output) for (sentence, _), output in zip(retries, outputs, strict=True)
        ]
    unfinished = [sentence for sentence in sentences if len(sentence.output.candidates) < n_best]
    groups = decoder.decode_groups([sentence.split_fragments() for sentence in unfinished])
    for sentence, outputs in zip(unfinished, groups, strict=True):
        sentence.add_fragments(outputs, n_best)


def _is_word(character: str) -> bool:
    return _WORD_CHARACTER.match(character) is not None


def _find_occurrences(expected: str, text: str, ignore_case: bool) -> Iterator[tuple[int, int]]:
    """Yields the ranges of `expected` in `text` that are not part of a longer word or number."""
    pattern = re.escape(expected)
    if is_number := expected.isdecimal():
        pattern = rf"(?<!\d)(?<!\d[.,]){pattern}(?![.,]?\d)"
    for match in re.finditer(pattern, text, re.IGNORECASE if ignore_case else 0):
        start, end = match.span()
        joins_before = _is_word(expected[0]) and _is_word(text[:start][-1:])
        joins_after = _is_word(expected[-1]) and _is_word(text[end : end + 1]) and not is_number
        if not joins_before and not joins_after:
            yield start, end
