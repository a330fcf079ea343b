"""Inline tags. The fake alignment is uniform, so words align by their spelling alone."""

import random

import pytest

from jaxformer.translation.markup import Tag


@pytest.fixture
def reversing_translator(echo_translator):
    echo_translator.engine.rewrite = lambda text: " ".join(reversed(text.split()))
    return echo_translator


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("the <b>old dog</b> runs", "runs <b>dog old</b> the"),
        ("<a>the <i>old</i> dog</a> <b>runs</b>", "<b>runs</b> <a>dog <i>old</i> the</a>"),
        ("<p>the dog</p>", "<p>dog the</p>"),
        ("<b>d</b>og runs", "runs <b>dog</b>"),
        ("the <b>{x}</b> runs now", "now runs <b>{x}</b> the"),
        ("<br>the dog<br/>", "<br>dog the<br/>"),
        ('<g id="1">3.<x/>660</g>', '<g id="1">3.<x/>660</g>'),
    ],
)
def test_tags_follow_their_words(reversing_translator, line, expected):
    assert reversing_translator.translate(line) == expected
    assert "<" not in "".join(reversing_translator.engine.sources)


def test_tag_may_span_sentences(echo_translator):
    echo_translator.engine.rewrite = lambda text: text.replace("boy", "small boy")
    line = "The boy <b>runs. The dog</b> sleeps.<br>A cat eats."
    expected = "The small boy <b>runs. The dog</b> sleeps. <br>A cat eats."
    assert echo_translator.translate(line) == expected


def make_segment(rng, ids, depth=0):
    segment = []
    for _ in range(rng.randrange(6)):
        kind = rng.choice(["text", "text", "pair" if depth < 3 else "text", "word", "marker"])
        if kind == "text":
            segment.append(
                rng.choice(["the dog ", " runs. A", "s", " ", "\n", "42", "<i>", "</i>"])
            )
        elif kind == "pair":
            id_ = next(ids)
            segment += [Tag("open", id_), *make_segment(rng, ids, depth + 1), Tag("close", id_)]
        else:
            segment.append(Tag(kind, next(ids)))
    return segment


def get_parents(segment):
    """Returns the enclosing pair of each pair and marker, and fails if pairs overlap."""
    stack, parents = [None], {}
    for tag in (item for item in segment if isinstance(item, Tag) and item.kind != "word"):
        if tag.kind == "close":
            assert stack.pop() == tag.id
        else:
            parents[tag.id] = stack[-1]
            stack += [tag.id] * (tag.kind == "open")
    return parents


def test_translate_segments_keeps_tags_nested_and_markers_ordered(reversing_translator):
    rng = random.Random(0)
    segments = [make_segment(rng, iter(range(10_000))) for _ in range(400)]
    for segment, result in zip(
        segments, reversing_translator.translate_segments(segments), strict=True
    ):
        tags, result_tags = (
            [x for x in items if isinstance(x, Tag)] for items in (segment, result)
        )
        assert sorted(result_tags) == sorted(tags)
        assert get_parents(result) == get_parents(segment)
        assert [t for t in result_tags if t.kind == "marker"] == [
            t for t in tags if t.kind == "marker"
        ]
