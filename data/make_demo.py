"""Generate the English-German demo corpus from a small grammar: `python data/make_demo.py`.

Each English sentence has exactly one German translation, and it is not a word-for-word
mapping: articles and adjectives inflect, and the verb moves.
"""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

SEED = 0
SPLIT_SIZES = {"train": 8000, "val": 200, "test": 200}
MAX_WORDS = 12
OUTPUT_DIRECTORY = Path(__file__).parent / "demo"

T = TypeVar("T")

# Inflection tables: a row for each case, a column for each gender and one for the plural.
NOMINATIVE, ACCUSATIVE, DATIVE = range(3)
MASCULINE, FEMININE, NEUTER, PLURAL = range(4)
DER = (("der", "die", "das", "die"), ("den", "die", "das", "die"), ("dem", "der", "dem", "den"))
EIN_ENDINGS = (("", "e", "", "e"), ("en", "e", "", "e"), ("em", "er", "em", "en"))
WEAK_ENDINGS = (("e", "e", "e", "en"), ("en", "e", "e", "en"), ("en", "en", "en", "en"))
MIXED_ENDINGS = (("er", "e", "es", "en"), ("en", "e", "es", "en"), ("en", "en", "en", "en"))
STRONG_ENDINGS = (("er", "e", "es", "e"), ("en", "e", "es", "e"), ("em", "er", "em", "en"))


class Pair(NamedTuple):
    en: str
    de: str


class Noun(NamedTuple):
    gender: int
    singular: str
    plural: str
    adjectives: str
    """The English adjectives that can modify it."""
    english_plural: str = ""
    """Set only if the plural is irregular."""


NOUNS = {
    "man": Noun(MASCULINE, "Mann", "Männer", "old young tired hungry happy", "men"),
    "woman": Noun(FEMININE, "Frau", "Frauen", "old young tired hungry happy", "women"),
    "boy": Noun(MASCULINE, "Junge", "Jungen", "small tired hungry happy"),
    "girl": Noun(NEUTER, "Mädchen", "Mädchen", "small young tired happy"),
    "child": Noun(NEUTER, "Kind", "Kinder", "small tired hungry happy", "children"),
    "dog": Noun(MASCULINE, "Hund", "Hunde", "small big old young black white hungry"),
    "cat": Noun(FEMININE, "Katze", "Katzen", "small old young black white tired hungry"),
    "horse": Noun(NEUTER, "Pferd", "Pferde", "big old young black white tired"),
    "apple": Noun(MASCULINE, "Apfel", "Äpfel", "small big red fresh"),
    "carrot": Noun(FEMININE, "Karotte", "Karotten", "small big fresh"),
    "sausage": Noun(FEMININE, "Wurst", "Würste", "small big cold"),
    "egg": Noun(NEUTER, "Ei", "Eier", "small big fresh"),
    "ball": Noun(MASCULINE, "Ball", "Bälle", "small big new red white"),
    "bag": Noun(FEMININE, "Tasche", "Taschen", "big old new red black"),
    "book": Noun(NEUTER, "Buch", "Bücher", "small old new red"),
    "newspaper": Noun(FEMININE, "Zeitung", "Zeitungen", "old new"),
    "tea": Noun(MASCULINE, "Tee", "", "cold black"),
    "milk": Noun(FEMININE, "Milch", "", "cold fresh"),
    "water": Noun(NEUTER, "Wasser", "", "cold fresh"),
    "garden": Noun(MASCULINE, "Garten", "", "small big"),
    "park": Noun(MASCULINE, "Park", "", "small big new"),
    "city": Noun(FEMININE, "Stadt", "", "big old"),
    "village": Noun(NEUTER, "Dorf", "", "small old"),
}
WEAK_NOUNS = ("Junge",)  # these take an n outside the nominative
PEOPLE = ("man", "woman", "boy", "girl", "child")
ANIMALS = ("dog", "cat", "horse")
ACTORS = PEOPLE + ANIMALS
FOOD = ("apple", "carrot", "sausage", "egg")
THINGS = ("ball", "bag", "book", "newspaper")
POSSESSIONS = (*ANIMALS, "bag", "book", "newspaper")
DRINKS = ("tea", "milk", "water")
PLACES = ("garden", "park", "city", "village")

