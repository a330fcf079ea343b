"""The requests and responses of the API. Their field names are LibreTranslate's."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from fastapi import UploadFile
from pydantic import BaseModel, BeforeValidator, Field
from starlette.responses import JSONResponse
from typing_extensions import TypedDict  # pydantic rejects `typing.TypedDict` on Python 3.11.

from jaxformer.server.limits import MAX_ALTERNATIVES

MAX_TEXTS = 1_000
MAX_GLOSSARY_TERMS = 1_000
MAX_TERM_CHARACTERS = 200


def _parse_glossary(value: Any) -> Any:
    """A form or a query string carries the object as JSON text."""
    if not isinstance(value, str):
        return value or {}
    try:
        return json.loads(value or "{}")
    except (ValueError, RecursionError):
        raise ValueError('expected a JSON object such as {"dog": "Hund"}') from None


Texts = Annotated[list[str], Field(max_length=MAX_TEXTS)]
Code = Annotated[str, Field(max_length=35)]
Term = Annotated[str, Field(min_length=1, max_length=MAX_TERM_CHARACTERS)]
Glossary = Annotated[
    dict[Term, Term], Field(max_length=MAX_GLOSSARY_TERMS), BeforeValidator(_parse_glossary)
]


class Parameters(BaseModel, use_attribute_docstrings=True):
    api_key: str = Field("", examples=[""])
    """Required if the server has a key, and ignored otherwise."""


class DetectParameters(Parameters):
    q: Annotated[str, Field(examples=["The dog sleeps."])] | Texts
    """The text, or an array of texts."""

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class DirectionParameters(Parameters):
    source: Annotated[Code, Field(examples=["auto"])]
    """A code from `/languages`, or `auto`."""
    target: Annotated[Code, Field(examples=["de"])]
    """A code from `/languages`."""
    glossary: Glossary = Field(default_factory=dict, examples=[{}])
    """Maps each source term to the target term that the translation must use."""


class TranslateParameters(DetectParameters, DirectionParameters):
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0)] = 0
    attention: bool = False
    """Whether to return the source words that each target word attended to. Plain text only."""

    @property
    def alternative_count(self) -> int:
        return min(self.alternatives, MAX_ALTERNATIVES)


class FileParameters(DirectionParameters):
    file: UploadFile
    """Its extension selects the format."""


class Detection(TypedDict):
    confidence: float
    language: str


class SentenceAttention(TypedDict):
    """`weights[i][j]` is the attention of target word `i` to source word `j`."""

    sourceWords: list[str]
    targetWords: list[str]
    weights: list[list[float]]


class TranslateResponse(TypedDict):
    """If `q` is an array, each field is an array with one item per text."""

    translatedText: str | list[str]
    detectedLanguage: NotRequired[Detection | list[Detection]]
    alternatives: NotRequired[list[str] | list[list[str]]]
    attention: NotRequired[list[SentenceAttention] | list[list[SentenceAttention]]]


class FileResponse(TypedDict):
    translatedFileUrl: str


class Language(TypedDict):
    code: str
    name: str
    targets: list[str]


class ErrorResponse(TypedDict):
    error: str


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        # JSON input can hold a lone surrogate, which UTF-8 cannot encode.
        return json.dumps(content, ensure_ascii=False).encode(errors="replace")


def make_error_response(
    message: str, status_code: int, headers: Mapping[str, str] | None = None
) -> JsonResponse:
    headers = {"Retry-After": "1"} if status_code == 429 else headers
    return JsonResponse({"error": message}, status_code, headers)
