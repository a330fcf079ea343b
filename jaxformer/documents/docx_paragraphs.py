"""A Word paragraph as tokens: adjacent runs with the same formatting are one piece of text."""

import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from typing import Literal, NamedTuple

from lxml import etree

from jaxformer.documents.base import RenderContext
from jaxformer.documents.flow import Flow, Token, split_whitespace
from jaxformer.documents.xml_trees import XML_NAMESPACE, Element, get_local_name
from jaxformer.translation.markup import Segment

_CONTAINERS = {"hyperlink", "ins", "moveTo", "smartTag", "customXml", "sdt", "dir", "bdo"}
_PROPERTIES = {"pPr", "rPr", "smartTagPr", "customXmlPr"}
_CHARACTERS = {"noBreakHyphen": "\u2011", "softHyphen": ""}
_WORDS = {"fldSimple", "oMath", "oMathPara", "object", "pgNum", "ruby", "sym"}
_CODE_STYLE = re.compile("code|verbatim|preformatted|keyboard|Tok$", re.IGNORECASE)
_FIELD_WITH_TEXT = re.compile(r"\s*(HYPERLINK|TOC)\b", re.IGNORECASE)


class _Step(NamedTuple):
    """An instruction for writing a paragraph. The `source` of a token is a list of them."""

    action: Literal["text", "run", "element", "enter", "exit"]
    """`run` wraps `content` in a run. `enter` starts a container, or only a formatting."""
    content: Element = None
    properties: Element = None


class Paragraph:
    def __init__(self, element: Element, namespace: str, segments: list[Segment]) -> None:
        self._element, self._namespace = element, namespace
        self._properties, tokens = _group_by_format(self._tokenize_children(element))
        if self._is_code(element.find(f"{namespace}pPr/{namespace}pStyle")):
            tokens = []
        self._flow = Flow(tokens, segments)

    def write_translation(self, copies: dict[Element, Element], context: RenderContext) -> None:
        """Rebuilds the copy of this paragraph. Elements are moved, since they may hold others."""
        if not self._flow.is_changed(context):
            return
        stack = [(self._clear_content(copies[self._element]), self._properties)]
        for token in self._flow.translate_tokens(context):
            for step in token.source or [_Step("text", token.text, stack[-1][1])]:
                parent = stack[-1][0]
                if step.action == "exit":
                    stack.pop()
                elif step.action == "enter":
                    if step.content is not None:
                        parent.append(copies[step.content])
                        parent = self._clear_content(copies[step.content])
                    stack.append((parent, step.properties))
                elif step.action == "element":
                    parent.append(copies[step.content])
                else:
                    self._append_run(parent, step, copies)

    def _append_run(self, parent: Element, step: _Step, copies: dict[Element, Element]) -> None:
        run = etree.SubElement(parent, f"{self._namespace}r")
        if step.properties is not None:
            run.append(deepcopy(step.properties))
        if step.action == "run":
            run.append(copies[step.content])
        else:
            attributes = {f"{XML_NAMESPACE}space": "preserve"}
            etree.SubElement(run, f"{self._namespace}t", attributes).text = step.content

    def _get_content(self, container: Element) -> Element:
        content = container.find(f"{self._namespace}sdtContent")
        return container if content is None else content

    def _clear_content(self, container: Element) -> Element:
        content = self._get_content(container)
        content[:] = [child for child in content if get_local_name(child) in _PROPERTIES]
        return content

    def _is_code(self, style: Element) -> bool:
        name = "" if style is None else style.get(f"{self._namespace}val", "")
        return _CODE_STYLE.search(name) is not None

    def _tokenize_children(self, container: Element) -> list[Token]:
        tokens: list[Token] = []
        for child in self._get_content(container):
            name = get_local_name(child)
            instruction = child.get(f"{self._namespace}instr", "")
            if child.tag == f"{self._namespace}r":
                tokens += self._tokenize_run(child)
            elif len(child) and (name in _CONTAINERS or _FIELD_WITH_TEXT.match(instruction)):
                tokens += _enclose(self._tokenize_children(child), child, [], [])
            elif name not in _PROPERTIES and name != "proofErr":
                tokens.append(
                    Token("word" if name in _WORDS else "marker", [_Step("element", child)])
                )
        return _collapse_fields(tokens)

    def _tokenize_run(self, run: Element) -> Iterator[Token]:
        properties = run.find(f"{self._namespace}rPr")
        settings = {
            get_local_name(item): item for item in ([] if properties is None else properties)
        }
        hidden = settings.get("vanish")
        is_hidden = hidden is not None and hidden.get(f"{self._namespace}val") not in ("0", "false")
        is_code, format_key = self._is_code(settings.get("rStyle")), _get_format_key(settings)
        for child in run:
            name, steps = get_local_name(child), [_Step("run", child, properties)]
            if name in ("rPr", "lastRenderedPageBreak"):
                continue
            if (name == "t" or name in _CHARACTERS) and not is_hidden:
                for text in split_whitespace(_CHARACTERS.get(name, child.text or "")):
                    steps = [_Step("text", text, properties)]
                    yield Token("text", steps, text.replace("\n", " "), format_key, is_code)
            elif name in ("br", "cr") and child.get(f"{self._namespace}type") is None:
                yield Token("break", steps)
            elif name == "fldChar":
                yield Token("boundary", steps, name=child.get(f"{self._namespace}fldCharType", ""))
            elif name in ("br", "tab", "ptab", "instrText"):
                yield Token("boundary", steps, name=name)
            else:
                is_word = name in _WORDS or child.find("{*}inline") is not None
                yield Token("word" if is_word else "marker", steps)