ADJECTIVES = {
    "small": "klein",
    "big": "groß",
    "old": "alt",
    "young": "jung",
    "new": "neu",
    "red": "rot",
    "black": "schwarz",
    "white": "weiß",
    "fresh": "frisch",
    "cold": "kalt",
    "tired": "müde",
    "hungry": "hungrig",
    "happy": "glücklich",
}
MOODS = ("tired", "hungry", "happy")
EIN_WORDS = {"a": "ein", "my": "mein"}
NUMBERS = {"two": "zwei", "three": "drei"}
ADVERBS = {"today": "heute", "now": "jetzt", "sometimes": "manchmal"}
CONJUNCTIONS = {"because": "weil", "when": "wenn"}
PREPOSITIONS = {"in": "in", "with": "mit"}


class Verb(NamedTuple):
    """Third-person forms. In both languages the plural serves as the infinitive too."""

    singular: Pair
    plural: Pair


def make_regular_verb(english: str, singular: str, plural: str) -> Verb:
    return Verb(Pair(english + "s", singular), Pair(english, plural))


BE = Verb(Pair("is", "ist"), Pair("are", "sind"))
CAN = Verb(Pair("can", "kann"), Pair("can", "können"))
MUST = Verb(Pair("must", "muss"), Pair("must", "müssen"))
WANT = Verb(Pair("wants to", "will"), Pair("want to", "wollen"))
SLEEP = make_regular_verb("sleep", "schläft", "schlafen")
RUN = make_regular_verb("run", "rennt", "rennen")
PLAY = make_regular_verb("play", "spielt", "spielen")
WAIT = make_regular_verb("wait", "wartet", "warten")
SING = make_regular_verb("sing", "singt", "singen")
SEE = make_regular_verb("see", "sieht", "sehen")
FIND = make_regular_verb("find", "findet", "finden")
BUY = make_regular_verb("buy", "kauft", "kaufen")
READ = make_regular_verb("read", "liest", "lesen")
DRINK = make_regular_verb("drink", "trinkt", "trinken")
EAT = make_regular_verb("eat", "isst", "essen")
ANIMAL_EAT = make_regular_verb("eat", "frisst", "fressen")
HELP = make_regular_verb("help", "hilft", "helfen")
FOLLOW = make_regular_verb("follow", "folgt", "folgen")
GIVE = make_regular_verb("give", "gibt", "geben")


class Slot(NamedTuple):
    """A noun phrase that follows the verb."""

    nouns: tuple[str, ...]
    case: int
    preposition: str = ""


class Frame(NamedTuple):
    """A verb frame: the subjects, verbs and complements that can be combined."""

    subjects: tuple[str, ...]
    verbs: tuple[Verb, ...]
    slots: tuple[Slot, ...] = ()


FRAMES = (
    Frame(ACTORS, (SLEEP, RUN, PLAY, WAIT)),
    Frame(PEOPLE, (SING,)),
    Frame(ACTORS, (SLEEP, RUN, PLAY, WAIT), (Slot(PLACES, DATIVE, "in"),)),
    Frame(PEOPLE, (RUN, PLAY), (Slot((*PEOPLE, "dog", "ball"), DATIVE, "with"),)),
    Frame(ACTORS, (SEE,), (Slot(ACTORS, ACCUSATIVE),)),
    Frame(ACTORS, (SEE, FIND), (Slot(FOOD + THINGS, ACCUSATIVE),)),
    Frame(PEOPLE, (BUY,), (Slot(FOOD + THINGS + DRINKS, ACCUSATIVE),)),
    Frame(PEOPLE, (READ,), (Slot(("book", "newspaper"), ACCUSATIVE),)),
    Frame(PEOPLE, (DRINK,), (Slot(DRINKS, ACCUSATIVE),)),
    Frame(PEOPLE, (EAT,), (Slot(FOOD, ACCUSATIVE),)),
    Frame(("dog", "cat"), (ANIMAL_EAT,), (Slot(("sausage", "egg"), ACCUSATIVE),)),
    Frame(("horse",), (ANIMAL_EAT,), (Slot(("apple", "carrot"), ACCUSATIVE),)),
    Frame(PEOPLE, (HELP,), (Slot(ACTORS, DATIVE),)),
    Frame(ACTORS, (FOLLOW,), (Slot(ACTORS, DATIVE),)),
    Frame(PEOPLE, (GIVE,), (Slot(PEOPLE, DATIVE), Slot(FOOD + THINGS, ACCUSATIVE))),
    Frame(ACTORS, (BE,)),
)


class NounPhrase(NamedTuple):
    determiner: str
    adjective: str
    noun: str
    plural: bool = False


