"""Copies and writes the XML trees of XLIFF and DOCX."""

import re
from copy import deepcopy
from typing import Any

from lxml import etree

Element = Any
XML_NAMESPACE = "{http://www.w3.org/XML/1998/namespace}"


def get_local_name(element: Element) -> str:
    """Returns the tag of `element` without its namespace; empty for a comment."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def copy_tree(tree: Any) -> tuple[Any, dict[Element, Element]]:
    """Returns a deep copy of `tree`, and the copy of each of its elements."""
    copy = deepcopy(tree)
    return copy, dict(zip(tree.getroot().iter(), copy.getroot().iter(), strict=True))


def serialize_xml(tree: Any, original: bytes) -> bytes:
    """Returns `tree` in UTF-8, with the XML declaration and the line endings of `original`."""
    prolog = re.match(rb"(?:\xef\xbb\xbf)?(?:<\?xml\s[^>]*>)?\s*", original)
    declaration = prolog[0] if prolog else b""
    declaration = re.sub(
        rb"""(?i)(encoding\s*=\s*["'])(?!utf-8)[\w.-]+""", rb"\1UTF-8", declaration
    )
    body = etree.tostring(tree, encoding="utf-8")
    if b"\r\n" in original:
        body = body.replace(b"\n", b"\r\n")
    return declaration + body + original[len(original.rstrip()) :]
