import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxformer.data.lines import clean_line
from jaxformer.translation.segmentation import split_sentences, split_to_fit

PROSE = st.lists(
    st.sampled_from([*"aB3ßİ你ก😀.!?。…\"'„“«»()", ". ", " ", "Dr. ", " The ", "? "])
    | st.characters(),
    max_size=40,
).map(lambda parts: clean_line("".join(parts)))


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["The dog sleeps.", "Does it?", "Yes!"]),
        ("en", ["Dr. Smith jumped 3.5 m and won.", "He left."]),
        ("en", ["The U.S. Army and J. K. Rowling met at 5 p.m. on Monday."]),
        ("en", ['"Why?" he asked.']),
        ("en", ['"Stop!" John said.']),
        ("en", ["\"It's late.", "We can't stay.", "(Nobody can.)", 'Go home."', "He left."]),
        ("en", ["the dog sleeps.", "dr. smith runs."]),
        ("fr", ["Il dit : « Je pars. » Puis il part.", "Elle reste."]),
        ("en", ["See www.example.com.Then go."]),
        ("en", ["He was 19.", "She was 20."]),
        ("de", ["Im 19. Jahrhundert kam z. B. Dr. Müller.", "Es war 1850.", "Er ging."]),
        ("deu", ["Im 19. Jahrhundert kam er.", "Er ging."]),
        ("fr", ["M. Dupont est là.", "Il part."]),
        ("ger", ["Er kommt am 9.11. (Montag) zu uns.", "Gut."]),
        ("pt-BR", ["O Sr. Silva chegou.", "Ele saiu."]),
        ("src", ["The dog sleeps.", "The cat runs."]),
    ],
)
def test_split_sentences_finds_boundaries(language, sentences):
    assert split_sentences(" ".join(sentences), language) == sentences


def test_split_sentences_finds_boundary_without_space():
    sentences = ["The train was late.", "We missed it!", "I left Berlin.", "Nobody was happy."]
    assert split_sentences("".join(sentences), "en") == sentences


def test_split_sentences_handles_unspaced_script():
    assert split_sentences("你好。再见！", "zh") == ["你好。", "再见！"]


def test_split_to_fit_prefers_punctuation_to_spaces():
    chunks = split_to_fit("one two, three four five six", lambda text: len(text) <= 20)
    assert chunks == ["one two,", "three four five six"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(PROSE, st.sampled_from(["en", "de", "zh", "ar", "ru", "xx"]))
def test_segmentation_preserves_all_text(line, language):
    for parts in (split_sentences(line, language), split_to_fit(line, lambda text: len(text) < 5)):
        assert "".join(parts).replace(" ", "") == line.replace(" ", "")
        assert all(parts) or not line
