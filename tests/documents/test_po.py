import io

import pytest
from babel.messages.pofile import read_po

from jaxformer.documents import parse_document
from jaxformer.errors import UserError
from tests.documents.translators import (
    describe_segments,
    make_hostile_translator,
    make_template_translator,
    translate,
)

HEADER = """msgid ""
msgstr ""
"Language: {}\\n"
"Content-Type: text/plain; charset={}\\n"
"Plural-Forms: {}\\n"

"""
TEMPLATE_HEADER = HEADER.format("", "CHARSET", "nplurals=INTEGER; plural=EXPRESSION;")
GERMAN_HEADER = HEADER.format("de_AT", "UTF-8", "nplurals=2; plural=n != 1;")
ENTRIES = r"""# A comment
#: app.py:10
#| msgid "old"
msgctxt "menu"
msgid ""
"say \"hi\" to <b>all</b>\a\n"
msgstr ""

#, python-format
msgid "100%% of %s"
msgstr ""

msgid   "kept"
msgstr  "behalten"

#~ msgid "obsolete"
#~ msgstr ""
"""
PLURAL = 'msgid "{}"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'


def read_catalog(text):
    return read_po(io.StringIO(text), abort_invalid=True)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_po_fills_empty_entries_and_marks_them_fuzzy(newline):
    expected = (
        ENTRIES.replace("#| msgid", "#, fuzzy\n#| msgid")
        .replace('msgstr ""', r'msgstr "SAY \"HI\" TO <b>ALL</b>\007\n"', 1)
        .replace('msgstr ""', 'msgstr "100%% OF %s"', 1)
        .replace("#, python", "#, fuzzy, python")
    )
    output = translate((GERMAN_HEADER + ENTRIES).replace("\n", newline), "po")
    assert output == (GERMAN_HEADER + expected).replace("\n", newline)


@pytest.mark.parametrize("header", ["", TEMPLATE_HEADER], ids=["missing", "template"])
@pytest.mark.parametrize(
    ("target", "singular", "expected"),
    [
        ("de", "one file", ("ONE FILE", "%d FILES")),
        ("ja", "one file", ("%d FILES",)),
        ("ru", "one file", ("%d FILES",) * 3),
        ("ru", "%d file", ("%d FILE", "%d FILES", "%d FILES")),
        ("ar", "one file", ("%d FILES", "ONE FILE", *["%d FILES"] * 4)),
    ],
)
def test_po_writes_plural_forms_of_target(header, target, singular, expected):
    catalog = read_catalog(translate(header + PLURAL.format(singular), "po", target=target))
    assert (str(catalog.locale), catalog.charset) == (target, "utf-8")
    assert catalog.num_plurals == len(expected) and catalog[singular].string == expected


@pytest.mark.parametrize(
    ("flag", "expected"), [("c-format", "%2$d%% von %1$s"), ("python-format", "%s%% von %d")]
)
def test_po_keeps_reordered_directives_valid(flag, expected):
    source = f'#, {flag}\nmsgid "%s has %d"\nmsgstr ""\n'
    output = translate(source, "po", make_template_translator(1, "% von ", 0))
    assert read_catalog(output)["%s has %d"].string == expected


def test_po_joins_wrapped_lines_only():
    source = 'msgid "A long\\nline.\\nNext <file> %<PRIu64>"\nmsgstr ""'
    assert describe_segments(source, "po") == ["A long |line.\nNext § §"]


def test_po_converts_declared_charset():
    source = HEADER.format("", "ISO-8859-1", "") + 'msgid "café"\nmsgstr ""\n'
    output = translate(source.encode("latin-1"), "po").decode()
    assert "charset=UTF-8" in output and 'msgstr "CAFÉ"' in output


def test_po_refuses_to_mix_target_languages():
    with pytest.raises(UserError, match="has translations into de_AT"):
        translate(GERMAN_HEADER + ENTRIES, "po", target="fr")


def test_po_keeps_structure_with_hostile_translations():
    source = GERMAN_HEADER + ENTRIES + PLURAL.format("one file")
    for seed in range(30):
        output = translate(source, "po", make_hostile_translator(seed))
        assert not parse_document(output.encode(), "po").segments
        messages = list(read_catalog(output))
        assert [m.id for m in messages] == [m.id for m in read_catalog(source)]
        assert messages[1].string.count("<") == 2 and messages[1].string.endswith("\n")
        assert "argument" in messages[2].string % "argument"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('msgid "a\nmsgstr ""', "line 1"),
        ('msgid "a"\nmsgid "b"\nmsgstr ""', "line 2"),
        ('msgstr "a"', "line 1"),
        ('"a"', "line 1"),
        ('msgid "a"', "truncated"),
        ('msgid "a"\n# comment\nmsgstr ""', "line 2"),
    ],
)
def test_po_refuses_malformed_file(source, expected):
    with pytest.raises(UserError, match=expected):
        parse_document(source.encode(), "po")