class Clause(NamedTuple):
    subject: NounPhrase
    verb: Verb
    complements: tuple[Pair, ...] = ()
    modal: Verb | None = None


# Inflection


def join_words(*words: str) -> str:
    return " ".join(word for word in words if word)


def inflect_english_phrase(phrase: NounPhrase) -> str:
    determiner, adjective, noun, plural = phrase
    if plural:
        noun = NOUNS[noun].english_plural or noun + "s"
    if determiner == "a" and (adjective or noun)[0] in "aeiou":
        determiner = "an"
    return join_words(determiner, adjective, noun)


def inflect_german_noun(noun: Noun, plural: bool, case: int) -> str:
    word = noun.plural if plural else noun.singular
    dative_plural = plural and case == DATIVE
    weak_noun = noun.singular in WEAK_NOUNS and not plural
    if dative_plural or (weak_noun and case != NOMINATIVE):
        return word.removesuffix("n") + "n"
    return word


def inflect_german_phrase(phrase: NounPhrase, case: int) -> str:
    """The determiner selects the weak, mixed or strong adjective endings."""
    noun = NOUNS[phrase.noun]
    column = PLURAL if phrase.plural else noun.gender
    if phrase.determiner == "the":
        determiner, endings = DER[case][column], WEAK_ENDINGS
    elif phrase.determiner in EIN_WORDS:
        determiner = EIN_WORDS[phrase.determiner] + EIN_ENDINGS[case][column]
        endings = MIXED_ENDINGS
    else:
        determiner, endings = NUMBERS.get(phrase.determiner, ""), STRONG_ENDINGS
    adjective = ""
    if phrase.adjective:
        adjective = ADJECTIVES[phrase.adjective].removesuffix("e") + endings[case][column]
    return join_words(determiner, adjective, inflect_german_noun(noun, phrase.plural, case))


def inflect_phrase(phrase: NounPhrase, case: int, preposition: str = "") -> Pair:
    german = join_words(PREPOSITIONS.get(preposition, ""), inflect_german_phrase(phrase, case))
    return Pair(
        join_words(preposition, inflect_english_phrase(phrase)), german.replace("in dem ", "im ")
    )


def get_finite_verb(clause: Clause) -> Pair:
    verb = clause.modal or clause.verb
    return verb.plural if clause.subject.plural else verb.singular


# Word order


def split_clause(clause: Clause) -> tuple[Pair, Pair, Pair]:
    """Returns subject, finite verb and tail. An infinitive is first in English, last in German."""
    infinitive = clause.verb.plural if clause.modal else Pair("", "")
    tail = Pair(
        join_words(infinitive.en, *(phrase.en for phrase in clause.complements)),
        join_words(*(phrase.de for phrase in clause.complements), infinitive.de),
    )
    return inflect_phrase(clause.subject, NOMINATIVE), get_finite_verb(clause), tail


def format_sentence(english: str, german: str, punctuation: str = ".") -> Pair:
    return Pair(*(text[0].upper() + text[1:] + punctuation for text in (english, german)))


def make_main_clause(clause: Clause) -> Pair:
    subject, verb, tail = split_clause(clause)
    return Pair(join_words(subject.en, verb.en, tail.en), join_words(subject.de, verb.de, tail.de))


def make_subordinate_clause(conjunction: str, clause: Clause) -> Pair:
    subject, verb, tail = split_clause(clause)
    german = join_words(CONJUNCTIONS[conjunction], subject.de, tail.de, verb.de)
    return Pair(join_words(conjunction, make_main_clause(clause).en), german)


def make_inverted_german(clause: Clause) -> str:
    subject, verb, tail = split_clause(clause)
    return join_words(verb.de, subject.de, tail.de)


def make_statement(clause: Clause) -> Pair:
    return format_sentence(*make_main_clause(clause))


def make_adverb_first(adverb: str, clause: Clause) -> Pair:
    english = join_words(adverb, make_main_clause(clause).en)
    return format_sentence(english, join_words(ADVERBS[adverb], make_inverted_german(clause)))


def make_subordinate_first(subordinate: Pair, clause: Clause) -> Pair:
    english = f"{subordinate.en}, {make_main_clause(clause).en}"
    return format_sentence(english, f"{subordinate.de}, {make_inverted_german(clause)}")


def make_subordinate_last(clause: Clause, subordinate: Pair) -> Pair:
    main = make_main_clause(clause)
    return format_sentence(f"{main.en} {subordinate.en}", f"{main.de}, {subordinate.de}")


