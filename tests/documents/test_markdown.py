from collections import Counter

import lxml.html
import pytest
import yaml
from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin
from mdit_py_plugins.tasklists import tasklists_plugin

from jaxformer.documents import parse_document
from jaxformer.errors import UserError
from tests.documents.translators import (
    describe_segments,
    make_hostile_translator,
    make_template_translator,
    translate,
)

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PARSER.use(front_matter_plugin).use(tasklists_plugin).use(footnote_plugin)

# Text that is to be translated is in lower case, and is written between « and ».
TEMPLATE = """---
title: «getting started»  # comment
layout: docs
---
# «first» *«heading»* {#anchor}

«setext»
---

«a» **«bold _and_ nested»** [«link»](http://x.example/a_b "«tip»") «and» `code`, ~~«gone»~~[^1].

> [!NOTE]
> 1. «see» [«the guide»][ref] «or» <http://x.example>\\
>    «and» ![«a dog»](dog.png) <b>«or»</b> <kbd>ctrl</kbd> «keys»

- [x] «done»
- [ ] «open»

«name» | «meaning»
--|:-:
`a\\|b` | «one» \\| «two»

<div title="«box»">
«in html»
</div>

<div translate="no">

left alone

</div>

```python
print("hello")
```

    indented code

[ref]: /guide "«reference title»"
[^1]: «a footnote»
"""
PAGE = TEMPLATE.replace("«", "").replace("»", "")


def count_markup(markdown):
    elements = lxml.html.document_fromstring(PARSER.render(markdown)).iter()
    return Counter(
        (e.tag, getattr(e.getparent(), "tag", ""), e.get("href"), e.get("src")) for e in elements
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_markdown_rewrites_only_visible_text(newline):
    pieces = TEMPLATE.replace("»", "«").split("«")
    expected = "".join(piece.upper() if index % 2 else piece for index, piece in enumerate(pieces))
    page = PAGE.replace("\n", newline)
    assert translate(page, "markdown") == expected.replace("\n", newline)
    assert translate(page, "markdown", list) == page


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("> one *two\n> three* four\nfive", ["one [two three] four five"]),
        ("a \\* b &copy; $x_1$ costs $5 or $6", ["a * b © § costs $5 or $6"]),
        (":::note\nsome\ntext\n:::", ["some text"]),
        ("---\nnot front matter\n---", ["not front matter"]),
        ('+++\ntitle = "Hi"\nslug = "hi"\n+++\ntext', ["Hi", "text"]),
        ("---\ndescription: >\n  two\n  lines\ntitle: 2024\n---\n", ["two lines"]),
    ],
)
def test_markdown_segments(source, expected):
    assert describe_segments(source, "markdown") == expected


@pytest.mark.parametrize(
    ("source", "template", "expected"),
    [
        ("a *b* c", ("x", 0, " y ", 1, "z"), "x *y* z"),
        ("a _b_ c", ("x", 0, "y", 1, "z"), "x*y*z"),
        ("a **b** c", ("x", 0, "„y“", 1, "z"), "x<strong>„y“</strong>z"),
        ("a [b](c)", ("x!", 0, "y", 1), "x\\![y](c)"),
        ("a [b]\n\n[b]: c", ("x ", 0, "y", 1, "(z)"), "x [y][b]\\(z)\n\n[b]: c"),
        ("<i>\na\n</i>", ("*x*",), "<i>\n*x*\n</i>"),
        ("[a]: b\nc", ('"x"',), '[a]: b\n\\"x"'),
        ("May 1", ("1. Mai",), "1\\. Mai"),
        ("a", ("snake_case & http://a.example/~b_ *",), "snake_case & http://a.example/~b_ \\*"),
    ],
)
def test_markdown_writes_readable_valid_syntax(source, template, expected):
    assert translate(source, "markdown", make_template_translator(*template)) == expected


def test_markdown_keeps_structure_with_hostile_translations():
    expected = count_markup(PAGE)
    for seed in range(60):
        output = translate(PAGE, "markdown", make_hostile_translator(seed))
        assert count_markup(output) == expected, output
        front_matter = yaml.safe_load(output[4:].partition("\n---\n")[0])
        assert list(front_matter) == ["title", "layout"] and isinstance(front_matter["title"], str)


def test_markdown_refuses_invalid_front_matter():
    with pytest.raises(UserError, match="line 3: invalid front matter"):
        parse_document(b"---\na: b\ntitle: c: d\n---\n", "markdown")
