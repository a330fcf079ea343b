"""TMX, XLIFF, PO, XLSX and glossaries, through `read_pairs`."""

import gzip
import zipfile

import openpyxl
import pytest

from jaxformer.data import containers
from jaxformer.data.corpus import read_pairs
from jaxformer.errors import UserError

TMX = """<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx><header/><body>
<tu><note>x</note><tuv xml:lang="pt-BR"><seg>Ônibus</seg></tuv>
<tuv xml:lang="pt-PT"><seg>Autocarro</seg></tuv><tuv xml:lang="EN-US"><seg>Bus</seg></tuv></tu>
<tu><tuv lang="en"><seg>A <bpt>&lt;b></bpt><hi>b</hi><ept>&lt;/b></ept>,<ph>&lt;br/></ph>c
<ph>%s</ph></seg></tuv><tuv lang="pt-PT"><seg>D&nbsp;&amp;<!-- x --> e</seg></tuv></tu>
</body></tmx>"""
XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file source-language="de-DE" target-language="en"><body><group>
<trans-unit id="1"><source>Ja, <g id="1">bitte</g>.</source><target>Yes, please.</target>
<alt-trans><source>x</source><target>y</target></alt-trans></trans-unit>
<trans-unit id="2"><source>Neu</source><target state="needs-translation">Neu</target></trans-unit>
<trans-unit id="3" translate="no"><source>x</source><target>x</target></trans-unit></group>
<trans-unit id="4"><source>Nein.</source><target>No.</target></trans-unit></body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de">
<file id="1"><unit id="1"><segment><source>Yes, <pc id="1">please</pc>.</source>
<target>Ja, bitte.</target></segment><ignorable><source> </source></ignorable>
<segment><source>No.</source><target>Nein.</target></segment></unit>
<unit id="2"><segment><source>New</source></segment></unit></file></xliff>"""
PO = r"""msgid ""
msgstr "Language: de\nPlural-Forms: nplurals=2; plural=(n != 1);\n"

msgctxt "menu"
msgid "Open "
"\"%s\""
msgstr "„%s“ öffnen"

#, fuzzy
msgid "Close"
msgstr "Öffnen"

msgid "Save"
msgstr ""

msgid "One file"
msgid_plural "%d files"
msgstr[0] "Eine Datei"
msgstr[1] "%d Dateien"

