from types import SimpleNamespace

import pytest

from jaxformer import documents
from jaxformer.documents import detect_format, parse_document, translate_document
from jaxformer.errors import UserError
from tests.documents.translators import convert_to_upper_case, translate


def make_translator(function=convert_to_upper_case):
    return SimpleNamespace(
        model=SimpleNamespace(source="en", target="de"),
        translate_segments=lambda segments, **options: [function(s, **options) for s in segments],
    )


def test_detect_format_uses_extension_in_any_case():
    paths = ["a.HTML", "b/c.pot", "d.Xlf", "e.txt", "md"]
    assert list(map(detect_format, paths)) == ["html", "po", "xliff", None, None]


def test_translate_document_passes_format_encoding_and_options(tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text("# café", "utf-16")
    translator = make_translator(lambda segment, beam: [*segment, f" {beam}"])
    translate_document(translator, source, output, "markdown", encoding="utf-16", beam=5)
    assert output.read_text("utf-8") == "# café 5"


def test_translate_document_keeps_earlier_output_after_error(tmp_path):
    source, output = tmp_path / "in.md", tmp_path / "out.md"
    source.write_text("some *text*")
    output.write_text("earlier")
    with pytest.raises(ValueError, match="does not have the tags"):
        translate_document(make_translator(lambda _: ["no tags"]), source, output)
    for arguments, expected in [
        ((source, output, "srt"), "expected a cue"),
        ((source, output, "pdf"), "Unknown document format"),
        ((tmp_path / "missing.md", output), "Cannot read"),
        ((tmp_path / "in.txt", output), "Set input_format"),
        ((output, output), "is the input file"),
        ((source, tmp_path / "missing" / "out.md"), "Cannot write"),
    ]:
        with pytest.raises(UserError, match=expected):
            translate_document(make_translator(), *arguments)
    assert output.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_parse_document_names_missing_extra(monkeypatch):
    monkeypatch.setattr(documents, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install 'jaxformer\[documents\]'"):
        parse_document(b"text", "html")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"a\ncaf\xe9", "line 2: not valid utf-8.*--encoding"),
        ("text".encode("utf-16-le"), "NUL bytes.*--encoding"),
        (b"a" * (documents.MAX_TEXT_BYTES + 1), "limit of 20 MB"),
        (b"---\na: " + b"{a: " * 2000 + b"\n---\n", "nested too deeply"),
    ],
    ids=["cp1252", "utf-16", "large", "nested"],
)
def test_parse_document_refuses_unreadable_text(data, expected):
    with pytest.raises(UserError, match=expected):
        parse_document(data, "markdown")


def test_render_keeps_source_of_empty_translation():
    assert translate("- item", "markdown", lambda _: [" "]) == "- item"
