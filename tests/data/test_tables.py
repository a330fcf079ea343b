import csv
import gzip
import io
import json

import pytest

from jaxformer.data.columns import Selection
from jaxformer.data.tables import read_table
from jaxformer.errors import UserError

PAIRS = [
    ("A dog runs.", "Ein Hund läuft."),
    ('"Stop," he said.', '"Halt", sagte er; leise.'),
    ('"An open quote', "Ein offenes Zitat"),
    ('"All of it."', '"Alles."'),
    ('The end"', "Das Ende"),
]


@pytest.fixture
def read_pairs(tmp_path):
    def read_pairs(name, text, source="en", target="de", encoding="utf-8", columns=()):
        content = text.encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        selection = Selection(source, target, *columns)
        return [record[1:] for record in read_table(tmp_path / name, selection, encoding)]

    return read_pairs


def format_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def format_plain_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "rows",
    [
        PAIRS,
        [("en", "de"), *PAIRS],
        [(*pair, "CC-BY 2.0 (France) Attribution: tatoeba.org #1") for pair in PAIRS],
        [(*PAIRS[0], "CC-BY 2.0 (France)"), *PAIRS[1:]],
        [("en", "de"), *((*pair, "by someone") for pair in PAIRS)],
        [(str(i), en, str(i + 70), de) for i, (en, de) in enumerate(PAIRS)],
    ],
)
def test_plain_tsv_keeps_quotes_and_ignores_extra_columns(read_pairs, rows):
    assert read_pairs("a.tsv", format_plain_tsv(rows)) == PAIRS


@pytest.mark.parametrize(
    "pairs",
    [
        [PAIRS[0], PAIRS[3]],
        [('"One', "Eins."), ('two"', "Zwei.")],
        [("One.", '"Eins'), ('two"', "Zwei.")],
    ],
)
def test_plain_tsv_is_not_misdetected_as_quoted(read_pairs, pairs):
    assert read_pairs("a.tsv", format_plain_tsv([("en", "de"), *pairs])) == pairs


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    ("name", "delimiter"), [("a.csv", ","), ("A.CSV", ";"), ("a.csv", "\t"), ("a.tsv.gz", "\t")]
)
def test_read_table_accepts_spreadsheet_exports(read_pairs, name, delimiter, quoting):
    rows = [("My corpus", "", ""), (), ("ID", "DE", " En "), ("", "", "")]
    rows += [(i, de.replace(" ", "\n", 1), en) for i, (en, de) in enumerate(PAIRS)]
    assert (
        read_pairs(name, "\ufeff" + format_csv(rows, delimiter=delimiter, quoting=quoting)) == PAIRS
    )


def test_read_table_accepts_excel_unicode_text(read_pairs):
    text = 'en\tde\r\n"Yes, now."\tJa.\r\nNo.\t"Nein, nie."\r\n'
    assert read_pairs("a.tsv", text, encoding="utf-16") == [
        ("Yes, now.", "Ja."),
        ("No.", "Nein, nie."),
    ]


@pytest.mark.parametrize(
    "header",
    [
        ("German", "English"),
        ("Deutsch", "Englisch"),
        ("de-DE", "en_US"),
        ("translation.de", "translation.en"),
        ("target", "source"),
        ("German sentences", "English sentences"),
        ("deu_Latn", "eng_Latn"),
        ("Source (German)", "Target (English)"),
        ("tgt_text", "src_text"),
    ],
)
def test_header_matches_codes_names_and_roles(read_pairs, header):
    assert read_pairs("a.csv", format_csv([header, *(pair[::-1] for pair in PAIRS)])) == PAIRS


def test_read_table_accepts_headerless_two_column_csv(read_pairs):
    assert read_pairs("a.csv", format_csv(PAIRS)) == PAIRS


def test_read_table_accepts_hugging_face_csv(read_pairs):
    rows = [(i, {"de": de, "en": en}) for i, (en, de) in enumerate(PAIRS)]
    assert read_pairs("a.csv", format_csv([("id", "translation"), *rows])) == PAIRS


@pytest.mark.parametrize(
    "record",
    [
        lambda en, de: {"en": en, "de": de},
        lambda en, de: {"id": 7, "German": de, "EN": en},
        lambda en, de: {"id": "7", "translation": {"de": de, "en": en}},
    ],
)
def test_read_table_accepts_json_lines(read_pairs, record):
    text = "\ufeff" + "\r\n\r\n".join(json.dumps(record(*pair)) for pair in PAIRS)
    assert read_pairs("a.jsonl", text) == PAIRS


