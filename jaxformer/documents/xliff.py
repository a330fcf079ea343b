"""XLIFF 1.2 and 2. Each untranslated unit gets a target with the inline codes of its source."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Literal, NamedTuple

from lxml import etree

from jaxformer.data.containers import parse_xml
from jaxformer.documents.base import Document, RenderContext, choose_language
from jaxformer.documents.flow import Flow, Token, collapse_spaces
from jaxformer.documents.messages import make_markup_escaper, tokenize_message
from jaxformer.documents.xml_trees import (
    XML_NAMESPACE,
    Element,
    copy_tree,
    get_local_name,
    serialize_xml,
)
from jaxformer.errors import UserError


class _Code(NamedTuple):
    action: Literal["enter", "exit", "copy"]
    element: Element


class _Unit(NamedTuple):
    element: Element
    """A `<trans-unit>` in version 1.2, and a `<segment>` in version 2."""
    source: Element
    flow: Flow
    escape: Callable[[str], str]


class XliffDocument(Document):
    def __init__(self, data: bytes, name: str, encoding: str | None) -> None:
        super().__init__(name)
        self._data, self._tree = data, parse_xml(data, name)
        root = self._tree.getroot()
        if get_local_name(root) != "xliff":
            raise UserError(f"{name} is not XLIFF: its root element is not <xliff>.")
        self._namespace = root.tag.removesuffix("xliff")
        self._is_version_2 = root.get("version", "").startswith("2") or ":2." in self._namespace
        self._language_key = "trgLang" if self._is_version_2 else "target-language"
        self._units: list[_Unit] = []
        for element in root.iter(
            self._namespace + ("segment" if self._is_version_2 else "trans-unit")
        ):
            if _get_inherited(element, "translate") != "no":
                self._extract_unit(element)

    def _extract_unit(self, element: Element) -> None:
        source, segmented, target = (
            element.find(self._namespace + name) for name in ("source", "seg-source", "target")
        )
        if source is None:
            raise UserError(f"{self.name}, line {element.sourceline:,}: a unit has no <source>.")
        if not self._needs_translation(element, source, target):
            language = _get_inherited(element, self._language_key)
            if language and _get_text(target) not in ("", _get_text(source)):
                self.existing_languages.add(language)
            return
        source = source if segmented is None else segmented
        preserves_space = _get_inherited(source, f"{XML_NAMESPACE}space") == "preserve"
        tokens = list(_tokenize_content(source, str if preserves_space else collapse_spaces))
        _protect_annotations(tokens)
        flow = Flow(tokens, self.segments)
        self._units.append(_Unit(element, source, flow, make_markup_escaper(tokens)))

    def _needs_translation(self, element: Element, source: Element, target: Element) -> bool:
        if element.get("approved") == "yes" or element.get("state") == "final":
            return False
        if target is None or (_get_text(source) and not _get_text(target)):
            return True
        if self._is_version_2:
            is_initial = element.get("state", "initial") == "initial"
            return is_initial and _get_text(target) == _get_text(source)
        return target.get("state") in ("new", "needs-translation")

    def _render(self, context: RenderContext) -> bytes:
        tree, copies = copy_tree(self._tree)
        root = tree.getroot()
        for element in [root] if self._is_version_2 else root.iter(f"{self._namespace}file"):
            if language := choose_language(
                element.get(self._language_key), context.target_language
            ):
                element.set(self._language_key, language)
        for unit in self._units:
            element = copies[unit.element]
            target = self._reset_target(element, copies[unit.source])
            _write_content(target, unit.flow.translate_tokens(context), unit.escape)
            language = _get_inherited(element, self._language_key)
            if language and target.get(f"{XML_NAMESPACE}lang"):
                target.set(f"{XML_NAMESPACE}lang", language)
            if self._is_version_2:
                element.set("state", "translated")
                element.attrib.pop("subState", None)
            else:
                target.set("state", "needs-review-translation")
                target.set("state-qualifier", "mt-suggestion")
        return serialize_xml(tree, self._data)

    def _reset_target(self, unit: Element, source: Element) -> Element:
        """Returns the emptied `<target>` of `unit`, or a new one that is indented like `source`."""
        target = unit.find(f"{self._namespace}target")
        if target is None:
            target = etree.SubElement(unit, f"{self._namespace}target")
            tail, source.tail = source.tail, unit.text
            source.addnext(target)
            target.tail = tail
        if space := source.get(f"{XML_NAMESPACE}space"):
            target.set(f"{XML_NAMESPACE}space", space)
        target.text, target[:] = None, []
        return target


def _get_text(element: Element) -> str:
    return "" if element is None else "".join(element.itertext()).strip()


def _get_inherited(element: Element, attribute: str) -> str | None:
    while element is not None and element.get(attribute) is None:
        element = element.getparent()
    return None if element is None else element.get(attribute)


def _tokenize_content(parent: Element, decode: Callable[[str], str]) -> Iterator[Token]:
    yield from tokenize_message(parent.text or "", decode)
    for element in parent:
        name, mark_type = get_local_name(element), element.get("mtype")
        is_protected = mark_type == "protected" or element.get("translate") == "no"
        if name in ("g", "mrk", "pc") and not is_protected:
            is_fixed = mark_type == "seg" or element.get("canReorder", "yes") != "yes"
            yield Token("boundary" if is_fixed else "start", _Code("enter", element), name="<>")
            yield from _tokenize_content(element, decode)
            yield Token("boundary" if is_fixed else "end", _Code("exit", element), name="<>")
        else:
            yield _convert_code(element, name)
        yield from tokenize_message(element.tail or "", decode)


def _convert_code(element: Element, name: str) -> Token:
    code = _Code("copy", element)
    pair_id = element.get("startRef") or element.get("rid") or element.get("id")
    # Angular writes both tags of an HTML element as placeholders, such as START_LINK.
    role, _, element_name = (element.get("id") or "").partition("_")
    if name == "x" and role in ("START", "CLOSE"):
        pair_name = element_name.rstrip("0123456789").rstrip("_")
        return Token("start" if role == "START" else "end", code, name=f"<{pair_name}")
    if element.get("canReorder", "yes") != "yes":
        return Token("marker", code)
    if name in ("bpt", "bx", "sc", "sm"):
        return Token("start", code, name=f"#{pair_id}")
    if name in ("ept", "ex", "ec", "em"):
        return Token("end", code, name=f"#{pair_id}")
    if element.get("ctype") == "lb" or element.get("subType") == "xlf:lb":
        return Token("break", code)
    return Token("marker" if name in ("it", "") else "word", code)


def _protect_annotations(tokens: list[Token]) -> None:
    """Protects the tokens from each `<sm translate="no">` to its `<em>`."""
    open_names: set[str] = set()
    for token in tokens:
        is_start = token.kind == "start" and isinstance(token.source, _Code)
        if is_start and token.source.element.get("translate") == "no":
            open_names.add(token.name)
        token.protected |= bool(open_names)
        if token.kind == "end":
            open_names.discard(token.name)


def _write_content(parent: Element, tokens: list[Token], escape: Callable[[str], str]) -> None:
    previous = None  # The last child of `parent`, whose tail receives text.
    for token in tokens:
        if not isinstance(code := token.source, _Code):
            text = escape(token.text) if code is None else code
            if previous is None:
                parent.text = (parent.text or "") + text
            else:
                previous.tail = (previous.tail or "") + text
        elif code.action == "enter":
            parent, previous = etree.SubElement(parent, code.element.tag, code.element.attrib), None
        elif code.action == "exit":
            parent, previous = parent.getparent(), parent
        else:
            parent.append(previous := deepcopy(code.element))
            previous.tail = None
