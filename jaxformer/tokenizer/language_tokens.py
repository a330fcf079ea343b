"""Matches a user's language code with the codes in a multilingual model's language tokens."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from jaxformer.errors import UserError
from jaxformer.languages import UNDETERMINED_LANGUAGE, normalize_language

_MAX_CODES_SHOWN = 20
_EQUIVALENT_LANGUAGES = {"no": "nb", "pbt": "ps", "quy": "qu"}  # CLDR has no alias for these.


class _Locale(NamedTuple):
    language: str
    script: str
    region: str

    def get_likely_script(self) -> str:
        from babel.core import get_global

        subtags = get_global("likely_subtags")
        likely = subtags.get(f"{self.language}_{self.region.upper()}", subtags.get(self.language))
        return self.script or (_parse_code(likely).script if likely else "")


def _parse_code(code: str) -> _Locale:
    language, *parts = normalize_language(code, keep_variant=True).lower().split("_")
    # Normalization drops a language's usual script, which must still exclude the other scripts.
    subtags = [*parts, *code.lower().replace("-", "_").split("_")[1:]]
    script = next((part for part in subtags if len(part) == 4), "")
    region = "_".join(part for part in parts if part not in (script, "xx"))  # mBART has en_XX.
    return _Locale(_EQUIVALENT_LANGUAGES.get(language, language), script, region)


def match_language(requested: str, codes: Collection[str]) -> list[str]:
    """Returns the best matches among `codes`: `zho_Hans` for `zh`, and `zho_Hant` for `zh-TW`."""
    if requested in codes:
        return [requested]
    expected = _parse_code(requested)
    ranks = {}
    for code, locale in zip(codes, map(_parse_code, codes), strict=True):
        if locale.language != expected.language:
            continue
        is_same_script = locale.get_likely_script() == expected.get_likely_script()
        if is_same_script or not any(locale[1:]) or not any(expected[1:]):
            is_same_region = locale.region == expected.region
            ranks[code] = is_same_script, is_same_region, not locale.region, locale == expected
    return [code for code, rank in ranks.items() if rank == max(ranks.values())]


def select_language_token(parameter: str, requested: str, tokens: Mapping[str, str]) -> str:
    """Returns the one of `tokens`, keyed by code, that `requested` selects.

    Raises:
        UserError: If there is no match or several. It names `parameter`, `source` or `target`.
    """
    matches = match_language(requested, tokens)
    if len(matches) == 1:
        return tokens[matches[0]]
    choices, label = sorted(matches or tokens), "one of"
    if len(choices) > _MAX_CODES_SHOWN:
        choices = get_close_matches(requested, choices, 5, cutoff=0)
        label = f"one of its {len(tokens)} codes, such as"
    problem = f"{parameter}={requested!r} selects {'more than one' if matches else 'none'}"
    if requested == UNDETERMINED_LANGUAGE:
        problem = f"{parameter} is not set"
    option = "--from" if parameter == "source" else "--to"
    raise UserError(
        f"This model has several {parameter} languages, and {problem}. "
        f"Set {option} or data.{parameter} to {label}: {', '.join(choices)}."
    )
