"""`python docs/make_settings.py` writes settings.md from the schema in jaxformer/config.py."""

import json
from pathlib import Path
from typing import Any

from jaxformer.config import Config

PAGE = Path(__file__).with_name("settings.md")

INTRODUCTION = """\
# Settings

<!-- Written by make_settings.py from jaxformer/config.py. Edit those, not this page. -->

A run takes the defaults below, then its recipe or YAML file (`--config`), then `--data`, then each
`section.key=value`. Later ones win. The defaults are Transformer-Base.

```yaml
model:
  n_layer: 4
train:
  betas: [0.9, 0.999]
  patience: null
```

On the command line these are `model.n_layer=4 "train.betas=[0.9, 0.999]" train.patience=null`.
A relative path starts from the YAML file's directory, or on the command line from the current one.
An unknown key or a value out of range is refused.

The `decode` settings serve validation and are saved with the model as its defaults. The options of
[`jaxformer translate`](translating.md#decoding) replace them.
"""

_KINDS = {
    "array": "list",
    "boolean": "`true`, `false`",
    "integer": "integer",
    "null": "`null`",
    "number": "number",
    "string": "text",
}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def render_page() -> str:
    schemas = Config.model_json_schema()["$defs"]
    lines = [INTRODUCTION]
    for section, defaults in Config():
        lines += [f"## {section}", "", "| key | default | range | meaning |", "|---|---|---|---|"]
        for key, field in schemas[type(defaults).__name__]["properties"].items():
            default = getattr(defaults, key)
            written = default if isinstance(default, str) else json.dumps(default)
            meaning = " ".join(field["description"].split())
            lines.append(
                f"| `{section}.{key}` | `{written}` | {_format_range(field)} | {meaning} |"
            )
        lines.append("")
    return "\n".join(lines)


def _format_range(field: dict[str, Any]) -> str:
    """In words, from a JSON schema."""
    if "anyOf" in field:
        return ", or ".join(map(_format_range, field["anyOf"]))
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "$ref" in field:
        return "mapping"
    if "prefixItems" in field:
        return (
            f"list of {len(field['prefixItems'])}, each a {_format_range(field['prefixItems'][0])}"
        )
    if "pattern" in field:
        return "language code"
    bounds = [f"{sign} {field[name]}" for name, sign in _BOUNDS.items() if name in field]
    return f"{_KINDS[field['type']]} {' and '.join(bounds)}".strip()


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
