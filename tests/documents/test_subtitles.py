import re

import pytest

from jaxformer.documents import parse_document
from jaxformer.errors import UserError
from tests.documents.translators import (
    describe_segments,
    make_hostile_translator,
    make_template_translator,
    translate,
)

SRT = """1
00:00:01,000 --> 00:00:03,500  X1:1 X2:2
{\\an8}i never thought that
we <b>would</b>

2
00:00:03,600 --> 00:00:05,000
<i>find the house.</i>

7
00:00:06,000 --> 00:00:07,000
<i>- where to?</i>
- home.

8
00:01:14,250 --> 00:01:16,900
♪ happy birthday ♪
"""
VTT = """WEBVTT - a title
Language: en

NOTE a comment
on two lines

STYLE
::cue { color: red }

intro
00:01.000 --> 00:03.000 align:start
<v Ann>fish &amp; <c.loud>chips</c> <00:02.000>now

00:03.000 --> 00:04.000
<v Bob>no thanks
"""
TWO_CUES = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:02,000 --> 00:00:03,000\n{}\n"


def test_srt_joins_sentences_across_lines_and_cues():
    assert describe_segments(SRT, "srt") == [
        "i never thought that we [would] |find the house.",
        "where to?",
        "home.",
        "happy birthday",
    ]
    late = TWO_CUES.format("a", "b").replace("02,000 --> 00:00:03", "09,000 --> 00:00:10")
    assert describe_segments(late, "srt") == ["a", "b"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_srt_rewrites_only_cue_text(newline):
    expected = re.sub(r"<.*?>|\{.*?\}", lambda match: match[0].lower(), SRT.upper())
    expected = expected.replace("THOUGHT THAT\nWE", "THOUGHT\nTHAT WE")
    source = "\ufeff" + SRT.replace("\n", newline)
    assert translate(source, "srt") == "\ufeff" + expected.replace("\n", newline)
    assert translate(source, "srt", list) == source


def test_vtt_keeps_metadata_voices_and_timestamps():
    expected = VTT.replace(": en", ": de").replace("no thanks", "NO THANKS")
    for word in ("fish", "chips", "now"):
        expected = expected.replace(word, word.upper())
    assert translate(VTT, "vtt") == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (("eins ", 0, "zwei drei"), ("eins", "zwei drei")),
        (("eins zwei drei vier", 0, "."), ("eins zwei", "drei vier.")),
        ((0, "私は学生です"), ("私は学", "生です")),
        (("eins", 0, ", zwei"), ("eins,", "zwei")),
        (("eins", 0), ("eins", "eins")),
    ],
)
def test_srt_leaves_no_cue_empty(template, expected):
    output = translate(TWO_CUES.format("one", "two"), "srt", make_template_translator(*template))
    assert output == TWO_CUES.format(*expected)


@pytest.mark.parametrize(("source", "format"), [(SRT, "srt"), (VTT, "vtt")], ids=["srt", "vtt"])
def test_subtitles_keep_structure_with_hostile_translations(source, format):
    def describe_structure(text):
        blocks = [block.partition("-->") for block in text.split("\n\n")]
        cues = [(start, *rest.split("\n", 1)) for start, arrow, rest in blocks if arrow]
        assert all(cue[2].strip() and "-->" not in cue[2] for cue in cues)
        tags = sorted(re.findall(r"<[^ \d][^<>]*>|<00:02.000>|\{\\.*?\}", text))
        return len(blocks), [cue[:2] for cue in cues], tags

    for seed in range(100):
        output = translate(source, format, make_hostile_translator(seed))
        assert describe_structure(output) == describe_structure(source), output


@pytest.mark.parametrize(
    ("source", "format", "line"),
    [
        ("Just text.\n", "srt", 1),
        (SRT.replace("03,600 -->", "03,600 ->"), "srt", 6),
        (SRT + "\n9\n00:02:", "srt", 19),
        (SRT, "vtt", 1),
    ],
)
def test_subtitles_refuse_malformed_file(source, format, line):
    with pytest.raises(UserError, match=f"line {line}: "):
        parse_document(source.encode(), format)
