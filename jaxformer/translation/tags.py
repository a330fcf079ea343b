"""Puts inline tags into a finished translation, around the words that the alignment points to.

The model never sees a tag, so tags cannot change the wording, and none can be lost.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from jaxformer.translation.alignment import Alignment, find_words
from jaxformer.translation.paragraphs import Paragraph

_MIN_WEIGHT = 0.5
"""A target word belongs inside a pair of tags if it attends this much to the words there."""
_GLUED_CUT_PENALTY = 0.5
"""For a marker between a word and its punctuation."""


@dataclass
class _Element:
    """A pair of tags or a marker, which encloses the source words from `start` up to `end`."""

    opening: str
    start: int
    end: int
    closing: str = ""
    children: list["_Element"] = field(default_factory=list)
    is_ordered: bool = False
    """Whether it is or has a marker. Markers keep their order."""
    target: tuple[int, int] = (0, 0)


def find_tagged_parts(paragraph: Paragraph) -> Iterator[int]:
    """Yields the index of each part with a tag inside it. Only these need the model's alignment."""
    positions, start = [position for position, _ in paragraph.tags], 0
    for index, part in enumerate(paragraph.parts):
        end = start + len(part.text) - part.text.count(" ")
        if bisect_right(positions, start) < bisect_left(positions, end):
            yield index
        start = end


def insert_tags(paragraph: Paragraph, targets: list[str], alignments: list[Alignment]) -> str:
    """Joins `targets`, the translation of each part, with the references of the tags in them."""
    text, words = "", []
    for part, target, alignment in zip(paragraph.parts, targets, alignments, strict=True):
        text += part.separator
        words += [(len(text) + start, len(text) + end) for start, end in alignment.target_words]
        text += target
    root = _build_tree(paragraph)
    root.target = 0, len(words)
    projector = _Projector(alignments, words)
    pieces, position = [], 0
    for element, is_closing, offset in _walk_tree(root, projector, words):
        offset = max(position, offset)
        pieces += [text[position:offset], element.closing if is_closing else element.opening]
        position = offset
    return "".join(pieces) + text[position:]


def _walk_tree(
    root: _Element, projector: "_Projector", words: list[tuple[int, int]]
) -> Iterator[tuple[_Element, bool, int]]:
    """Yields each element twice in target order, to open and to close it, with the text offset."""
    text_end = words[-1][1] if words else 0
    stack = [(root, False, text_end)]  # Not recursive, since a document may nest tags deeply.
    while stack:
        element, is_closing, parent_end = stack.pop()
        start, end = element.target
        start_offset = min(words[start][0], parent_end) if start < len(words) else parent_end
        end_offset = words[end - 1][1] if start < end else start_offset
        yield element, is_closing, end_offset if is_closing else start_offset
        if not is_closing:
            projector.place_children(element)
            children = sorted(element.children, key=lambda child: child.target)
            stack.append((element, True, parent_end))
            stack += [(child, False, end_offset) for child in reversed(children)]


def _build_tree(paragraph: Paragraph) -> _Element:
    """A pair of tags inside a word encloses the whole word."""
    lengths = (end - start for part in paragraph.parts for start, end in find_words(part.text))
    boundaries = [0, *accumulate(lengths)]
    stack = [_Element("", 0, len(boundaries) - 1)]
    for position, reference in paragraph.tags:
        kind, index = paragraph.table[reference].kind, bisect_right(boundaries, position) - 1
        if kind == "close":
            element = stack.pop()
            element.closing, element.end = reference, bisect_left(boundaries, position)
            element.is_ordered |= element.start == element.end
        else:
            element = _Element(reference, index, index, is_ordered=kind == "marker")
            stack[-1].children.append(element)
        stack[-1].is_ordered |= element.is_ordered
        if kind == "open":
            stack.append(element)
    return stack[0]


