"""Functions that stand in for a model, within the contract of `translate_segments`."""

import random

from jaxformer.documents import parse_document
from jaxformer.languages import LanguagePair
from jaxformer.translation.markup import Tag

HOSTILE_TEXT = [
    *"* ** _ __ ` ``` ~~ [ ] ( ) ![ ! \\ | # > - + : = --- 1. $ & < \" ' { } % . ,".split(),  # noqa: SIM905
    *(
        "<b>",
        "</p>",
        "<script>",
        "<!--",
        "-->",
        "]]>",
        "&amp;",
        "&#60;",
        "[x](y)",
        "[^1]",
        "[x]: y",
    ),
    *("\n", "\n\n", "\r", "\t", "    ", " ", " ", "\0", "\x0b", "\xa0", "\u2028", "{\\an8}"),
    *(
        "00:00:01,000 --> 00:00:02,000",
        'msgid "x"',
        "http://a.example/_b_/",
        "Wort",
        "größer",
        "語",
    ),
]


def translate(source, format, function=None, target="de"):
    """Returns the output for `source` when `function`, by default upper case, is the model."""
    data = source.encode() if isinstance(source, str) else source
    document = parse_document(data, format)
    translations = list(map(function or convert_to_upper_case, document.segments))
    output = document.render(translations, LanguagePair("en", target))
    return output.decode() if isinstance(source, str) else output


def describe_segments(source, format):
    """Returns each segment as a string: `[` and `]` for a pair, `§` a word and `|` a marker."""
    symbols = {"open": "[", "close": "]", "word": "§", "marker": "|"}
    data = source.encode() if isinstance(source, str) else source
    return [
        "".join(item if isinstance(item, str) else symbols[item.kind] for item in segment)
        for segment in parse_document(data, format).segments
    ]


def convert_to_upper_case(segment):
    return [item.upper() if isinstance(item, str) else item for item in segment]


def make_template_translator(*template):
    """Returns a model that writes `template`, with each integer replaced by that source tag."""

    def fill_template(segment):
        tags = [item for item in segment if isinstance(item, Tag)]
        return [tags[item] if isinstance(item, int) else item for item in template]

    return fill_template


def make_hostile_translator(seed):
    """Returns a model that writes every format's syntax, reorders tags and empties pairs."""
    generator = random.Random(seed)

    def make_text():
        return "".join(generator.choices(HOSTILE_TEXT, k=generator.randrange(4)))

    def shuffle_children(items):
        children = []
        for item in items:
            if isinstance(item, Tag) and item.kind == "close":
                break
            if isinstance(item, Tag) and item.kind == "open":
                children.append([item, *shuffle_children(items), Tag("close", item.id)])
            elif isinstance(item, Tag):
                children.append([item])
        is_fixed = [any(isinstance(x, Tag) and x.kind == "marker" for x in c) for c in children]
        movable = [child for child, fixed in zip(children, is_fixed, strict=True) if not fixed]
        fixed = [child for child, fixed in zip(children, is_fixed, strict=True) if fixed]
        generator.shuffle(movable)
        generator.shuffle(is_fixed)
        ordered = [(fixed if flag else movable).pop(0) for flag in is_fixed]
        return [make_text(), *(item for child in ordered for item in (*child, make_text()))]

    return lambda segment: shuffle_children(iter(segment))
