"""Verifies that a translation has the numbers of its source, by value, and repairs typos."""

import re
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from difflib import SequenceMatcher
from typing import NamedTuple

from jaxformer.languages import LanguagePair
from jaxformer.translation.protection.numerals import (
    NUMBER,
    SIGNS,
    localize_number,
    make_spelling_pattern,
    parse_number,
)

_TIME_OR_DATE = re.compile(r"\d\d?\.\d\d?")
_AFTERNOON = re.compile(r"(?:[.:]\d\d)? ?(?:p\.? ?m\b|o['’]clock)", re.IGNORECASE)
_LABEL = re.compile(r"(?i:§|\b(?:art|chapter|no|paragraph|rule|section|v)\w*\.?) ?$|\w [A-Z]\w+ $")
"""What precedes a section or version number, which is no quantity."""
_SCALES = {
    10**3: r"[kK]\b| thousand|千",
    10**4: " ?[万萬만]",
    10**6: r"m\b| [Mm]il[lj][ij]?[oó]n| ?百万",
    10**7: " ?千万",
    10**8: " ?[亿億억]",
    10**9: r"bn\b| billion| [Mm]illiard",
}
_METRIC_FACTORS = {
    "mph|mile": 1.609,
    "yard": 0.914,
    "f[eo]*t": 0.305,
    "inch": 2.54,
    "pound|lb": 0.454,
}
_CONVERSION_TOLERANCE = 0.08
_MIN_TYPO_SIMILARITY = 0.6
_MAX_COMPARED_NUMBERS = 50
_MAX_COMPARED_DIGITS = 30
_MAX_SPELLED_VALUE = 10**6


class NumberCheck(NamedTuple):
    text: str
    """The translation, with miscopied numbers corrected."""
    missing: list[int]
    """The offset in the source of each number that the translation lacks."""


class _Number(NamedTuple):
    text: str
    value: Decimal | None
    """The magnitude; None for a date, a version or a list."""
    start: int
    """The offset of the whole number, even if this is one group of its digits."""
    before: str
    after: str

    @property
    def digits(self) -> str:
        digits = filter(str.isdecimal, self.text[:_MAX_COMPARED_DIGITS])
        return "".join(str(int(digit)) for digit in digits)

    def split_groups(self) -> list["_Number"]:
        """Returns the parts of a time, date, version or list. A quantity stays whole."""
        if (
            self.value is not None
            and " " not in self.text
            and not _TIME_OR_DATE.fullmatch(self.text)
        ):
            return [self]
        text = self.before + self.text + self.after
        groups = re.compile(r"\d+").finditer(text, len(self.before), len(text) - len(self.after))
        return [_make_number(match, "")._replace(start=self.start) for match in groups]


def check_numbers(source: str, translation: str, languages: LanguagePair) -> NumberCheck:
    """Matches each number of `source` with one of `translation`, in any form of the same value."""
    texts = NUMBER.findall(source)
    if not texts or (all(map(str.isdecimal, texts)) and texts == NUMBER.findall(translation)):
        return NumberCheck(translation, [])
    numbers = [_make_number(match, languages.source) for match in NUMBER.finditer(source)]
    extra = [_make_number(match, languages.target) for match in NUMBER.finditer(translation)]
    missing = numbers.copy()
    _remove_equal_values(missing, extra)
    _remove_pairs(missing, extra, _is_equivalent)
    # A copied `1,500` means 1.5 in German.
    corrections = _remove_pairs(missing, extra, lambda a, b: a.text == b.text)
    missing_groups = [group for number in missing for group in number.split_groups()]
    extra_groups = [group for number in extra for group in number.split_groups()]
    _remove_equal_values(missing_groups, extra_groups)
    _remove_pairs(missing_groups, extra_groups, _is_equivalent)
    # A number word proves nothing beside a number that the source does not explain.
    unexplained = {n.start for n in extra_groups if not _is_implied(n, source, languages.source)}
    words = "" if unexplained else translation
    lacking = {n.start for n in missing_groups if not _is_implied(n, words, languages.target)}
    missing = [number for number in missing if number.start in lacking]
    extra = [number for number in extra if number.start in unexplained]
    corrections += _remove_pairs(missing, extra, _is_typo)
    # The model has stuttered if it adds a number that is a part of one in the source.
    stutters = [n.digits for n in extra[:_MAX_COMPARED_NUMBERS] if len(n.digits) > 1]
    missing += [n for n in numbers if any(digits in n.digits for digits in stutters)]
    for expected, found in sorted(corrections, key=lambda pair: -pair[1].start):
        corrected = format_number(expected.text, expected.before, languages)
        end = found.start + len(found.text)
        translation = translation[: found.start] + corrected + translation[end:]
    return NumberCheck(translation, sorted({number.start for number in missing}))