#~ msgid "Old"
#~ msgstr "Alt"
"""
TERMS = [("source", "Quelle"), ("ice cream", "Eis"), ("door handle", "Türgriff")]
ENTITY_BOMB = '<!ENTITY e0 "x">' + "".join(
    f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9)
)


@pytest.fixture
def read_file(tmp_path):
    def read_file(name, content, source="en", target="de"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_pairs(tmp_path / name, source, target))

    return read_file


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(**sheets):
        workbook = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return write_workbook


def test_tmx_selects_variant_and_removes_formatting_codes(read_file):
    content = gzip.compress(TMX.encode("utf-16"))
    assert read_file("a.tmx.gz", content, "pt-BR", "eng") == [("Ônibus", "Bus")]
    assert read_file("a.tmx.gz", content, "en", "pt-PT")[1] == ("A b, c %s", "D & e")
    with pytest.raises(UserError, match="line 3: several"):
        read_file("a.tmx.gz", content, "en", "pt")
    with pytest.raises(UserError, match=r"no en-de pairs.*pt-BR"):
        read_file("a.tmx.gz", content)


@pytest.mark.parametrize("content", [XLIFF_1, XLIFF_2], ids=["1.2", "2.0"])
def test_xliff_yields_translated_segments(read_file, content):
    assert read_file("a.xlf", content) == [("Yes, please.", "Ja, bitte."), ("No.", "Nein.")]


def test_po_yields_confirmed_messages_in_declared_direction(read_file):
    pairs = [('Open "%s"', "„%s“ öffnen"), ("One file", "Eine Datei"), ("%d files", "%d Dateien")]
    assert read_file("a.po", "\ufeff" + PO.replace("\n", "\r\n")) == pairs
    assert read_file("a.po", PO, "de", "en") == [pair[::-1] for pair in pairs]
    with pytest.raises(UserError, match="no en-fr pairs"):
        read_file("a.po", PO, "en", "fr")


@pytest.mark.parametrize(
    "declaration", [ENTITY_BOMB, '<!ENTITY e9 SYSTEM "other.txt">'], ids=["bomb", "external"]
)
@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.tmx", "<tmx><tu><tuv><seg>&e9;</seg></tuv></tu></tmx>"),
        ("a.xlf", "<xliff><unit><source>&e9;</source></unit></xliff>"),
        ("a.xml", "<dataset><doc><src><seg>&e9;</seg></src></doc></dataset>"),
    ],
)
def test_xml_entities_are_refused(read_file, name, body, declaration):
    with pytest.raises(UserError, match=r"declares.* XML entit"):
        read_file(name, f"<!DOCTYPE a [{declaration}]>{body}")


def test_workbook_reads_every_sheet_with_a_header(write_workbook, caplog):
    path = write_workbook(
        About=[["Terms of use"]],
        First=[["Title"], [], [None, "German", "English"], [1, "Ja,\nbitte", "Yes"], [2, 7, 7]],
        Second=[["en", "de"], ["No", "Nein"], ["Broken", "#N/A"]],
    )
    assert list(read_pairs(path, "en", "de")) == [("Yes", "Ja, bitte"), ("7", "7"), ("No", "Nein")]
    assert "'About' is skipped" in caplog.text
    with pytest.raises(UserError, match="in the sheets"):
        list(read_pairs(write_workbook(A=TERMS, B=TERMS), "en", "de"))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b" " * 2**21, "unpacks to 2 MiB"), (b"<!DOCTYPE a>", "DOCTYPE")],
    ids=[1, 2],
)
def test_workbook_limits_are_enforced(write_workbook, monkeypatch, content, message):
    monkeypatch.setattr(containers, "MAX_ARCHIVE_BYTES", 2**20)
    path = write_workbook(A=TERMS)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/extra.xml", content)
    with pytest.raises(UserError, match=message):
        list(read_pairs(path, "en", "de"))


@pytest.mark.parametrize("name", ["a.xlsx", "a.tmx", "a.po", "a.xml"])
def test_damaged_file_is_reported(read_file, name):
    with pytest.raises(UserError, match=r"damaged|not well-formed|not a valid"):
        read_file(name, "Not this format.\n")


@pytest.mark.parametrize(
    "rows",
    [
        TERMS,
        [(*TERMS[0], "of a river or a quotation"), *TERMS[1:]],
        [(*pair, "noun") for pair in TERMS],
        [("Term", "Translation", "Notes"), *TERMS],
        [("Source term", "Target term"), *TERMS],
        [("German", "Term"), *(pair[::-1] for pair in TERMS)],
        [("note", "deu", "eng"), *(("", de, en) for en, de in TERMS)],
    ],
)
def test_glossary_is_read_with_or_without_header(read_file, write_workbook, rows):
    for name, delimiter in (("a.csv", ","), ("a.csv", ", "), ("a.csv", ";"), ("a.tsv", "\t")):
        assert read_file(name, "\n".join(map(delimiter.join, rows))) == TERMS
    assert list(read_pairs(write_workbook(A=rows), "en", "de")) == TERMS


@pytest.mark.parametrize("pair", [("cat", "Katze"), ("English", "Englisch"), ("MP3", "MP3-Datei")])
def test_glossary_of_one_row_is_not_a_header(read_file, pair):
    assert read_file("a.csv", ",".join(pair)) == [pair]


@pytest.mark.parametrize(
    "content", ["en,fr\ndog,chien\n", "dog,Hund\ncat,Katze\nnuts, bolts,Schrauben\n"]
)
def test_glossary_with_other_language_or_stray_comma_is_refused(read_file, content):
    with pytest.raises(UserError, match=r"cannot determine|line 3"):
        read_file("a.csv", content)