def test_json_lines_reads_null_as_blank_and_number_as_text(read_pairs):
    assert read_pairs("a.jsonl", '{"en": 1.50, "de": null}') == [("1.50", "")]


def test_read_table_reports_physical_line_numbers(tmp_path):
    (tmp_path / "a.csv").write_text('en,de\n\n"a\nb",c\nd\n')
    assert list(read_table(tmp_path / "a.csv", Selection("en", "de"))) == [
        (3, "a b", "c"),
        (5, "d", ""),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "fr,es\nOui.,Sí.\n", "cannot determine which columns are en and de"),
        ("a.csv", "en,fr\nYes.,Oui.\n", "cannot determine"),
        ("a.csv", "en,de,de\nYes.,Ja.,Doch.\n", "cannot determine"),
        ("a.tsv", "input\toutput\nYes.\tJa.\n", "cannot determine"),
        ("a.csv", "Yes, now.,Ja.\nNo.,Nein.\n", "cannot determine"),
        ("a.tsv", "Only one column.\nAnd again.\n", "cannot determine"),
        ("a.tsv", "Yes.\tJa.\nen\tde\nNo.\tNein.\n", "Make the header the first line"),
        ("a.csv", "en,de\nYes, now.,Ja.\n", "line 2: 3 columns"),
        ("a.tsv", "Yes.\tJa.\nNo.\tNein.\nA dog.\tEin\tHund.\n", "line 3: 3 columns"),
        ("a.csv", 'en,de\nYes.,Ja.\n"No.,Nein.\nSo.,So.\n', "line 3: a quoted cell"),
        ("a.csv", "\n\n", "is empty"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": "a"', "line 2: each line or item needs"),
        ("a.jsonl", '{"en": "a", "fr": "b"}', r"keys \['en', 'fr'\]"),
        ("a.jsonl", '{"en": "a", "de": ["b"]}', "line 1"),
        ("a.json", '[["a", "b"]]', "one JSON object"),
        ("a.json", '[{"en": "a", "de": "b"},\n{"en": "a"', "line 2: .* truncated"),
        ("a.json", '[{"en": "a", "de": "b"}]\n[]', "text follows"),
        ("a.csv", "en,de,note\nNo.,Nein.,\nYes, please.,Ja.,\n", "line 3: 4 columns"),
        ("a.csv", "en,de,note\nNo.,Nein.\nYes, please.,Ja.\n", "line 3: a ',' before a space"),
        ("a.csv", "en,de\nNo.,Nein.\nYes, please.,\n", "line 3: a ',' before a space"),
        ("a.tsv", "en\tde\tnote\nNo.\tNein.\t\nSo:\tgo.\tLos.\t\n", "line 3: 4 columns"),
        ("a.tsv", "No.\tNein.\tCC-BY\n" * 2 + "So:\tgo.\tLos.\tCC-BY\n", "line 3: 4 columns"),
        ("a.tsv", "No.\tNein.\tCC-BY\n" * 30 + "So:\tgo.\tLos.\n", "line 31: column 3"),
        ("a.tsv", "d1-s1\tA dog.\nd1-s2\tA cat.\n", "1: 'd1-s1', 2: 'A dog.'"),
        ("a.tsv", "Act one\tYes.\tJa.\nAct two\tNo.\tNein.\n", "data.source_column"),
        ("a.tsv", "de\tJa.\tYes.\nde\tNein.\tNo.\n", "cannot determine"),
        ("a.tsv", "eng\tfra\tYes.\tOui.\n" * 2, r"line 1: .* \['eng', 'fra'\]"),
        ("a.tsv", "Clean German side\tRaw English side\nJa.\tYes.\n", "cannot determine"),
        ("a.tsv", "French sentences\tSpanish sentences\nOui.\tSí.\n", "cannot determine"),
        ("a.tsv", "Original text\tTranslated text\nYes.\tJa.\n", "cannot determine"),
        ("news.de-en.tsv", "Ja.\tYes.\n", "its name has de first"),
        ("fra.txt", "Yes.\tOui.\tCC-BY 2.0\n", "suggests en-fr"),
    ],
)
def test_read_table_rejects_ambiguous_or_malformed_input(read_pairs, name, text, message):
    with pytest.raises(UserError, match=message):
        read_pairs(name, text)


