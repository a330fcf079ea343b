import pytest

from jaxformer.languages import LanguagePair
from jaxformer.translation.protection.numbers import check_numbers

EN_DE = LanguagePair("en", "de")


@pytest.mark.parametrize(
    ("source", "translation", "languages"),
    [
        ("1,500 and 3.5", "3,5 und 1.500", "en-de"),
        ("1,500,000", "1 500 000", "en-fra"),
        ("Python 3.11", "Python 3.11", "en-de"),
        ("3 dogs on the 2nd day", "drei Hunde am zweiten Tag", "en-de"),
        ("a 3-year-old", "ein Dreijähriger", "en-de"),
        ("at 5:30 p.m. and 9:00", "um 17.30 Uhr und 9 Uhr", "en-de"),
        ("the 1990s", "die 90er", "en-de"),
        ("-5 degrees", "minus 5 Grad", "en-de"),
        ("10k runners", "10.000 Läufer", "en-de"),
        ("am 9.11.2020", "on November 9, 2020", "de-en"),
        ("5 million", "500万", "en-zh"),
        ("12 dogs", "١٢ كلبا", "en-ar"),
        ("1,500", "1,500", "src-tgt"),
        ("1.5 million and 1,500 million", "150万和15亿", "en-zh"),
        ("2.5 billion", "2.500 millones", "en-es"),
        ("130mph or .5 inches", "210 km/h oder 0,5 Zoll", "en-de"),
        ("-5 degrees", "5 Grad unter null", "en-de"),
        ("See section 5.101.", "Siehe Abschnitt 5.101.", "en-de"),
        ("Twenty came in 2020.", "20 kamen 2020.", "en-de"),
        ("On October 5, 2010", "2010年10月5日", "en-zh"),
        ("two dogs", "2 Hunde", "en-de"),
    ],
)
def test_check_numbers_accepts_same_value(source, translation, languages):
    assert check_numbers(source, translation, LanguagePair(*languages.split("-"))) == (
        translation,
        [],
    )


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        ("2,000,000,000,000 screws", "2.000.0000.000 Schrauben", "2.000.000.000.000 Schrauben"),
        ("25 years", "2025 Jahre", "25 Jahre"),
        ("42 dogs", "422 Hunde", "42 Hunde"),
        ("1,500 euros", "1,500 Euro", "1.500 Euro"),
        ("1.250 grams", "1.250 Gramm", "1,250 Gramm"),
    ],
)
def test_check_numbers_repairs_misspelled_number(source, translation, expected):
    assert check_numbers(source, translation, EN_DE) == (expected, [])


@pytest.mark.parametrize(
    ("source", "translation", "missing"),
    [
        ("3 dogs", "vier Hunde", "3"),
        ("3 dogs", "dreizehn Hunde", "3"),
        ("10 miles", "26 km", "10"),
        ("at -5 degrees", "bei 5 Grad", "-5"),
        ("5 degrees", "-5 Grad", "5"),
        ("call 0171", "ruf 171 an", "0171"),
        ("180 cm", "1,80 m", "180"),
        ("1.5 mg", "15 mg", "1.5"),
        ("Take 1 pill in a glass", "Nimm 7 Pillen in einem Glas", "1"),
        ("Use Python 3.10", "Nutze Python 3.1", "3.10"),
        ("from 1965 to 1970", "seit 1965", "1970"),
        ("1,000,450 euros", "1.000.450 450 Euro", "1,000,450"),
    ],
)
def test_check_numbers_reports_wrong_or_absent_number(source, translation, missing):
    assert check_numbers(source, translation, EN_DE).missing == [source.index(missing)]


def test_translate_masks_number_that_model_changes(echo_translator):
    echo_translator.engine.rewrite = lambda text: text.replace("1,500", "7")
    (result,) = echo_translator.translate_detailed(["He has 1,500 dogs."])
    assert (result.text, result.repairs) == ("He has 1.500 dogs.", ("number",))
