"""Loads a `Config` from a recipe or YAML file and `section.key=value` overrides."""

import os
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from jaxformer.config import Config
from jaxformer.errors import UserError

DEFAULT_RECIPE = "demo"

_PATH_SETTINGS = ("data.path", "data.extra.path", "tokenizer.path", "train.init_from")
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_MAX_ERRORS_SHOWN = 5

Schema = TypeVar("Schema", bound=BaseModel)


def load_config(
    recipe: str | Path | None = None, overrides: Sequence[str] = (), data: str | None = None
) -> Config:
    """Loads and validates the settings.

    Args:
        recipe: A bundled recipe's name, or the path of a YAML file. If None, the defaults of
            `Config` apply when a corpus is given, and the demo recipe otherwise.
        overrides: `section.key=value` strings, applied last.
        data: The corpus, which replaces the recipe's `data.path` and `data.download`.

    Returns:
        The settings, with absolute paths.

    Raises:
        UserError: If the file cannot be read, or a setting is unknown or invalid.
    """
    overrides = [overrides] if isinstance(overrides, str) else overrides
    changes = [_parse_override(override) for override in overrides]
    if data is not None:
        changes = [("data.path", str(data)), ("data.download", None), *changes]
    if recipe is None and "data.path" not in dict(changes):
        recipe = DEFAULT_RECIPE
    path = None if recipe is None else _find_recipe(recipe)
    values = _read_file(path) if path else {}
    is_bundled = path and path.resolve().parent == _get_recipe_directory().resolve()
    if is_bundled and dict(changes).get("train.lora_rank"):
        values.get("train", {}).pop("lr", None)  # A recipe's rate is for training all weights.
    for key, value in changes:
        _set_nested(values, key, _resolve_paths(value, key, Path.cwd()))
    return validate_settings(Config, values)


def dump_config(config: Config) -> str:
    """Returns YAML that `load_config` reads back as the same settings."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def resolve_config_paths(config: Config) -> Config:
    """Makes the paths of a `Config` built in Python absolute, from the working directory."""
    values = config.model_dump(mode="json", exclude_unset=True)
    return validate_settings(Config, _resolve_paths(values, "", Path.cwd()))


def validate_settings(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    """Returns `schema(**values)`, or raises a `UserError` that describes each invalid value."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        messages = [_format_error(schema, details) for details in error.errors()]
        raise UserError("\n".join(messages[:_MAX_ERRORS_SHOWN])) from None


def _get_recipe_directory() -> Path:
    package = Path(__file__).parent
    bundled = package / "bundled" / "configs"
    return bundled if bundled.is_dir() else package.parent / "configs"


