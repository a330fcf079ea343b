import subprocess
import sys

import pytest
from babel.core import get_global

from jaxformer.languages import (
    is_same_language,
    is_unspaced,
    normalize_language,
    strip_column_words,
)

CODES = {"zho": "zh", "jpn": "ja", "kor": "ko", "deu": "de", "cmn_Hans": "zh", "EN": "en"}
CODES |= {"pt_BR": "pt", "de-AT": "de", "hbs": "sr", "yue": "yue", "Source": "source"}
CODES |= {"deu_Latn": "de", "tha_Thai": "th", "German": "de", "src": "src"}


@pytest.mark.parametrize(("code", "expected"), CODES.items())
def test_normalize_language_returns_base_code(code, expected):
    assert normalize_language(code) == expected


def test_normalize_language_keeps_variant_on_request():
    assert normalize_language("por-BR", keep_variant=True) == "pt_br"
    assert normalize_language("deu_Latn", keep_variant=True) == "de"
    assert normalize_language("bel_Latn", keep_variant=True) == "be_latn"
    assert normalize_language("cmn_Hans", keep_variant=True) == "zh_hans"


def test_is_unspaced_follows_stated_or_likely_script():
    unspaced = ["zho", "zh-TW", "JA", "th", "lao", "khm_Khmr", "my", "bod", "dz", "yue", "shn"]
    spaced = ["de", "kor", "vi", "zh-Latn", "am", "und", "src", ""]
    assert [code for code in unspaced + spaced if is_unspaced(code)] == unspaced


def test_is_same_language_rejects_conflicting_variants():
    assert is_same_language("pt", "por-BR") and is_same_language("zh-Hans", "zh-CN")
    assert not is_same_language("pt-PT", "pt-BR") and not is_same_language("zh-Hans", "zh-TW")


def test_strip_column_words_leaves_only_the_language():
    names = {"src": "", "TGT": "", "input_text": "", "sentence1": "", "text_fr": "fr"}
    names |= {"pt-BR": "pt-BR", "es-419": "es-419", "deu_Latn": "deu_Latn", "Klingon": "Klingon"}
    assert {name: strip_column_words(name) for name in names} == names


def test_normalize_language_resolves_every_two_letter_alias():
    for code, alias in get_global("language_aliases").items():
        if len(code) == 2:
            assert normalize_language(code, keep_variant=True) == alias


def test_two_letter_code_and_files_module_import_no_heavy_library():
    script = (
        "import sys, jaxformer.files, jaxformer.languages as m; m.normalize_language('pt_BR');"
        "print({'babel', 'filelock', 'jax', 'numpy', 'pydantic'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
