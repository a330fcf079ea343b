from collections import Counter

import lxml.html
import pytest

from jaxformer.documents import parse_document
from jaxformer.errors import UserError
from tests.documents.translators import describe_segments, make_hostile_translator, translate

PAGE = """<!DOCTYPE html>\r
<html lang=en><head><meta charset='utf-8'><title>Fish & <chips></title>
<meta name="description" content="A shop"><meta name="viewport" content="width=device-width">
<style>p > b { color: red }</style><script>if (a < b) say("<p>hello")</script></head>
<body><p CLASS=intro>
  Click <a href="/cart?a=1&b=2" title='Your cart'>here, <b>now</b></a> or
  run <code>make all</code>.<!-- note --> <img src=a.png alt="A dog"> Bye<br>for now
<ul><li translate="no">Acme <i title="Kept">Sync</i><li>Second</ul>
<pre>keep   this</pre><input placeholder=Search value="query">
</body></html>"""


def count_markup(page):
    elements = lxml.html.document_fromstring(page).iter()
    return Counter((e.tag, getattr(e.getparent(), "tag", ""), *e.keys()) for e in elements)


def test_html_rewrites_only_visible_text():
    expected = PAGE
    for old, new in {
        "lang=en": 'lang="de"',
        "Fish & <chips>": "FISH &amp; &lt;CHIPS&gt;",
        "A shop": "A SHOP",
        "Click": "CLICK",
        "'Your cart'>here, <b>now</b></a> or\n  run": '"YOUR CART">HERE, <b>NOW</b></a> OR RUN',
        "A dog": "A DOG",
        "Bye<br>for now": "BYE<br>FOR NOW",
        "Second": "SECOND",
        "=Search": '="SEARCH"',
    }.items():
        expected = expected.replace(old, new)
    assert translate(PAGE, "html") == expected
    assert translate(PAGE, "html", list, target="en") == PAGE


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Run <code>a <b>b</b></code> <em>now</em>", ["Run § [now]"]),
        ("<a href=a>Home</a> | <a href=b>About</a>", ["Home", "About"]),
        ("<span>Good </span><span>day</span>", ["[Good ][day]"]),
        ("one<br>two<br><br>three", ["one |two", "three"]),
        ('<div translate="no">a<p translate="yes">b</p></div>c', ["b", "c"]),
        ('<p class="x notranslate">a<p>b', ["b"]),
        ('<html lang="en"><p>Say <i lang="fr">merci</i>', ["Say §"]),
        ("Hello {{ user.name }}{% if a > b %} again", ["Hello §| again"]),
        ("a <svg><title>b</title></svg> c", ["a § c"]),
        ("<![if !IE]>a &lt; b & c < d <![endif]>AT&T", ["a < b & c < d |AT&T"]),
        ("<b>a<i>b</b>c</i>d", ["[a|b]c|d"]),
    ],
)
def test_html_segments(source, expected):
    assert describe_segments(source, "html") == expected


def test_html_fragment_stays_fragment():
    assert translate("a <b>ü</b>", "html") == "A <b>Ü</b>"


def test_html_output_declares_utf8_language_and_direction():
    source = b'<html><meta charset="iso-8859-1"><p>\x93caf\xe9\x94'
    expected = '<html lang="ar" dir="rtl"><meta charset="utf-8"><p>“CAFÉ”'
    assert translate(source, "html", target="ar").decode() == expected
    output = translate('<html lang="en"><head></head><p>a', "html", lambda _: ["ä"], "por_BR")
    assert output == '<html lang="pt-BR"><head><meta charset="utf-8"/></head><p>ä'


@pytest.mark.parametrize("end", ['<a href="x', "<!-- a", "<script>a()", "<a " * 50_000], ids=len)
def test_html_refuses_unterminated_markup(end):
    with pytest.raises(UserError, match=r"line 2: .* not terminated"):
        parse_document(f"<p>a\n<p>b{end}".encode(), "html")


def test_html_keeps_structure_with_hostile_translations():
    page = PAGE.replace("<chips>", "chips")
    for seed in range(50):
        output = translate(page, "html", make_hostile_translator(seed))
        assert count_markup(output) == count_markup(page)
