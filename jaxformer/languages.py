"""Normalization of language codes, which users, corpora and pretrained models spell differently."""

import re
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import NamedTuple

UNDETERMINED_LANGUAGE = "und"
"""The language of a model that does not declare one."""

HAN_SCRIPTS = frozenset({"Hani", "Hans", "Hant"})
_UNSPACED_SCRIPTS = HAN_SCRIPTS | {"Jpan", "Hira", "Kana", "Hrkt", "Yiii", "Tibt", "Java", "Bali"}
_UNSPACED_SCRIPTS |= {"Thai", "Laoo", "Khmr", "Mymr", "Lana", "Tale", "Talu", "Tavt"}

# The only two-letter codes with an alias. Any other is normalized without importing babel.
_ALIASED_TWO_LETTER_CODES = {"bh", "in", "iw", "ji", "jw", "mo", "sh", "tl", "tw"}
# Each has two scripts in common use, so even the default one distinguishes a variant.
_MULTI_SCRIPT_LANGUAGES = {"sr", "yue", "zh"}

ROLE_WORDS = (
    frozenset({"source", "src"}),
    frozenset({"target", "tgt", "trg"}),
)
"""The words that name the source column, and those that name the target column."""
_GENERIC_WORD = re.compile(
    r"(source|src|target|tgt|trg|input|output|original|translat(ion|ed)|ref(erence)?|"
    r"text|sent(ence)?|segment|phrase|term|word|version|col(umn)?)s?\d*|[a-z]?\d{0,2}",
    re.IGNORECASE,
)
_MIN_LETTER_COUNT = 3  # Rarer letters of a locale's data are from foreign names.


class LanguagePair(NamedTuple):
    source: str
    target: str


def normalize_language(code: str, *, keep_variant: bool = False) -> str:
    """Returns the canonical form of a language code: `deu`, `DE-at` and `German` all give `de`.

    Args:
        code: An ISO 639 code in any case, with an optional script or region after `-` or `_`.
        keep_variant: Whether to keep the script or region, so that `por-BR` gives `pt_br`.
            A script that adds nothing is still dropped: `deu_Latn` gives `de`.

    Returns:
        The two-letter code where there is one. An unknown code is only lower-cased.
    """
    language, *variant = _split_code(code)
    if len(language) > 3:
        language = _get_codes_by_name().get(language, language)
    # `src` is a retired code for Sardinian, and in practice always means "source".
    elif (len(language) != 2 or language in _ALIASED_TWO_LETTER_CODES) and language != "src":
        from babel.core import get_global

        language = get_global("language_aliases").get(language, language)
    if not keep_variant:
        return language.partition("_")[0]
    if variant and language not in _MULTI_SCRIPT_LANGUAGES:
        variant = [subtag for subtag in variant if subtag.title() != get_script(language)]
    return "_".join([language, *variant])


def is_language_code(value: object) -> bool:
    """Returns whether `value` is a string with the syntax of a language code."""
    return isinstance(value, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_-]*", value) is not None


def is_same_language(first: str, second: str) -> bool:
    """Returns whether two codes can mean the same: `pt` matches `pt-BR`, but `pt-PT` does not."""
    if normalize_language(first) != normalize_language(second):
        return False
    variants = [_split_code(code)[1:] for code in (first, second)]
    regions = {subtag for variant in variants for subtag in variant if len(subtag) < 4}
    return not all(variants) or (len(regions) < 2 and get_script(first) == get_script(second))


def get_script(code: str) -> str:
    """Returns the ISO 15924 script that `code` states or implies, or "" if it is unknown."""
    from babel import Locale
    from babel.core import get_global

    language, variant = normalize_language(code), _split_code(code)[1:]
    if scripts := [subtag.title() for subtag in variant if subtag.title() in Locale("en").scripts]:
        return scripts[0]
    if language == UNDETERMINED_LANGUAGE:
        return ""
    likely = get_global("likely_subtags")
    locale = likely.get("_".join([language, *map(str.upper, variant)])) or likely.get(language)
    return locale.split("_")[1] if locale else ""


def is_unspaced(code: str) -> bool:
    """Returns whether the language has no spaces between words, as Chinese and Thai have none."""
    return get_script(code) in _UNSPACED_SCRIPTS


def get_english_name(code: str) -> str:
    """Returns `German` for `de` or `de-AT`, and `code` itself for an unknown language."""
    from babel import Locale

    return Locale("en").languages.get(normalize_language(code), code)


def strip_column_words(name: str) -> str:
    """Returns the language in a column name: `fr` for `text_fr`, and "" for `src` or `input`."""
    words = re.findall(r"[^\s._:-]+", name)
    kept = [word for word in words if not _GENERIC_WORD.fullmatch(word)]
    return name if kept == words else "_".join(kept)


def _split_code(code: str) -> list[str]:
    return code.lower().replace("-", "_").split("_")


@cache
def _get_codes_by_name() -> dict[str, str]:
    from babel import Locale

    return {name.lower(): code for code, name in Locale("en").languages.items()}


def list_letters(language: str) -> list[str]:
    """Returns the alphabet in lower case, by frequency in the names of countries and the like."""
    from babel import Locale, UnknownLocaleError

    with suppress(UnknownLocaleError, ValueError):
        locale = Locale(normalize_language(language))
        tables = locale.territories, locale.languages, locale.months["format"]["wide"]
        counts = Counter("".join(name for table in tables for name in table.values()).lower())
        return [c for c, n in counts.most_common() if c.isalpha() and n >= _MIN_LETTER_COUNT]
    return []