def make_question(clause: Clause) -> Pair:
    subject, verb, tail = split_clause(clause)
    head = clause.modal or clause.verb
    if head in (BE, CAN, MUST):
        english = join_words(verb.en, subject.en, tail.en)
    else:
        do = "do" if clause.subject.plural else "does"
        english = join_words(do, subject.en, head.plural.en, tail.en)
    return format_sentence(english, make_inverted_german(clause), "?")


# Sampling. Python keeps only `Random.random` the same across versions, so nothing else is called.


def sample_choice(rng: Random, options: Sequence[T]) -> T:
    return options[int(rng.random() * len(options))]


def get_determiners(noun: str) -> list[tuple[str, bool]]:
    """Returns the valid determiners of `noun`, each with whether it makes the phrase plural."""
    if noun in DRINKS:
        return [("", False), ("", False), ("the", False)]
    singular = [("the", False), ("a", False)]
    if noun in PLACES:
        return singular
    owned = [("my", False), ("my", True)] if noun in POSSESSIONS else []
    return singular * 2 + owned + [("the", True), ("two", True), ("three", True)]


def sample_phrase(rng: Random, nouns: Sequence[str], used_nouns: set[str]) -> NounPhrase:
    """Samples a noun that is not in `used_nouns`, if one is left, and adds it there."""
    noun = sample_choice(rng, [noun for noun in nouns if noun not in used_nouns] or nouns)
    used_nouns.add(noun)
    determiner, plural = sample_choice(rng, get_determiners(noun))
    adjective = sample_choice(rng, NOUNS[noun].adjectives.split()) if rng.random() < 0.35 else ""
    return NounPhrase(determiner, adjective, noun, plural)


def sample_clause(rng: Random, used_nouns: set[str]) -> Clause:
    frame = sample_choice(rng, FRAMES)
    subject, verb = sample_phrase(rng, frame.subjects, used_nouns), sample_choice(rng, frame.verbs)
    if verb == BE:
        mood = sample_choice(rng, [mood for mood in MOODS if mood != subject.adjective])
        return Clause(subject, BE, (Pair(mood, ADJECTIVES[mood]),))
    complements = tuple(
        inflect_phrase(sample_phrase(rng, slot.nouns, used_nouns), slot.case, slot.preposition)
        for slot in frame.slots
    )
    modal = sample_choice(rng, (CAN, MUST, WANT)) if rng.random() < 0.2 else None
    return Clause(subject, verb, complements, modal)


def sample_sentence(rng: Random) -> Pair:
    used_nouns: set[str] = set()
    clause, kind = sample_clause(rng, used_nouns), rng.random()
    if kind < 0.55:
        return make_statement(clause)
    if kind < 0.70:
        return make_adverb_first(sample_choice(rng, list(ADVERBS)), clause)
    if kind < 0.82:
        return make_question(clause)
    subordinate = make_subordinate_clause(
        sample_choice(rng, list(CONJUNCTIONS)), sample_clause(rng, used_nouns)
    )
    if kind < 0.94:
        return make_subordinate_last(clause, subordinate)
    return make_subordinate_first(subordinate, clause)


# The documentation's examples, which always go into the training split.
EXAMPLES = (
    make_statement(Clause(NounPhrase("the", "", "dog"), SLEEP)),
    make_statement(Clause(NounPhrase("a", "", "dog"), RUN)),
)


def make_splits() -> dict[str, list[Pair]]:
    rng = Random(SEED)
    unique = dict.fromkeys(EXAMPLES)  # a set's order would differ from run to run
    while len(unique) < sum(SPLIT_SIZES.values()):
        pair = sample_sentence(rng)
        if len(pair.en.split()) <= MAX_WORDS:
            unique[pair] = None
    # Short sentences are exhausted early, so without a shuffle the last splits would lack them.
    pairs = sorted(unique, key=lambda pair: -1 if pair in EXAMPLES else rng.random())
    splits = {}
    for name, size in SPLIT_SIZES.items():
        splits[name], pairs = pairs[:size], pairs[size:]
    return splits


def write_corpus(output_directory: Path) -> None:
    output_directory.mkdir(exist_ok=True)
    for name, pairs in make_splits().items():
        for language in Pair._fields:
            text = "".join(getattr(pair, language) + "\n" for pair in pairs)
            (output_directory / f"{name}.{language}").write_text(
                text, encoding="utf-8", newline="\n"
            )


if __name__ == "__main__":
    write_corpus(OUTPUT_DIRECTORY)
