"""Reads a request's parameters. Clients send them as JSON, a form or a query string."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from jaxformer.server.limits import ApiError
from jaxformer.server.protocol import MAX_TEXTS

T = TypeVar("T", bound=BaseModel)


async def read_fields(request: Request) -> dict[str, Any]:
    """Returns the fields of the query string, overridden by those of the body."""
    fields = _parse_urlencoded(request.scope["query_string"])
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("multipart/form-data"):
        return fields | _group_fields((await request.form(max_files=1)).multi_items())
    body = await request.body()
    # curl and fetch send JSON under another type unless told otherwise.
    if "json" in content_type or body.lstrip().startswith(b"{"):
        return fields | _parse_json(body or b"{}")
    return fields | _parse_urlencoded(body)


def validate_fields(schema: type[T], fields: dict[str, Any]) -> T:
    """Raises `ApiError` for the first invalid field. A null field counts as absent."""
    try:
        return schema.model_validate({name: x for name, x in fields.items() if x is not None})
    except ValidationError as error:
        details = error.errors()[0]
        name, cause = details["loc"][0], details["msg"].removeprefix("Value error, ")
        if details["type"] == "missing":
            raise ApiError(f"The parameter {name} is missing.") from None
        if name == "q":  # pydantic reports each member of a union separately.
            cause = f"expected a string, or an array of at most {MAX_TEXTS:,} strings"
        raise ApiError(f"The parameter {name} is invalid: {cause}.") from None


def _parse_json(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ApiError("The request body must be a JSON object.")
    return fields


def _parse_urlencoded(data: bytes) -> dict[str, Any]:
    # Starlette would decode the unescaped UTF-8 of `curl -d q=Grüße` as Latin-1.
    try:
        return _group_fields(parse_qsl(data.decode(), keep_blank_values=True, errors="strict"))
    except UnicodeError:
        raise ApiError("The form or query string is not valid UTF-8.") from None


def _group_fields(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated field becomes a list."""
    groups: dict[str, list[Any]] = {}
    for name, value in items:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}
