import pytest

from jaxformer import Translator
from jaxformer.translation.unknown_tokens import UnknownTokenResolver
from tests.fixtures.models import load_pretrained_or_skip, translate_with_hf


@pytest.mark.huggingface
def test_published_t5_keeps_letters_spans_and_values():
    name = "google-t5/t5-small"
    translator = Translator(load_pretrained_or_skip(name), devices=1)
    expected = {
        "Austria exports oil.": "Österreich exportiert Öl.",
        "Open the file.": "Öffnen Sie die Datei.",
        "Add ½ cup": "½ Tasse hinzufügen",
        "It is −5 °C in Łódź.": "Es ist −5 °C in Łódź.",
        "Hello {name}": "Hallo {name}",
        "I see <b>my brother</b>.": "Ich sehe <b>meinen Bruder</b>.",
        "THE SHOP IS CLOSED.": "DER SHOP IST GESCHLOSSEN.",
    }
    assert translator.translate(list(expected)) == list(expected.values())
    raw = translator.translate(list(expected), raw=True)[:2]
    prefix = translator.model.tokenizer.prefix
    assert raw == translate_with_hf(name, list(expected)[:2], prefix, max_length=30)
    assert raw[0] == "sterreich exportiert l."


def test_resolver_marks_unknown_token_without_candidate(model):
    tokenizer = model.tokenizer  # Its byte pieces spell every letter, so no letter is a candidate.
    (word, other), unknown = tokenizer.encode_target(["Der", "Hund"]), [tokenizer.unk_id]
    targets = [
        word[:-1] + unknown + other[:-1],
        other[:-1] + tokenizer.encode_target(["."])[0][:-1] + unknown,
    ]
    texts = UnknownTokenResolver(model, forcer=None).decode_targets([word] * 2, targets)
    assert texts == ["Der\ufffd Hund", "Hund .\ufffd"]
