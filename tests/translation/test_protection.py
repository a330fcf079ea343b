"""Protected spans, with fake engines that copy, damage or ignore their source."""

import random
import re

import pytest

from jaxformer import Translator, UserError
from jaxformer.translation.protection.patterns import mask_patterns
from jaxformer.translation.protection.spans import SpanTable
from tests.translation.fixtures import SPANS, insert_spans, read_demo_lines


@pytest.mark.parametrize(
    "span",
    [
        *("{name}", "{0}", "{}", "{{ user.name }}", "${HOME}", "$PATH", "%s", "%5.2f", "%1$s"),
        *("%(count)d", "%1", "%TEMP%", "{n, plural, one {# dog} other {# dogs}}", "&amp;", "&#38;"),
        *(
            "`pip install x`",
            "<code>a b</code>",
            "<name>",
            "<Enter>",
            "<br>",
            '<x id="1"/>',
            "<!-- a -->",
        ),
        *("https://a.org/~b/c_(d)?e=f#g", "www.example.com/en/about-us", "example.org/en"),
        *("ann.b+c@example.org", "<https://a.org>", "192.168.0.1:80", "C:\\temp", "/usr/bin/env"),
        *("C:\\Program Files\\App\\a.exe", "\\\\host\\share", "~/a/b", "docs/read-me.md"),
        *("example.nl/en/home", "src/main/app.rb", ":count", "\\n"),
        *("max_length", "os.getcwd()", "--no-split", "@ann", "#topic", "00:01:02,500"),
    ],
)
@pytest.mark.parametrize("template", ["See {} now.", "Use {}.", "Go ({}), then stop."])
def test_mask_patterns_finds_whole_span(span, template):
    table = SpanTable()
    mask_patterns(template.replace("{}", span), table)
    assert [entry.source for entry in table.spans.values()] == [span]


@pytest.mark.parametrize(
    "text",
    [
        "It is 5% of sales, or 20%off, and costs $5 and/or 3 km/h.",
        "If a < b and c > d, then R&D e.g. in the U.S. is No. 1.",
        "It was `cute,' he said of `Dallas.'",
        "He said ``go on'' and ``stop'' today.",
        "Es sind 2.000.000.000 Euro am 9.11.2020 um 10:30.",
    ],
)
def test_mask_patterns_ignores_prose(text):
    assert mask_patterns(text, SpanTable()) == text


def test_translate_hides_spans_from_model_and_reports_them(echo_translator):
    line = "Hello {name}, add ½ cup at −5 in Łódź 🎂"
    (result,) = echo_translator.translate_detailed([line])
    assert result.text == line
    assert result.protected == ("{name}", "½", "−5", "Łódź", "🎂")
    assert not set("{½−Ł🎂") & set("".join(echo_translator.engine.sources))


def test_translate_decodes_plain_line_once(echo_translator):
    (result,) = echo_translator.translate_detailed(["The boy has 3 dogs."])
    assert (result.protected, result.repairs, len(echo_translator.engine.calls)) == ((), (), 1)


def test_raw_shows_model_the_unchanged_text(echo_translator):
    (result,) = echo_translator.translate_detailed(["1. HELLO {name} <b>"], raw=True, split=False)
    assert echo_translator.engine.sources == ["1. HELLO {name} <b>"] and not result.protected


@pytest.mark.parametrize("damage", ["", "X1 X1", "X11"])
def test_translate_retries_with_other_placeholder(echo_translator, damage):
    echo_translator.engine.rewrite = lambda text: text.replace("X1", damage).replace("dog", "Hund")
    (result,) = echo_translator.translate_detailed(["The {name} dog."])
    assert (result.text, result.repairs) == ("The {name} Hund.", ())
    assert echo_translator.engine.sources == ["The X1 dog.", "The 417 dog."]


def test_translate_falls_back_on_text_between_spans(echo_translator):
    echo_translator.engine.rewrite = lambda text: re.sub(r"X?\d", "", text).upper() + "."
    (result,) = echo_translator.translate_detailed(
        ["The dog, {name}, has 42 A1 cats at 3:30 p.m.!"]
    )
    assert (
        result.text == "THE DOG, {name}, HAS 42 A1 CATS AT 3:30 p.m.!"
        and "fragments" in result.repairs
    )


def test_positional_placeholders_keep_their_order(echo_translator):
    echo_translator.engine.rewrite = lambda text: " ".join(reversed(text.split()))
    assert echo_translator.translate("%s has %d") == "%s has %d"
    assert echo_translator.translate("{a} has {b}") == "{b} has {a}"


@pytest.mark.parametrize("line", ["42", "00:01:02,500 --> 00:01:04,000", "3.5 %", "{a} {b}"])
def test_translate_copies_line_without_letters(echo_translator, line):
    assert echo_translator.translate(line) == line and not echo_translator.engine.calls


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("1. A dog runs.", "A dog runs."),
        ("  - (a) A dog runs.", "A dog runs."),
        ("The dog . . . . . . 12", "The dog"),
        ("The dog.......iv", "The dog"),
        ("\t🎂 The dog 👍", "The dog"),
    ],
)
def test_translate_copies_layout_around_sentence(echo_translator, line, shown):
    assert echo_translator.translate(line) == line
    assert echo_translator.engine.sources == [shown]