@pytest.mark.parametrize(
    "make_row",
    [
        lambda i, en, de: (f"doc1-s{i}", en, de),
        lambda i, en, de: (f"http://a.example/{i}/en", "http://a.example/de", en, de, "0.93"),
        lambda i, en, de: ("news", f"1e-{i}", en, de),
        lambda i, en, de: ("eng", "deu", en, de),
        lambda i, en, de: ("deu", "eng", de, en),
        lambda i, en, de: ("de", de, "en", en) if i % 2 else ("en", en, "de", de),
        lambda i, en, de: (en, de, "") if i == 1 else (en, de),
    ],
)
def test_headerless_table_skips_metadata_columns(read_pairs, make_row):
    rows = [make_row(index, *pair) for index, pair in enumerate(PAIRS)]
    assert read_pairs("a.tsv", format_plain_tsv(rows)) == PAIRS


def test_language_columns_orient_source_and_target_columns(read_pairs):
    text = "src_lang,tgt_lang,source,target\nde,en,Ja.,Yes.\nen,de,No.,Nein.\n"
    assert read_pairs("a.csv", text) == [("Yes.", "Ja."), ("No.", "Nein.")]


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("a.csv", "Answer,My question\nJa.,Yes.\n", ("my question", "Answer")),
        ("a.csv", "Act one,Ja.,Yes.\n", ("3", "2")),
        ("a.tsv", "German\tEnglish\nJa.\tYes.\n", ("2", "1")),
        ("a.jsonl", '{"b": "Ja.", "a": "Yes."}', ("a", "b")),
    ],
)
def test_column_settings_select_by_name_or_number(read_pairs, name, text, columns):
    assert read_pairs(name, text, columns=columns) == [("Yes.", "Ja.")]


@pytest.mark.parametrize("columns", [("first", "secnod"), ("1", "3"), ("0", "1")])
def test_column_settings_must_match(read_pairs, columns):
    with pytest.raises(UserError, match="cannot determine"):
        read_pairs("a.tsv", "first\tsecond\nYes\tJa\n", columns=columns)


def test_anki_export_is_read_in_both_directions(read_pairs):
    text = "Go.\tGeh.\tCC-BY 2.0 (France) Attribution: tatoeba.org #1\n"
    assert read_pairs("deu.txt", text) == [("Go.", "Geh.")]
    assert read_pairs("deu.txt", text, "de", "en") == [("Geh.", "Go.")]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.tsv", "Yes.\tJa."),
        ("a.tsv", '"Yes."\t"Ja."'),
        ("a.csv", "Yes.,Ja."),
        ("a.csv", "en, de, note\nYes., Ja., fine"),
        ("a.jsonl", '{"en": "Yes.", "de": "Ja."}'),
        ("a.json", '[{"en": "Yes.", "de": "Ja."}]'),
    ],
)
def test_markdown_fence_is_not_a_pair(read_pairs, name, body):
    assert read_pairs(name, f"```{name[2:]}\n{body}\n```\n") == [("Yes.", "Ja.")]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_is_read_across_blocks(read_pairs, indent):
    pairs = PAIRS * 500  # Longer than the limit for one line.
    text = json.dumps([{"translation": {"de": de, "en": en}} for en, de in pairs], indent=indent)
    assert read_pairs("a.json.gz", "\ufeff" + text) == pairs


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "\x1b[2JOne column.\n"),
        ("a.jsonl", '{"\\u001b[2J": "a"}'),
        ("a.po", 'msgid ""\nmsgstr "Language: \x1b[2J"\nmsgid "a"\nmsgstr "b"\n'),
        ("a.tmx", '<tmx><tu><tuv lang="\x9b2J"><seg>a</seg></tuv></tu></tmx>'),
    ],
)
def test_error_messages_escape_control_characters(read_pairs, name, text):
    with pytest.raises(UserError, match=r"2[Jj]") as error:
        read_pairs(name, text)
    assert str(error.value).isprintable()


def test_row_number_column_is_not_read_as_indonesian(read_pairs):
    with pytest.raises(UserError, match="only numbers"):
        read_pairs("a.csv", "id,English,Indonesian\n1,Yes.,Ya.\n", "en", "id")
