"""The attributes of an HTML start tag that hold text, a language or an encoding."""

import html
import re

from jaxformer.documents.base import Part, make_language_part, splice_parts
from jaxformer.documents.flow import collapse_spaces, extract_value, split_text
from jaxformer.translation.markup import Segment

_TEXT_ATTRIBUTES = {
    *("alt", "title", "placeholder"),
    *(
        "aria-label",
        "aria-description",
        "aria-placeholder",
        "aria-roledescription",
        "aria-valuetext",
    ),
}
_TEXT_METADATA = {
    *("description", "keywords", "og:title", "og:description", "og:image:alt"),
    *("twitter:title", "twitter:description", "twitter:image:alt"),
}
_ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s>]*))?""")
_CHARSET = re.compile(r"""(charset\s*=\s*["']?|^<\?xml[^>]*encoding=["'])([\w.:-]+)""", re.I)


def extract_attributes(
    source: str, name: str, attributes: dict[str, str], sets_language: bool, segments: list[Segment]
) -> list[Part]:
    """Returns the parts of `source`, a start tag with the given `name` and `attributes`."""
    replacements: list[tuple[int, int, Part]] = []
    for match in _ATTRIBUTE.finditer(source, len(name) + 1):
        attribute, raw = match[1].lower(), match[2]
        if raw is None or (value := attributes.get(attribute)) is None:
            continue
        if attribute in ("lang", "xml:lang") and sets_language:
            replacements.append((*match.span(2), make_language_part(raw, value, _quote_attribute)))
        elif _is_text_attribute(name, attribute, attributes):
            part = extract_value(
                raw, split_text(value, collapse_spaces), segments, _quote_attribute
            )
            replacements.append((*match.span(2), part))
    return splice_parts(source, replacements)


def declare_utf8(source: str) -> str:
    """Returns `source`, a `<meta>` tag or an XML declaration, with UTF-8 as its encoding."""
    return _CHARSET.sub(lambda m: m[0] if m[2].lower() == "utf-8" else f"{m[1]}utf-8", source)


def _is_text_attribute(element: str, attribute: str, attributes: dict[str, str]) -> bool:
    if attribute == "content" and element == "meta":
        return (attributes.get("name") or attributes.get("property", "")).lower() in _TEXT_METADATA
    if attribute == "value" and element == "input":
        # A named button submits its value, which the server may compare.
        is_button = attributes.get("type", "").lower() in ("button", "reset", "submit")
        return is_button and "name" not in attributes
    if attribute == "label":
        return element in ("optgroup", "option", "track")
    return attribute in _TEXT_ATTRIBUTES and element not in ("link", "style")


def _quote_attribute(value: str) -> str:
    return '"' + html.escape(value, quote=False).replace('"', "&quot;") + '"'
