"""The demo corpus matches its generator, and its German is grammatical."""

import re

import pytest

from data import make_demo as demo
from data.make_demo import ACCUSATIVE, DATIVE, NOMINATIVE, Clause, NounPhrase, inflect_phrase


def read_split(name):
    english, german = (
        (demo.OUTPUT_DIRECTORY / f"{name}.{language}").read_text(encoding="utf-8").splitlines()
        for language in ("en", "de")
    )
    return list(zip(english, german, strict=True))


@pytest.fixture(scope="module")
def splits():
    return {name: read_split(name) for name in ("train", "val", "test")}


@pytest.fixture(scope="module")
def pairs(splits):
    return [pair for split in splits.values() for pair in split]


def test_write_corpus_matches_committed_files(tmp_path):
    demo.write_corpus(tmp_path)
    written = sorted(tmp_path.iterdir())
    assert len(written) == 6
    for path in written:
        # By lines, because git may check the files out with Windows line ends.
        committed = (demo.OUTPUT_DIRECTORY / path.name).read_bytes().splitlines()
        is_current = path.read_bytes().splitlines() == committed
        assert is_current, f"{path.name} is stale: run python data/make_demo.py"


def test_make_splits_uses_only_random_method(monkeypatch):
    monkeypatch.setattr(demo, "SPLIT_SIZES", {"train": 300})
    expected, full_random = demo.make_splits(), demo.Random

    class OnlyRandom:
        def __init__(self, seed):
            self.random = full_random(seed).random

    monkeypatch.setattr(demo, "Random", OnlyRandom)
    assert demo.make_splits() == expected


def test_splits_have_no_duplicate_sentences(splits, pairs):
    assert [len(split) for split in splits.values()] == [8000, 200, 200]
    assert len({en for en, _ in pairs}) == len({de for _, de in pairs}) == len(pairs)


def test_training_split_covers_held_out_vocabulary(splits):
    def get_words(split):
        return set(re.findall(r"\w+", " ".join(f"{en} {de}" for en, de in split)))

    assert get_words(splits["val"] + splits["test"]) <= get_words(splits["train"])


def test_training_split_contains_documented_examples(splits):
    assert ("The dog sleeps.", "Der Hund schläft.") in splits["train"]
    assert ("A dog runs.", "Ein Hund rennt.") in splits["train"]


def test_sentence_lengths_span_three_to_twelve_words(pairs):
    assert {len(en.split()) for en, _ in pairs} == set(range(3, 13))


def test_english_indefinite_article_matches_next_letter(pairs):
    assert not [en for en, _ in pairs if re.search(r"\b(a [aeiou]|an [^aeiou])", en.lower())]


def test_german_eat_verb_matches_subject(pairs):
    for en, de in pairs:
        if eater := re.search(r"(\w+) eats", en):
            assert ("frisst" if eater[1] in ("dog", "cat", "horse") else " isst") in de


@pytest.mark.parametrize(
    ("phrase", "nominative", "accusative", "dative"),
    [
        (("the", "old", "dog"), "der alte Hund", "den alten Hund", "dem alten Hund"),
        (("the", "old", "cat"), "die alte Katze", "die alte Katze", "der alten Katze"),
        (("the", "old", "egg"), "das alte Ei", "das alte Ei", "dem alten Ei"),
        (("the", "old", "egg", True), "die alten Eier", "die alten Eier", "den alten Eiern"),
        (("a", "tired", "boy"), "ein müder Junge", "einen müden Jungen", "einem müden Jungen"),
        (("a", "young", "woman"), "eine junge Frau", "eine junge Frau", "einer jungen Frau"),
        (("a", "new", "book"), "ein neues Buch", "ein neues Buch", "einem neuen Buch"),
        (("my", "red", "ball", True), *["meine roten Bälle"] * 2, "meinen roten Bällen"),
        (("two", "small", "girl", True), *["zwei kleine Mädchen"] * 2, "zwei kleinen Mädchen"),
        (("", "cold", "tea"), "kalter Tee", "kalten Tee", "kaltem Tee"),
        (("", "cold", "milk"), "kalte Milch", "kalte Milch", "kalter Milch"),
        (("", "cold", "water"), "kaltes Wasser", "kaltes Wasser", "kaltem Wasser"),
    ],
)
def test_inflect_phrase_declines_by_case(phrase, nominative, accusative, dative):
    forms = [
        inflect_phrase(NounPhrase(*phrase), case).de for case in (NOMINATIVE, ACCUSATIVE, DATIVE)
    ]
    assert forms == [nominative, accusative, dative]