def _get_format_key(settings: dict[str, Element]) -> str:
    """Returns a string that is equal for runs that look the same."""
    visible = [item for name, item in settings.items() if name not in ("lang", "noProof")]
    nodes = [
        (node.tag, sorted(pair for pair in node.items() if not pair[0].endswith("}hint")))
        for item in visible
        for node in item.iter(etree.Element)
    ]
    return repr([(tag, pairs) for tag, pairs in nodes if pairs or not tag.endswith("}rFonts")])


def _collapse_fields(tokens: list[Token]) -> list[Token]:
    """Makes each field a word, or a pair around its result if Word does not compute that text."""
    output: list[Token] = []
    starts: list[int] = []
    for token in tokens:
        output.append(token)
        if token.kind == "boundary" and token.name == "begin":
            starts.append(len(output) - 1)
        elif token.kind == "boundary" and token.name == "end" and starts:
            field = output[starts[-1] :]
            names = [item.name for item in field]
            codes = [
                item.source[0].content.text or "" for item in field if item.name == "instrText"
            ]
            if "separate" not in names:
                collapsed = [Token("marker", _join_steps(field))]
            elif _FIELD_WITH_TEXT.match("".join(codes)):
                result = names.index("separate") + 1
                collapsed = _enclose(
                    field[result:-1], None, _join_steps(field[:result]), token.source
                )
            else:
                collapsed = [Token("word", _join_steps(field))]
            output[starts.pop() :] = collapsed
    return output


def _join_steps(tokens: list[Token]) -> list[_Step]:
    return [step for token in tokens for step in token.source]


def _enclose(
    tokens: list[Token], container: Element, before: list[_Step], after: list[_Step]
) -> list[Token]:
    properties, tokens = _group_by_format(tokens)
    start = Token("start", [*before, _Step("enter", container, properties)])
    return [start, *tokens, Token("end", [_Step("exit"), *after])]


def _group_by_format(tokens: list[Token]) -> tuple[Element, list[Token]]:
    """Returns the most common run properties, and `tokens` with a pair around any other text.

    The `name` of a text token is its format key, and is empty once the token has been grouped.
    """
    lengths: Counter[str] = Counter()
    properties = {}
    for token in tokens:
        if token.kind == "text" and token.name and not token.protected:
            lengths[token.name] += len(token.text)
            properties[token.name] = token.source[0].properties
    base = current = max(lengths, key=lengths.__getitem__, default="")
    output: list[Token] = []
    markers: list[Token] = []
    for token in [*tokens, Token("boundary")]:
        if token.kind == "marker":  # A bookmark inside a bold word does not end the pair.
            markers.append(token)
            continue
        key = token.name if token.kind == "text" and token.name else base
        if key != current and current != base:
            output.append(Token("end", [_Step("exit")]))
        output += markers
        if key not in (current, base):
            steps = [_Step("enter", None, token.source[0].properties)]
            output.append(Token("start", steps, protected=token.protected))
        output.append(token)
        current, markers = key, []
        if token.kind == "text":
            token.name = ""
    return properties.get(base), output[:-1]
