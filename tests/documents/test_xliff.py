from collections import Counter

import pytest
from lxml import etree

from jaxformer.documents import parse_document
from jaxformer.errors import UserError
from tests.documents.translators import describe_segments, make_hostile_translator, translate

VERSION_1 = """<?xml version="1.0" encoding="UTF-8"?>
<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file source-language="en" datatype="html" original="a"><body>
  <trans-unit id="1">
    <source>click <g id="1">here <x id="2"/></g> or \
<bpt id="3">&lt;b&gt;</bpt>not<ept id="3"/></source>
    <note>a note</note>
  </trans-unit>
  <trans-unit id="2"><source>kept</source><target state="final">behalten</target></trans-unit>
  <group translate="no"><trans-unit id="3"><source>code</source></trans-unit></group>
  <trans-unit id="4"><source>one. two</source><seg-source><mrk mtype="seg" mid="1">one.</mrk> \
<mrk mtype="seg" mid="2">two <mrk mtype="protected">Acme</mrk></mrk></seg-source>
    <target state="new">one. two</target></trans-unit>
  <trans-unit id="5"><source><![CDATA[a <b>bold</b> word]]></source><target/></trans-unit>
</body></file></xliff>
"""
VERSION_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en">
<file id="f"><unit id="1">
  <segment><source>a <pc id="1">b <ph id="2"/></pc> <sc id="3"/>c<ec startRef="3"/></source>
  </segment>
  <ignorable><source> </source></ignorable>
  <segment><source>use <sm id="4" translate="no"/>Acme<em startRef="4"/> now</source></segment>
  <segment state="reviewed"><source>OK</source><target>OK</target></segment>
</unit><unit id="2" translate="no"><segment><source>code</source></segment></unit></file></xliff>"""
STATE = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def test_xliff_segments():
    expected = ["click [here §] or [not]", "one.", "two §", "a [bold] word"]
    assert describe_segments(VERSION_1, "xliff") == expected
    assert describe_segments(VERSION_2, "xliff") == ["a [b §] [c]", "use § now"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_xliff_1_adds_targets_and_changes_nothing_else(newline):
    first = 'CLICK <g id="1">HERE <x id="2"/></g> OR <bpt id="3">&lt;b&gt;</bpt>NOT<ept id="3"/>'
    second = (
        '<mrk mtype="seg" mid="1">ONE.</mrk> '
        '<mrk mtype="seg" mid="2">TWO <mrk mtype="protected">Acme</mrk></mrk>'
    )
    expected = (
        VERSION_1.replace('original="a"', 'original="a" target-language="de"')
        .replace("<note>", f"<target {STATE}>{first}</target>\n    <note>")
        .replace('state="new">one. two', f"{STATE}>{second}")
        .replace("<target/>", f"<target {STATE}>A &lt;b&gt;BOLD&lt;/b&gt; WORD</target>")
    )
    assert translate(VERSION_1.replace("\n", newline), "xliff") == expected.replace("\n", newline)


def test_xliff_2_sets_language_and_states():
    root = etree.fromstring(translate(VERSION_2, "xliff"))
    assert root.get("trgLang") == "de"
    states = [segment.get("state") for segment in root.iter("{*}segment")]
    assert states == ["translated", "translated", "reviewed", None]
    targets = ["".join(target.itertext()) for target in root.iter("{*}target")]
    assert targets == ["A B  C", "USE Acme NOW", "OK"]


@pytest.mark.parametrize("source", [VERSION_1, VERSION_2], ids=["1.2", "2.0"])
def test_xliff_keeps_structure_with_hostile_translations(source):
    def count_elements(function):
        root = etree.fromstring(translate(source.encode(), "xliff", function))
        return Counter((e.tag, e.getparent().tag, *e.items()) for e in root.iterdescendants())

    for seed in range(50):
        assert count_elements(make_hostile_translator(seed)) == count_elements(list)


def test_xliff_refuses_to_mix_target_languages():
    with pytest.raises(UserError, match="has translations into fr"):
        translate(VERSION_1.replace("original", 'target-language="fr" original'), "xliff")


def test_xliff_refuses_entity_bomb_and_other_xml():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    bomb = f'<!DOCTYPE xliff [<!ENTITY e0 "lol">{entities}]><xliff>&e9;</xliff>'
    for source, expected in [(bomb, "entit"), (VERSION_2[:-9], "well-formed"), ("<a/>", "XLIFF")]:
        with pytest.raises(UserError, match=expected):
            parse_document(source.encode(), "xliff")
