import pytest

from jaxformer.data.corpus import read_pairs
from jaxformer.data.segments import read_parallel, read_test_set
from jaxformer.errors import UserError

SOURCE = """<srcset setid="a" srclang="any">
<doc docid="1"><p>
<seg id="1">AT&T &amp; <b>I</b> < 3</seg>
<seg id="2"/></p></doc>
<DOC docid="2"><seg id=1>Two
lines&#33;</seg></DOC></srcset>"""
REFERENCES = """<refset><doc docid="1" sysid="a"><seg>A1</seg><seg></seg></doc>
<doc docid="1" sysid="b"><seg>B1</seg><seg></seg></doc>
<doc docid="2" sysid="a"><seg>A3</seg></doc><doc docid="2" sysid="b"><seg>B3</seg></doc></refset>"""
WMT_XML = """<?xml version='1.0' encoding='utf-8'?>
<dataset id="a"><collection><doc id="1">
<src lang="en"><p><seg id="1">Yes.</seg><seg id="2">No.</seg></p></src>
<ref lang="de" translator="A"><p><seg id="1">Ja.</seg><seg id="2">Nein.</seg></p></ref>
<ref lang="de" translator="B"><p><seg id="2">Nö.</seg></p></ref>
<hyp lang="de" system="S"><p><seg id="1">Jo.</seg><seg id="2">Nee.</seg></p></hyp></doc>
<doc id="2" testsuite="x"><src lang="en"><p><seg id="1">Extra.</seg></p></src></doc>
</collection></dataset>"""


def test_sgml_test_set_yields_segments_and_all_references(tmp_path):
    source, reference = tmp_path / "a.sgm", tmp_path / "val.de"
    source.write_text(SOURCE)
    reference.write_text(REFERENCES)
    assert read_test_set([source], "src", [reference]) == (
        [["AT&T & <b>I</b> < 3", "", "Two lines!"]],
        [["A1", "", "A3"], ["B1", "", "B3"]],
    )
    assert list(read_parallel(source, reference))[-1] == (3, "Two lines!", "A3")


def test_wmt_xml_provides_each_role(tmp_path):
    path = tmp_path / "a.xml"
    path.write_text(WMT_XML, "utf-8")
    references = [["Ja.", "Nein."], ["", "Nö."]]
    assert read_test_set([path], "src", [path]) == ([["Yes.", "No."]], references)
    assert read_test_set([path], "hyp", [path]) == ([["Jo.", "Nee."]], references)
    assert list(read_pairs(path, "de", "en")) == [("Ja.", "Yes."), ("Nein.", "No.")]


def test_lines_with_inline_markup_stay_lines(tmp_path):
    path = tmp_path / "a.xml"
    path.write_text("<title>A &amp; B</title>\n<b>C</b>\n")
    assert read_test_set([path], "src", [path])[0] == [["<title>A &amp; B</title>", "<b>C</b>"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<srcset>\n<seg>A\n<seg>B</seg>", "line 2: <seg> is not closed"),
        ('<?xml version="1.0"?>\n<html/>', "without <seg>"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><mteval><seg>&e;</seg></mteval>', "XML entities"),
        (REFERENCES, "several systems"),
    ],
)
def test_invalid_test_set_is_refused(tmp_path, text, message):
    path = tmp_path / "a.xml"
    path.write_text(text)
    with pytest.raises(UserError, match=message):
        read_test_set([path], "src", [path])