def _find_recipe(recipe: str | Path) -> Path:
    """Returns the YAML file of a recipe, given its name or its path."""
    recipes = {path.stem: path for path in sorted(_get_recipe_directory().glob("*.yaml"))}
    if recipe in recipes:
        return recipes[str(recipe)]
    path = Path(recipe).expanduser()
    if not path.exists():
        raise UserError(
            f"{recipe} is neither a file nor a recipe. The recipes are {', '.join(recipes)}."
        )
    return path


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar except null as a string, for the schema to convert.

    YAML's implicit typing reads `5e-4` as a string, and `no`, the code for Norwegian, as False.
    """

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        start: [(tag, pattern) for tag, pattern in rules if tag.endswith((":null", ":merge"))]
        for start, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value} is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, name: str) -> Any:
    try:
        return yaml.load(text.expandtabs(4), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        has_odd_spaces = "\t" in text or "\N{NO-BREAK SPACE}" in text
        hint = " Replace its tabs and no-break spaces with plain spaces." if has_odd_spaces else ""
        raise UserError(f"{name}{line}: not valid YAML: {cause}.{hint}") from None
    except yaml.YAMLError:
        raise UserError(f"{name} contains control characters. Save it as UTF-8 text.") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    values = _parse_yaml(text, str(path)) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must contain the sections {', '.join(Config.model_fields)}.")
    values = {name: {} if section is None else section for name, section in values.items()}
    return _resolve_paths(values, "", path.absolute().parent)


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise UserError(f"{override!r} is not a setting. Write them like train.epochs=3.")
    is_yaml = text.startswith(("[", "{")) or text in ("null", "")
    return key, _parse_yaml(text, override) if is_yaml else text


def _set_nested(values: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise UserError(f"Cannot set {key}: {section} is not a section of settings.")
    values[name] = value


def _resolve_paths(value: Any, key: str, base: Path) -> Any:
    if isinstance(value, dict):
        return {
            name: _resolve_paths(child, f"{key}.{name}".lstrip("."), base)
            for name, child in value.items()
        }
    if isinstance(value, list):
        return [_resolve_paths(child, key, base) for child in value]
    if key in _PATH_SETTINGS and isinstance(value, str) and "://" not in value:
        # Symlinks are not resolved: the name that the user gave determines the file format.
        return os.path.normpath(base / Path(value).expanduser())
    return value


def _format_error(schema: type[BaseModel], details: Mapping[str, Any]) -> str:
    key = ".".join(part for part in details["loc"] if isinstance(part, str))
    kind, value = details["type"], details["input"]
    fields = dict(_walk_fields(schema))
    if kind == "extra_forbidden":
        return f"There is no setting {key}. {_suggest_setting(key, list(fields))}"
    if kind == "value_error":
        return f"{key + ': ' if key else ''}{details['ctx']['error']}."
    if kind == "missing":
        return f"{key} is incomplete or missing."
    if kind.startswith(("greater_than", "less_than")):
        return f"{key} must be {_format_range(fields[key], details['ctx'])}, not {value}."
    pattern = {
        "pairs": "should list directions such as [en-de, de-en, en-pt-BR]",
        "tag": "should have only ASCII letters, digits and underscores",
    }.get(key.rpartition(".")[2], "should be a language code such as en or pt-BR")
    expectation = {
        "model_type": "should be a section, with its settings indented below it",
        "string_pattern_mismatch": pattern,
        "tuple_type": "should be a list in square brackets",
    }.get(kind, details["msg"].removeprefix("Input ").split(", unable")[0])
    return f"{key} {expectation}, not {'empty' if value is None else repr(value)}."


def _walk_fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the dotted name and the pydantic field of every setting and section."""
    for name, field in schema.model_fields.items():
        yield prefix + name, field
        for child in (field.annotation, *get_args(field.annotation)):
            if isinstance(child, type) and issubclass(child, BaseModel):
                yield from _walk_fields(child, f"{prefix}{name}.")


def _suggest_setting(key: str, valid_keys: list[str]) -> str:
    if key in valid_keys:
        return "In a file, write its last part indented below its section."
    section, _, name = key.rpartition(".")
    renamed = {"batch_size": "batch_tokens", "fp16": "precision", "learning_rate": "lr"}
    name = renamed.get(name, name).lower()
    in_any_section = [other for other in valid_keys if other.rpartition(".")[2] == name]
    siblings = {k.rpartition(".")[2]: k for k in valid_keys if k.rpartition(".")[0] == section}
    nearest = in_any_section or [siblings[match] for match in get_close_matches(name, siblings, 1)]
    if nearest := nearest or get_close_matches(key, valid_keys, 1, cutoff=0.85):
        return f"Did you mean {' or '.join(nearest)}?"
    return f"Choose among {', '.join(siblings)}."


def _format_range(field: Any, violated: Mapping[str, Any]) -> str:
    bounds = []
    for name, words in _BOUNDS.items():
        limits = [getattr(rule, name) for rule in field.metadata if hasattr(rule, name)]
        if (limit := limits[0] if limits else violated.get(name)) is not None:
            bounds.append(f"{words} {limit}")
    return " and ".join(bounds)