def format_number(text: str, before: str, languages: LanguagePair) -> str:
    """Returns the target's form of the number `text`, which follows `before` in the source."""
    is_quantity = not _TIME_OR_DATE.fullmatch(text) or len(text.partition(".")[2]) == 1
    is_label = "," not in text and _LABEL.search(before)
    return localize_number(text, languages) if is_quantity and not is_label else text


def _make_number(match: re.Match, language: str) -> _Number:
    start, end = match.span()
    context = match.string[max(start - 20, 0) : start], match.string[end : end + 20]
    return _Number(match[0], parse_number(match[0], language), start, *context)


def _remove_equal_values(missing: list[_Number], extra: list[_Number]) -> None:
    def get_key(number: _Number) -> tuple:
        """Leading zeros count beyond two digits, as in a telephone number."""
        has_zeros = number.text[0] == "0" and number.text.isdecimal() and len(number.text) > 2
        return number.text if number.value is None else number.value, has_zeros and len(number.text)

    by_value, remaining = defaultdict(list), []
    for number in extra:
        by_value[get_key(number)].append(number)
    for number in missing:
        candidates = by_value[get_key(number)]
        if match := next((n for n in candidates if _has_same_form(number, n)), None):
            candidates.remove(match)
        else:
            remaining.append(number)
    missing[:], extra[:] = remaining, [n for numbers in by_value.values() for n in numbers]


def _has_same_form(expected: _Number, found: _Number) -> bool:
    """Compares the signs, and the digits of a version: 3.10 is not 3.1."""
    if _TIME_OR_DATE.fullmatch(expected.text) and _LABEL.search(expected.before):
        return expected.digits == found.digits
    signed, other = (expected, found) if expected.text[0] in SIGNS else (found, expected)
    context = other.before[-7:] + other.text + other.after
    has_sign = re.search(f"[{SIGNS}]|minus|moins|menos|below|unter", context, re.IGNORECASE)
    return signed.text[0] not in SIGNS or bool(has_sign)


def _remove_pairs(
    missing: list[_Number], extra: list[_Number], is_pair: Callable[[_Number, _Number], bool]
) -> list[tuple[_Number, _Number]]:
    pairs = []
    for number in missing[:_MAX_COMPARED_NUMBERS]:
        if match := next((n for n in extra[:_MAX_COMPARED_NUMBERS] if is_pair(number, n)), None):
            pairs.append((number, match))
            missing.remove(number)
            extra.remove(match)
    return pairs


def _get_scale(number: _Number) -> int:
    return next((scale for scale, word in _SCALES.items() if re.match(word, number.after)), 1)


def _is_equivalent(expected: _Number, found: _Number) -> bool:
    """As 30,000 and 3万, 10 miles and 16 km, 5 p.m. and 17 Uhr, or the 1990s and 90er."""
    if (
        not expected.value
        or not found.value
        or len(expected.text + found.text) > _MAX_COMPARED_DIGITS
    ):
        return False
    if (scales := (_get_scale(expected), _get_scale(found)))[0] != scales[1]:
        return expected.value * scales[0] == found.value * scales[1]
    for unit, factor in _METRIC_FACTORS.items():
        if re.match(f"[ -]?(?:{unit})", expected.after):
            return abs(float(found.value / expected.value) / factor - 1) < _CONVERSION_TOLERANCE
    short, long = sorted((expected, found), key=lambda number: number.value or 0)
    if not (short.text + long.text).isdecimal():
        return False
    is_year = short.after.startswith(("s", "er")) or short.before.endswith(tuple("-–/.'’"))
    if is_year and len(short.text) == 2 and long.text in (f"19{short.text}", f"20{short.text}"):
        return True
    return bool(_AFTERNOON.match(short.after)) and int(long.text) == int(short.text) + 12


def _is_typo(expected: _Number, found: _Number) -> bool:
    """Only whole numbers qualify, and not if the model may have changed their unit or scale."""
    is_whole = expected.value is not None and expected.value == expected.value.to_integral_value()
    is_rescaled = found.value is not None and expected.digits.strip("0") == found.digits.strip("0")
    is_scaled = _get_scale(expected) > 1 or _get_scale(found) > 1 or found.before.endswith("万")
    if not is_whole or is_rescaled or is_scaled:
        return False
    return SequenceMatcher(None, expected.digits, found.digits).ratio() >= _MIN_TYPO_SIMILARITY


def _is_implied(number: _Number, other_side: str, language: str) -> bool:
    """Returns whether `other_side` has `number` as a word, or may omit it as in `5:00`."""
    if number.text == "00" and number.before.endswith((":", ".")):
        return True
    value = number.value
    if value is None or number.text[0] in SIGNS or value > _MAX_SPELLED_VALUE or value % 1:
        return False
    is_in_date = re.search(r"\d[./-]$", number.before) or number.after.startswith(("/", "月", "월"))
    pattern = make_spelling_pattern(int(value), language, bool(is_in_date))
    return re.search(pattern, other_side, re.IGNORECASE) is not None
