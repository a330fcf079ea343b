import io
import zipfile
from collections import Counter

import pytest
from lxml import etree

from jaxformer.documents import docx, parse_document
from jaxformer.errors import UserError
from jaxformer.languages import LanguagePair
from tests.documents.translators import (
    describe_segments,
    make_hostile_translator,
    make_template_translator,
    translate,
)

NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def make_run(text, properties=""):
    return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"


def make_field(instruction, result):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "separate", "end")
    )
    return f"{begin}<w:r><w:instrText>{instruction}</w:instrText></w:r>{separate}{result}{end}"


def make_docx(body, **parts):
    buffer, overrides = io.BytesIO(), ""
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            xml = f'<w:{name} xmlns:w="{NAMESPACE}">{content}</w:{name}>'
            archive.writestr(f"word/{name}.xml", xml)
            content_type = f"wordprocessingml.{name.replace('document', 'document.main')}+xml"
            overrides += f'<Override PartName="/word/{name}.xml" ContentType="{content_type}"/>'
        archive.writestr("[Content_Types].xml", f"<Types>{overrides}</Types>")
        archive.writestr("word/media/image.png", b"\x89PNG")
    return buffer.getvalue()


def read_part(data, name="document"):
    return etree.fromstring(zipfile.ZipFile(io.BytesIO(data)).read(f"word/{name}.xml"))


BODY = "".join(
    f"<w:p>{''.join(children)}</w:p>"
    for children in [
        [
            '<w:pPr><w:pStyle w:val="Title"/></w:pPr>',
            make_run("one sen"),
            '<w:proofErr/><w:r w:rsidR="1"><w:t>tence in </w:t></w:r>',
            make_run("bo", "<w:b/>"),
            make_run("ld", '<w:b/><w:lang w:val="en-US"/>'),
            '<w:r><w:footnoteReference w:id="1"/><w:tab/><w:t>column</w:t></w:r>',
        ],
        [
            make_run("see "),
            f'<w:hyperlink w:anchor="a">{make_run("this", "<w:u/>")}</w:hyperlink>',
            make_run(" on page "),
            make_field("PAGEREF a", make_run("iv")),
            make_run(" or "),
            make_field('HYPERLINK "http://a.example"', make_run("there", "<w:u/>")),
            make_run("ls", '<w:rStyle w:val="VerbatimChar"/>'),
            "<w:del><w:r><w:delText>deleted</w:delText></w:r></w:del>",
        ],
        [
            make_run("before "),
            '<w:r><w:drawing><docPr descr="a dog"/><w:txbxContent>',
            f"<w:p>{make_run('text box')}</w:p></w:txbxContent></w:drawing></w:r>",
            f"<w:sdt><w:sdtPr/><w:sdtContent>{make_run('after')}</w:sdtContent></w:sdt>",
        ],
    ]
)
DOCUMENT = make_docx(
    f"{BODY}<w:tbl><w:tr><w:tc><w:p>{make_run('cell')}</w:p></w:tc></w:tr></w:tbl>",
    **{name: f"<w:p>{make_run(name)}</w:p>" for name in ("header", "footer", "footnotes")},
    styles='<w:lang w:val="en-GB"/><w:lang w:val="fr-FR"/>',
)


def test_docx_segments():
    assert describe_segments(DOCUMENT, "docx") == [
        *("one sentence in [bold]", "column", "see [this] on page § or [there]§"),
        *("before |[after]", "text box", "cell", "a dog", "header", "footer", "footnotes"),
    ]


def test_docx_translates_all_parts_and_copies_the_rest():
    output = translate(DOCUMENT, "docx")
    assert "".join(read_part(output).itertext()) == (
        "ONE SENTENCE IN BOLDCOLUMNSEE THIS ON PAGE PAGEREF aiv OR "
        'HYPERLINK "http://a.example"THERElsdeletedBEFORE TEXT BOXAFTERCELL'
    )
    assert read_part(output).find(".//docPr").get("descr") == "A DOG"
    assert "".join(read_part(output, "footnotes").itertext()) == "FOOTNOTES"
    assert [lang.values() for lang in read_part(output, "styles")] == [["de"], ["fr-FR"]]
    assert zipfile.ZipFile(io.BytesIO(output)).read("word/media/image.png") == b"\x89PNG"
    unchanged = translate(DOCUMENT, "docx", list, target="und")
    assert etree.tostring(read_part(unchanged)) == etree.tostring(read_part(DOCUMENT))


def test_docx_formatting_follows_tags():
    source = make_docx(f"<w:p>{make_run('a long ', '<w:i/>')}{make_run('b', '<w:b/>')}</w:p>")
    output = translate(source, "docx", make_template_translator(0, "fett", 1, " kursiv"))
    runs = [(run[0][0].tag[-1], run[1].text) for run in read_part(output).iter("{*}r")]
    assert runs == [("b", "fett"), ("i", " kursiv")]


def test_docx_renders_repeatedly():
    document, languages = parse_document(DOCUMENT, "docx"), LanguagePair("en", "de")
    expected = document.render(document.segments, languages)
    document.render(list(map(make_hostile_translator(0), document.segments)), languages)
    assert document.render(document.segments, languages) == expected


def test_docx_keeps_structure_with_hostile_translations():
    def count_elements(data):
        elements = list(read_part(data).iterdescendants())
        pairs = [(etree.QName(e).localname, etree.QName(e.getparent()).localname) for e in elements]
        return Counter(
            pair
            for pair in pairs
            if not {"r", "t", "rPr", "proofErr"} & {pair[0]} and pair[1] != "rPr"
        )

    for seed in range(30):
        output = translate(DOCUMENT, "docx", make_hostile_translator(seed))
        assert count_elements(output) == count_elements(DOCUMENT)
        kinds = [element.values()[0] for element in read_part(output).iter("{*}fldChar")]
        assert kinds == ["begin", "separate", "end"] * 2


def test_docx_refuses_damaged_and_oversized_archives(monkeypatch):
    offset = DOCUMENT.index(b"image.png") + len("image.png")
    for data, expected in [
        (DOCUMENT[:-30], "damaged"),
        (DOCUMENT[:offset] + b"xx" + DOCUMENT[offset + 2 :], "damaged"),
        (make_docx("<w:p>"), "not well-formed"),
        (make_docx(" " * 2**25), "unpacks to 32 MiB"),
    ]:
        with pytest.raises(UserError, match=expected):
            parse_document(data, "docx")
    monkeypatch.setattr(docx, "MAX_XML_BYTES", 1000)
    with pytest.raises(UserError, match="MB of XML"):
        parse_document(DOCUMENT, "docx")