class _Projector:
    """Maps ranges of source words to ranges of target words, over all parts of a paragraph."""

    def __init__(self, alignments: list[Alignment], words: list[tuple[int, int]]) -> None:
        self._weights = [alignment.weights for alignment in alignments]
        self._source_starts = [0, *accumulate(len(a.source_words) for a in alignments)]
        self._target_starts = [0, *accumulate(len(a.target_words) for a in alignments)]
        is_glued = [a[1] == b[0] for a, b in pairwise(words)]
        self._cut_penalties = _GLUED_CUT_PENALTY * np.array([False, *is_glued, False])

    def place_children(self, parent: _Element) -> None:
        """Sets the `target` of each child, inside that of `parent` and apart from the others."""
        lower, upper = parent.target
        for child in (child for child in parent.children if child.is_ordered):
            child.target = self._find_target(child, parent, [(lower, upper)])
            lower = child.target[1]
        used = [child.target for child in parent.children if child.is_ordered]
        used = [(parent.target[0],) * 2, *used, (upper, upper)]
        # Short elements go first, so that a long one cannot take their words.
        unordered = (child for child in parent.children if not child.is_ordered)
        for child in sorted(unordered, key=lambda child: child.end - child.start):
            first, last = self._get_window(child)
            nearby = used[
                max(bisect_left(used, (first, 0)) - 1, 0) : bisect_left(used, (last + 1, 0)) + 1
            ]
            gaps = [(a[1], b[0]) for a, b in pairwise(nearby)]
            child.target = self._find_target(child, parent, gaps or [(upper, upper)])
            insort(used, child.target)

    def _find_target(
        self, element: _Element, parent: _Element, gaps: list[tuple[int, int]]
    ) -> tuple[int, int]:
        first, last = self._get_window(element)
        before = self._sum_weights_before(element.start, first, last)
        inside = self._sum_weights_before(element.end, first, last) - before
        best_score, best = -np.inf, (min(max(first, gaps[0][0]), gaps[0][1]),) * 2
        for lower, upper in gaps:
            start, end = max(lower, first), min(upper, last)
            if start > end or (start == end and element.start < element.end):
                continue
            window = slice(start - first, end - first)
            if element.start == element.end:
                scores = (
                    np.cumsum([0, *(before[window] - 0.5)]) - self._cut_penalties[start : end + 1]
                )
                cut = end if element.start == parent.end else start + int(scores.argmax())
                return (start, start) if element.start == parent.start else (cut, cut)
            if (element.start, element.end) == (parent.start, parent.end):
                score, left, right = float(end - start), 0, end - start
            else:
                score, left, right = _find_best_range(inside[window] - _MIN_WEIGHT)
            if score > best_score:
                best_score, best = score, (start + left, start + right)
        return best

    def _get_window(self, element: _Element) -> tuple[int, int]:
        """Returns the range of target words of the parts that `element` touches."""
        first = bisect_right(self._source_starts, element.start) - 1
        last = max(bisect_left(self._source_starts, element.end), first)
        return self._target_starts[first], self._target_starts[last]

    def _sum_weights_before(self, source_index: int, first: int, last: int) -> np.ndarray:
        """Returns the weight of each target word in a window on the words before `source_index`."""
        part = bisect_right(self._source_starts, source_index) - 1
        start = self._target_starts[part]
        sums = (np.arange(first, last) < start).astype(float)
        if count := source_index - self._source_starts[part]:
            weights = self._weights[part][:, :count].sum(axis=1)
            sums[start - first : start - first + len(weights)] = weights
        return sums


def _find_best_range(scores: np.ndarray) -> tuple[float, int, int]:
    """Returns the largest sum of a non-empty range of `scores`, its start and its end."""
    sums = np.cumsum([0, *scores])
    gains = sums[1:] - np.minimum.accumulate(sums[:-1])
    end = int(gains.argmax()) + 1
    return float(gains[end - 1]), int(sums[:end].argmin()), end
