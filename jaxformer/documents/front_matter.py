"""The YAML or TOML front matter of a Markdown page. Only the values of `TEXT_KEYS` change."""

import json
import re
import tomllib
from collections.abc import Iterator

import yaml

from jaxformer.documents.base import Part, RenderContext, choose_language, splice_parts
from jaxformer.documents.flow import collapse_spaces, extract_value, split_text
from jaxformer.errors import UserError
from jaxformer.translation.markup import Segment

TEXT_KEYS = {"title", "subtitle", "description", "summary", "excerpt", "abstract", "sidebar_label"}
MAX_FRONT_MATTER_CHARACTERS = 100_000

_START = re.compile(
    r"""(---|\+\+\+)[ \t]*(?=[\r\n])(?=(?:\s|#[^\r\n]*+)*+(?:[\w"'][\w"' .-]*+(?::\s|=)|\[))"""
)
_END = re.compile(r"(?<=[\r\n])(---|\.\.\.|\+\+\+)[ \t]*(?:\r\n?|\n|\Z)")
_TOML_STRING = re.compile(
    r"""^(\w+)[ \t]*=[ \t]*("(?!"")(?:[^"\\\n]|\\.)*"|'(?!'')[^'\n]*')""", re.M
)

_Value = tuple[str, str, int, int]
"""A key, its value, and the start and end offsets of the value."""


def extract_front_matter(text: str, name: str, segments: list[Segment]) -> tuple[list[Part], str]:
    """Returns the parts of the front matter of `text`, if it has any, and the rest of `text`."""
    if not (start := _START.match(text)) or not (end := _END.search(text, start.end())):
        return [], text
    if end.start() > MAX_FRONT_MATTER_CHARACTERS:
        raise UserError(
            f"{name}: the front matter exceeds {MAX_FRONT_MATTER_CHARACTERS:,} characters."
        )
    is_yaml = start[1] == "---"
    content = "   " + text[3 : end.start()]  # Offsets and line numbers stay those of `text`.
    try:
        values = list(_find_yaml_values(content) if is_yaml else _find_toml_values(content))
    except (yaml.YAMLError, tomllib.TOMLDecodeError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise UserError(f"{name}{location}: invalid front matter: {cause}.") from None
    replacements: list[tuple[int, int, Part]] = []
    for key, value, first, last in values:
        source = text[first:last].rstrip()
        if key in TEXT_KEYS:
            encode = _write_plain_scalar if is_yaml and source[:1] not in "\"'" else _quote_string
            part = extract_value(
                source, split_text(value.strip(), collapse_spaces), segments, encode
            )
            replacements.append((first, first + len(source), part))
        elif key == "lang" and value:
            replacements.append((first, first + len(source), _make_language_part(source, value)))
    return splice_parts(text[: end.end()], replacements), text[end.end() :]


def _find_yaml_values(content: str) -> Iterator[_Value]:
    root = yaml.compose(content, yaml.SafeLoader)  # Composing never expands an alias.
    for key, node in root.value if isinstance(root, yaml.MappingNode) else []:
        start, end = node.start_mark.index, node.end_mark.index
        is_string = isinstance(node, yaml.ScalarNode) and node.tag.endswith(":str")
        # A value with an anchor or a tag may be used elsewhere.
        if is_string and isinstance(key, yaml.ScalarNode) and content[start] not in "&!":
            yield key.value, node.value, start, end


def _find_toml_values(content: str) -> Iterator[_Value]:
    table = tomllib.loads(content)
    for match in _TOML_STRING.finditer(re.split(r"(?m)^\[", content)[0]):
        if isinstance(value := table.get(match[1]), str):
            yield match[1], value, *match.span(2)


def _make_language_part(source: str, declared: str) -> Part:
    def render(context: RenderContext) -> str:
        language = choose_language(declared, context.target_language)
        return source if language == declared else _quote_string(language)

    return render


def _quote_string(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _write_plain_scalar(value: str) -> str:
    line = yaml.safe_dump({"key": value}, allow_unicode=True, width=len(value) + 100)
    return value if line == f"key: {value}\n" else _quote_string(value)
