import pytest

from jaxformer.translation.degeneration import is_degenerate

SENTENCE = "The old man reads the book in the garden."


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        (SENTENCE, "Der alte Mann liest das Buch im Garten.", False),
        (SENTENCE, "老人在花园里看书。", False),
        ("FAQ", "Häufig gestellte Fragen", False),
        ("Stop it, stop it, stop it, stop it", "Hör auf, hör auf, hör auf, hör auf, bitte", False),
        (SENTENCE, "Der Mann.", True),
        ("Hello", ".", True),
        ("Nice room.", "The hotel is very clean and the staff were very helpful.", True),
        (SENTENCE, "Der alte Mann und Mann und Mann und Mann liest.", True),
    ],
)
def test_is_degenerate(source, translation, expected):
    assert is_degenerate(source, translation) == expected


def test_translate_retries_degenerate_output_with_beam(echo_translator):
    engine = echo_translator.engine
    engine.rewrite = lambda text: text if engine.calls[-1][1].beam > 1 else text[:9]
    short, result = echo_translator.translate_detailed(["The dog.", SENTENCE])
    assert (result.text, result.repairs, result.suspect) == (SENTENCE, ("beam",), False)
    assert engine.sources[2:] == [SENTENCE] and not short.repairs


def test_translate_splits_sentence_whose_translation_exceeds_block_size(echo_translator):
    line = "The boy sees a cat, the man sees a dog, the girl sees a cat, the cat sees a boy."
    echo_translator.engine.rewrite = lambda text: text.replace("cat", "old red cat of a boy")
    (result,) = echo_translator.translate_detailed([line])
    assert result.text == line.replace("cat", "old red cat of a boy")
    assert (result.repairs, result.capped, result.too_long) == (("chunks",), False, False)


def test_translate_flags_persistent_runaway(echo_translator, caplog):
    echo_translator.engine.rewrite = lambda _: SENTENCE
    assert echo_translator.translate_detailed(["A dog."])[0].suspect
    assert caplog.messages == ["Line 1: the model's output was degenerate, even with a beam."]


@pytest.mark.parametrize("options", [{"raw": True}, {"sample": True}, {"max_length": 40}])
def test_translate_does_not_retry_raw_sampled_or_limited_output(echo_translator, options):
    echo_translator.engine.rewrite = lambda _: SENTENCE
    assert echo_translator.translate("A dog.", **options) == SENTENCE
    assert len(echo_translator.engine.calls) == 1
