"""Reads and writes numbers as each language spells them."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

from jaxformer.languages import LanguagePair, normalize_language

SIGNS = "-−–"
NUMBER = re.compile(
    rf"(?:(?<![^\s(])[{SIGNS}](?=\d))?(?:\d{{1,3}}(?: \d{{3}})+(?!\d)(?:[.,]\d+)?"
    r"|(?:\d+|(?<![^\s($])\.\d+)(?:[.,٫]\d+|['’٬，]\d{3}(?!\d))*)"
)
_VALUE_PATTERNS = {
    decimal: re.compile(
        rf"(\d*|(?!0)\d{{1,3}}(?:[{group} '’٬，]\d\d\d?)*[{group} '’٬，]\d{{3}})"
        rf"(?:[{decimal}٫](\d+))?"
    )
    for decimal, group in (".,", ",.")
}


def parse_number(text: str, language: str) -> Decimal | None:
    """Returns the magnitude, by the separators of `language` if possible, else by the opposite."""
    if (text := text.lstrip(SIGNS)).isdecimal():
        return Decimal(text)
    for decimal in ",." if _get_symbols(language)[0] == "," else ".,":
        if match := _VALUE_PATTERNS[decimal].fullmatch(text):
            return Decimal(re.sub(r"\D", "", match[1]) + "." + (match[2] or "0"))
    return None


def localize_number(text: str, languages: LanguagePair) -> str:
    """Gives a number the target's separators. A date, or an unknown language's number, stays."""
    (source, _), (target, group) = map(_get_symbols, languages)
    if not source or target in ("", source):
        return text
    if not _VALUE_PATTERNS[source].fullmatch(text.lstrip(SIGNS)):
        return text
    return text.translate({ord(source): target, ord(target): group})


@lru_cache(1024)
def make_spelling_pattern(value: int, language: str, allow_month: bool) -> str:
    """Returns a pattern for `value` as a cardinal or ordinal word, or one that never matches."""
    from babel import UnknownLocaleError, dates
    from unicode_rbnf import FormatPurpose, RbnfEngine

    if (language := normalize_language(language)) not in RbnfEngine.get_supported_languages():
        return "(?!)"
    engine, words = RbnfEngine.for_language(language), {"(?!)"}
    for purpose in FormatPurpose.CARDINAL, FormatPurpose.ORDINAL:
        with suppress(Exception):  # A language may lack the rules, and the error types vary.
            spellings = engine.format_number(value, purpose).text_by_ruleset.values()
            words.update(re.escape(word.replace("\xad", "")) for word in spellings if word)
    if allow_month and 1 <= value <= 12:
        with suppress(UnknownLocaleError):
            words.add(re.escape(dates.get_month_names(locale=language)[value]))
    # A word may start a compound, as in `dreijährig`, but not a larger number, as in `dreizehn`.
    larger = "zehn|zig|ßig|und|hundert|tausend|teen|ty"
    return rf"(?<![a-zà-ÿ])(?:{'|'.join(sorted(words))})(?!{larger})"


@lru_cache(1024)
def _get_symbols(language: str) -> tuple[str, str]:
    """Returns the decimal and group separators, or empty strings for an unknown language."""
    from babel import UnknownLocaleError, numbers

    try:
        locale = normalize_language(language)
        decimal = "," if numbers.get_decimal_symbol(locale) == "," else "."
        return decimal, numbers.get_group_symbol(locale)
    except (UnknownLocaleError, ValueError):
        return "", ""
