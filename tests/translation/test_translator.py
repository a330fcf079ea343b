"""The translator's text processing, with a fake engine."""

import unicodedata
from dataclasses import replace
from itertools import count, islice
from threading import Event

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxformer import Translator, UserError
from jaxformer.config import DecodeConfig
from jaxformer.data.lines import clean_line
from jaxformer.tokenizer.sentencepiece import clean_output
from jaxformer.translation import batching
from jaxformer.translation.results import MAX_WARNINGS_PER_MESSAGE

LONG_SENTENCE = "The dog sleeps" + ", and the cat sleeps" * 30 + "."


def test_translate_passes_through_lines_without_words(echo_translator):
    assert echo_translator.translate(["a", "", "-", " \t", "😀 ...", "b"]) == [
        "a",
        "",
        "-",
        "",
        "😀 ...",
        "b",
    ]
    assert echo_translator.engine.sources == ["a", "b"]
    assert echo_translator.translate([]) == []
    assert echo_translator.translate_detailed("-")[0].score is None


def test_translate_treats_string_as_one_line(echo_translator):
    assert echo_translator.translate("The dog sleeps.") == "The dog sleeps."
    assert len(echo_translator.translate_detailed("The dog sleeps.")) == 1


def test_translate_normalizes_whitespace_and_unicode(echo_translator):
    line = unicodedata.normalize("NFD", "\ufeffDer Bär\tist\u2028müde. \r\n")
    assert echo_translator.translate([line]) == ["Der Bär ist müde."]


def test_translate_splits_and_joins_sentences(echo_translator):
    line = "Dr. Smith sleeps. The dog runs 3.5 m today."
    (result,) = echo_translator.translate_detailed([line], beam=2, n_best=2)
    assert echo_translator.engine.sources == ["Dr. Smith sleeps.", "The dog runs 3.5 m today."]
    assert (result.split, result.too_long, result.capped) == (True, False, False)
    assert result.candidates == [(line, -1.0, -8.0), (line, -2.0, -16.0)]
    assert not echo_translator.translate_detailed([line], split=False)[0].split


def test_translate_joins_chinese_without_spaces(echo_translator, model):
    translator = Translator(replace(model, source="zh", target="zh"))
    assert translator.translate("你好。再见！") == "你好。再见！"
    assert len(echo_translator.engine.sources) == 2


@pytest.mark.parametrize("split", [True, False])
def test_translate_splits_long_sentence_into_chunks(echo_translator, caplog, split):
    short, long = echo_translator.translate_detailed(["a", LONG_SENTENCE], split=split)
    assert long.text == LONG_SENTENCE
    assert (short.too_long, long.too_long) == (False, True)
    assert all(chunk[-1] in ",." for chunk in echo_translator.engine.sources[1:])
    assert caplog.messages == ["Line 2: too long for the model, so translated in chunks."]


def test_translate_splits_long_word(echo_translator):
    assert echo_translator.translate("ş" * 500).replace(" ", "") == "ş" * 500


def test_warnings_name_first_lines_and_count_rest(echo_translator, caplog):
    echo_translator.translate(["a"] + ["The dog sleeps."] * 50, max_length=2)
    assert len(caplog.messages) == MAX_WARNINGS_PER_MESSAGE + 1
    assert caplog.messages[0].startswith("Line 2: the translation hit max_length")
    assert caplog.messages[-1].startswith("40 more lines")


def test_warn_false_sets_flags_without_logging(echo_translator, caplog):
    (result,) = echo_translator.translate_detailed([LONG_SENTENCE], max_length=2, warn=False)
    assert result.capped and result.too_long and not caplog.messages


def test_prefix_applies_to_first_sentence_only(echo_translator):
    assert echo_translator.translate(["It is. He is.", ""], prefix="Der") == [
        "Der It is. He is.",
        "",
    ]
    assert echo_translator.translate(["a", "b", "c"], prefix=["Der", "", "Die"]) == [
        "Der a",
        "b",
        "Die c",
    ]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["a", "b"], {"prefix": ["x"]}, "fewer prefixes"),
        (["a"], {"prefix": ["x", "y"]}, "more prefixes"),
        (["a"], {"prefix": LONG_SENTENCE}, "at most 46"),
        (["a"], {"beem": 5}, "Did you mean beam"),
        (["a"], {"beam": 0}, "at least 1 and at most 64"),
        (["a"], {"top_k": 5}, "need sample"),
        (["a", None], {}, "Line 2 is NoneType"),
        (["a" * 100_001], {}, "limit of 100,000"),
    ],
)
def test_translate_rejects_invalid_arguments(echo_translator, lines, options, message):
    with pytest.raises(UserError, match=message):
        echo_translator.translate(lines, **options)


def test_decode_options_override_model_settings(echo_translator, model):
    beam = Translator(replace(model, decode=DecodeConfig(beam=4, n_best=2, length_penalty=0.6)))
    assert beam.make_decode_config().beam == 4
    assert beam.make_decode_config(beam=1) == DecodeConfig(length_penalty=0.6)
    assert beam.make_decode_config(sample=True).beam == 1
    sampler = Translator(replace(model, decode=DecodeConfig(sample=True, top_k=5)))
    assert sampler.make_decode_config(beam=3) == DecodeConfig(beam=3)


def test_seeds_depend_on_line_and_sentence_but_not_on_batch(echo_translator, monkeypatch):
    def collect_seeds():
        echo_translator.engine.calls.clear()
        echo_translator.translate(["It is. It is."] * 10, sample=True)
        return [
            request.seed for requests, _ in echo_translator.engine.calls for request in requests
        ]

    expected = collect_seeds()
    monkeypatch.setattr(batching, "MAX_BATCH_LINES", 3)
    assert collect_seeds() == expected
    assert len(echo_translator.engine.calls) == 4 and len(set(expected)) == 20


def test_stream_reads_one_batch_at_a_time(echo_translator):
    numbers = count()
    first = islice(echo_translator.stream(str(number) for number in numbers), 2)
    assert [result.text for result in first] == ["0", "1"]
    assert next(numbers) == batching.MAX_BATCH_LINES


def test_progress_sums_to_line_count(echo_translator):
    progress = []
    echo_translator.translate(["It is. He is. She is.", ""], progress=progress.append)
    echo_translator.translate([""], progress=progress.append)
    assert sum(progress) == pytest.approx(3)


def test_streaming_batcher_yields_partial_and_full_batches():
    answered, filled = Event(), Event()

    def produce_lines():
        yield "first"
        assert answered.wait(10)
        yield from ["line"] * batching.MAX_BATCH_LINES
        filled.set()
        yield "last"
        raise UserError("bad byte")

    batches = iter(batching.StreamingBatcher(produce_lines()))
    assert next(batches) == ["first"]
    answered.set()
    assert filled.wait(10)
    assert len(next(batches)) == batching.MAX_BATCH_LINES
    assert next(batches) == ["last"]
    with pytest.raises(UserError, match="bad byte"):
        next(batches)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.text(st.characters() | st.sampled_from(". A\n\r\ud800"), max_size=80)))
def test_translate_preserves_line_count_and_letters(echo_translator, lines):
    def get_letters(text):
        return sorted(c for c in unicodedata.normalize("NFD", clean_output(text)) if c.isalnum())

    translations = echo_translator.translate(lines, warn=False)
    assert len(translations) == len(lines)
    for line, translation in zip(lines, translations, strict=True):
        assert len(translation.encode().decode().splitlines()) <= line.count("\n") + 1
        assert get_letters(translation) == get_letters(clean_line(line))