def test_translate_keeps_indentation_and_line_breaks_of_string(echo_translator):
    text = "  The dog.\r\n\n\tThe cat\nsleeps.\n"
    assert echo_translator.translate(text) == text
    assert echo_translator.engine.sources == ["The dog.", "The cat", "sleeps."]
    assert echo_translator.translate(["  The dog. \r\n"]) == ["  The dog."]


def test_translate_converts_upper_case_sentence(echo_translator):
    assert echo_translator.translate("NOW I SEE {name}. The US.") == "NOW I SEE {name}. The US."
    assert echo_translator.engine.sources[0] == "Now I see X1."


@pytest.mark.parametrize("character", "\xad\u200b\u2060")
def test_translate_removes_invisible_character_in_word(echo_translator, character):
    assert echo_translator.translate(f"The hun{character}gry dog.") == "The hungry dog."


def test_translate_maps_unknown_typographic_punctuation(echo_translator):
    assert echo_translator.translate("The “dog” isn’t big.") == 'The "dog" isn\'t big.'


@pytest.mark.parametrize("options", [{}, {"beam": 3, "n_best": 3}, {"sample": True, "n_best": 2}])
def test_spans_survive_random_edits(echo_translator, options):
    rng = random.Random(0)

    def damage_words(text):
        words = [word * rng.choice([0, 1, 1, 1, 2]) for word in text.split()]
        return " ".join(rng.sample(words, len(words))) or "der"

    echo_translator.engine.rewrite = damage_words
    cases = [insert_spans(rng, line) for line in read_demo_lines("test.en")]
    assert {span for _, spans in cases for span in spans} >= set(SPANS)
    results = echo_translator.translate_detailed([line for line, _ in cases], warn=False, **options)
    for (_, spans), result in zip(cases, results, strict=True):
        assert len(result.candidates) == options.get("n_best", 1)
        for candidate in result.candidates:
            assert [candidate.text.count(span) for span in spans] == [1] * len(spans), result


def test_glossary_term_is_kept_if_model_chooses_it(echo_translator):
    echo_translator.engine.rewrite = lambda text: text.replace("dog", "Hund")
    assert echo_translator.translate("The dog.", glossary={"dog": "Hund"}) == "The Hund."
    assert echo_translator.engine.sources == ["The dog."]


def test_glossary_matches_longest_whole_term_by_case(echo_translator):
    glossary = {"dog": "hund", "old dog": "Senior", "Apple": "Firma"}
    lines = ["The old dog sees a dog.", "Dog and dogs.", "Apple has an apple."]
    expected = ["The Senior sees a hund.", "Hund and dogs.", "Firma has an apple."]
    assert echo_translator.translate(lines, glossary=glossary) == expected


def test_glossary_term_follows_upper_case_sentence(echo_translator):
    assert echo_translator.translate("IT IS A DOG", glossary={"dog": "Hund"}) == "IT IS A HUND"
    assert echo_translator.engine.sources[0] == "It is a dog"


@pytest.mark.parametrize(
    ("line", "sources"),
    [
        ("<li>Dogs</li><li>Cats</li> <p>A boy</p>", ["Dogs", "Cats", "A boy"]),
        ("Press <Enter> now", ["Press X1 now"]),
        ("Install Newtonsoft.Json first", ["Install Newtonsoft.", "Json first"]),
        ("I wonder.... maybe", ["I wonder.... maybe"]),
    ],
)
def test_translate_shows_model_whole_words(echo_translator, line, sources):
    assert echo_translator.translate(line) == line
    assert echo_translator.engine.sources == sources


def test_glossary_is_validated(echo_translator):
    with pytest.raises(UserError, match="two non-empty strings"):
        echo_translator.translate("a", glossary={"dog": " "})
    with pytest.raises(UserError, match="raw"):
        echo_translator.translate("a", glossary={"dog": "Hund"}, raw=True)


def test_memory_supplies_lines_and_sentences(echo_translator):
    memory = {"The  dog.": "Der Hund.", "A <b>cat</b>. {x}": "Eine <b>Katze</b>. {x}"}
    lines = ["The dog. The boy.", " A <b>cat</b>. {x}"]
    results = echo_translator.translate_detailed(lines, memory=memory)
    assert [result.text for result in results] == ["Der Hund. The boy.", " Eine <b>Katze</b>. {x}"]
    assert echo_translator.engine.sources == ["The boy."] and results[0].repairs == ("memory",)


@pytest.mark.parametrize(
    "unit", ["{", "<a ", "`", "a.", "a/", "964,", "1 ", "%(", "a_", "<b>", ". ", "C:\\"]
)
def test_translate_handles_longest_line_of_unclosed_syntax(model, echo_translator, unit):
    line = unit * (20_000 // len(unit))
    translation = Translator(model).translate(line, warn=False)
    assert translation.count(unit[0]) == line.count(unit[0])