MAN = NounPhrase("a", "old", "man")
CHILDREN = NounPhrase("the", "", "child", plural=True)
APPLE = inflect_phrase(NounPhrase("a", "", "apple"), ACCUSATIVE)
IN_THE_GARDEN = inflect_phrase(NounPhrase("the", "", "garden"), DATIVE, "in")
MAN_EATS = Clause(MAN, demo.EAT, (APPLE,))
MAN_WANTS_TO_EAT = MAN_EATS._replace(modal=demo.WANT)
CHILDREN_PLAY = Clause(CHILDREN, demo.PLAY, (IN_THE_GARDEN,))
CHILDREN_ARE_TIRED = Clause(CHILDREN, demo.BE, (demo.Pair("tired", "müde"),))

SENTENCES = [
    (
        demo.make_statement(MAN_EATS),
        "An old man eats an apple.",
        "Ein alter Mann isst einen Apfel.",
    ),
    (
        demo.make_statement(Clause(MAN, demo.GIVE, (inflect_phrase(CHILDREN, DATIVE), APPLE))),
        "An old man gives the children an apple.",
        "Ein alter Mann gibt den Kindern einen Apfel.",
    ),
    (
        demo.make_statement(MAN_WANTS_TO_EAT),
        "An old man wants to eat an apple.",
        "Ein alter Mann will einen Apfel essen.",
    ),
    (
        demo.make_adverb_first("today", CHILDREN_PLAY),
        "Today the children play in the garden.",
        "Heute spielen die Kinder im Garten.",
    ),
    (
        demo.make_adverb_first("now", CHILDREN_PLAY._replace(modal=demo.CAN)),
        "Now the children can play in the garden.",
        "Jetzt können die Kinder im Garten spielen.",
    ),
    (
        demo.make_subordinate_last(
            Clause(MAN, demo.SING), demo.make_subordinate_clause("because", CHILDREN_ARE_TIRED)
        ),
        "An old man sings because the children are tired.",
        "Ein alter Mann singt, weil die Kinder müde sind.",
    ),
    (
        demo.make_subordinate_first(
            demo.make_subordinate_clause("when", MAN_WANTS_TO_EAT), Clause(CHILDREN, demo.WAIT)
        ),
        "When an old man wants to eat an apple, the children wait.",
        "Wenn ein alter Mann einen Apfel essen will, warten die Kinder.",
    ),
    (
        demo.make_question(MAN_EATS),
        "Does an old man eat an apple?",
        "Isst ein alter Mann einen Apfel?",
    ),
    (
        demo.make_question(CHILDREN_PLAY),
        "Do the children play in the garden?",
        "Spielen die Kinder im Garten?",
    ),
    (
        demo.make_question(MAN_WANTS_TO_EAT),
        "Does an old man want to eat an apple?",
        "Will ein alter Mann einen Apfel essen?",
    ),
    (
        demo.make_question(Clause(CHILDREN, demo.SLEEP, modal=demo.MUST)),
        "Must the children sleep?",
        "Müssen die Kinder schlafen?",
    ),
    (demo.make_question(CHILDREN_ARE_TIRED), "Are the children tired?", "Sind die Kinder müde?"),
]


@pytest.mark.parametrize(("pair", "english", "german"), SENTENCES)
def test_sentence_builders_order_words(pair, english, german):
    assert pair == (english, german)
