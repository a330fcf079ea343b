"""M2M100, NLLB-200, mBART-50, mT5 and MADLAD-400: parity with transformers, languages, exports."""

import shutil

import ctranslate2
import numpy as np
import pytest
import torch

from jaxformer import Translator, load_config
from jaxformer.errors import UserError
from jaxformer.export import export
from jaxformer.interop import load_model
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.weights import flatten_params
from jaxformer.training.resolve import resolve_run
from tests.fixtures.models import (
    ENGLISH,
    GERMAN,
    compute_logits,
    edit_json,
    load_hf_model,
    load_hf_tokenizer,
)
from tests.fixtures.multilingual import VOCAB_SIZE, WRITERS
from tests.reference.compiling import disable_engine_optimization

LANGUAGE_OPTIONS = {
    "m2m100": {"src_lang": "en", "tgt_lang": "de"},
    "nllb": {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"},
    "mbart50": {"src_lang": "en_XX", "tgt_lang": "de_DE"},
}
LINES = ENGLISH[:6]
unoptimized = pytest.fixture(disable_engine_optimization, scope="module", autouse=True)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("multilingual")
    for family, write in WRITERS.items():
        write(root / family)
    return root


def encode_with_hf(root, family, sources, targets):
    tokenizer = load_hf_tokenizer(root / family, **LANGUAGE_OPTIONS.get(family, {}))
    prefix = "<2de> " if family == "madlad" else ""
    return tokenizer, tokenizer([prefix + text for text in sources], text_target=targets)


@pytest.mark.parametrize("family", WRITERS)
def test_family_matches_tokens_logits_and_greedy_text(root, family):
    model, hf_model = load_model(root / family, "en", "de"), load_hf_model(root / family)
    tokenizer = model.tokenizer
    hf_tokenizer, batch = encode_with_hf(root, family, ENGLISH, GERMAN)
    sources, targets = batch["input_ids"], batch["labels"]
    assert (tokenizer.encode_source(ENGLISH), tokenizer.encode_target(GERMAN)) == (sources, targets)
    assert tokenizer.decode(targets) == GERMAN

    with torch.no_grad():
        output = hf_model(torch.tensor(sources[:1]), labels=torch.tensor(targets[:1]))
    logits = compute_logits(model, sources[0], targets[0])
    np.testing.assert_allclose(logits, output.logits[0], atol=1e-4, rtol=0)

    forced = targets[0][:1] if family in LANGUAGE_OPTIONS else []
    ids = hf_model.generate(
        **hf_tokenizer.pad({"input_ids": sources[: len(LINES)]}, return_tensors="pt"),
        decoder_input_ids=torch.tensor([[hf_model.config.decoder_start_token_id, *forced]] * 6),
        suppress_tokens=list(tokenizer.banned_ids),
        forced_eos_token_id=None,
        min_new_tokens=1,
        max_new_tokens=8 - len(forced),
    )
    texts = hf_tokenizer.batch_decode(ids[:, 1 + len(forced) :], skip_special_tokens=True)
    actual = Translator(model, precision="float32").translate(
        LINES, max_length=8, warn=False, raw=True
    )
    assert actual == [" ".join(text.split()) for text in texts]
    assert len(set(actual)) > 1


@pytest.mark.parametrize("family", ["nllb", "mbart50", "madlad"])
def test_tokenizer_json_alone_gives_same_tokens(root, family, tmp_path):
    directory = shutil.copytree(root / family, tmp_path / family)
    load_hf_tokenizer(directory).save_pretrained(directory)
    next(directory.glob("*.model")).unlink()
    actual, expected = (load_model(x, "en", "de").tokenizer for x in (directory, root / family))
    assert (actual.kind, actual.banned_ids) == (expected.kind, expected.banned_ids)
    assert actual.encode_source(ENGLISH + GERMAN) == expected.encode_source(ENGLISH + GERMAN)


def test_nllb_reads_language_tokens_from_special_tokens_map(root, tmp_path):
    directory = shutil.copytree(root / "nllb", tmp_path / "nllb")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (directory / name).unlink()
    actual, expected = (load_model(x, "en", "de").tokenizer for x in (directory, root / "nllb"))
    assert actual.encode_target(GERMAN) == expected.encode_target(GERMAN)


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("nllb", {"de": "deu_Latn", "deu_Latn": "deu_Latn", "DE-at": "deu_Latn", "ar": "arb_Arab"}),
        ("nllb", {"zh": "zho_Hans", "zh-TW": "zho_Hant", "fa": "pes_Arab", "no": "nob_Latn"}),
        ("mbart50", {"de": "de_DE", "de_DE": "de_DE", "pt_BR": "pt_XX", "cmn_Hans": "zh_CN"}),
        ("m2m100", {"de": "__de__", "deu_Latn": "__de__", "nb": "__no__", "he": "__he__"}),
        ("madlad", {"deu": "<2de>", "zh": "<2zh>", "zh_TW": "<2zh_Hant>"}),
    ],
)
def test_language_code_selects_token(root, family, expected):
    tokenizer = load_model(root / family, "en", "fr").tokenizer
    for code, token in expected.items():
        selected = tokenizer.with_languages(code, code)
        assert selected.prefix.strip() == token
        assert selected.pieces(selected.forced_ids) == ([] if family == "madlad" else [token])


@pytest.mark.parametrize(
    ("family", "source", "target", "message"),
    [
        ("nllb", "en", None, "target is not set. Set --to"),
        ("nllb", "deu_Latm", "en", "source='deu_Latm' selects none.* 202 codes, such as: deu_Latn"),
        ("nllb", "en", "sr_Latn", "selects none"),
        ("madlad", None, None, "one of: de, en, fr, zh, zh_Hant"),
    ],
)
def test_load_model_rejects_missing_language(root, family, source, target, message):
    with pytest.raises(UserError, match=message):
        load_model(root / family, source, target)


def test_load_model_rejects_mbart_with_other_sentence_format(root, tmp_path):
    directory = shutil.copytree(root / "mbart50", tmp_path / "cc25")
    edit_json(directory / "tokenizer_config.json", tokenizer_class="MBartTokenizer")
    with pytest.raises(UserError, match="only mBART-50"):
        load_model(directory, "en", "de")


def test_saved_model_keeps_family_and_other_directions(root, tmp_path):
    load_model(root / "nllb", "en", "de").save(tmp_path)
    assert load_model(tmp_path).tokenizer.kind == "nllb"
    actual, expected = (load_model(x, "fr", "es").tokenizer for x in (tmp_path, root / "nllb"))
    assert actual.fingerprint == expected.fingerprint != load_model(tmp_path).tokenizer.fingerprint


def extend_for_new_language(root, family, directory):
    """Returns the model that fine-tuning from Tuvan to German starts from."""
    (directory / "train.tyv").write_text("Экии!", "utf-8")
    (directory / "train.de").write_text("Hallo!", "utf-8")
    settings = [f"train.init_from={root / family}", "data.source=tyv", "data.target=de"]
    if family == "madlad":
        settings[1:] = ["data.source=de", "data.target=tyv"]
    run = resolve_run(load_config(None, settings, str(directory)))
    languages = run.config.data.source, run.config.data.target
    return SavedModel(run.config.model, run.pretrained_params, run.tokenizer, *languages)


@pytest.mark.parametrize("family", WRITERS)
def test_new_language_and_characters_survive_both_exports(root, family, tmp_path, caplog):
    """Each export also compares log-probabilities with the other library's."""
    extend_for_new_language(root, family, tmp_path).save(tmp_path / "model")
    model = load_model(tmp_path)
    tokenizer, [source] = model.tokenizer, model.tokenizer.encode_source(["Экии!"])
    if family != "mt5":
        token = "<2tyv>" if family == "madlad" else "__tyv__"
        assert f"Adding {token}" in caplog.text
        assert tokenizer.pieces([VOCAB_SIZE]) == [token] and VOCAB_SIZE in source[:2]
    assert tokenizer.decode([source]) in (["Экии!"], ["<2tyv> Экии!"])

    export(model, "huggingface", tmp_path / "hf")
    prefix = "" if tokenizer.forced_ids else tokenizer.prefix
    assert load_hf_tokenizer(tmp_path / "hf")(prefix + "Экии!")["input_ids"] == source
    reloaded = load_model(tmp_path / "hf")
    assert reloaded.tokenizer.encode_source(["Экии!"]) == [source]
    assert reloaded.tokenizer.forced_ids == tokenizer.forced_ids
    np.testing.assert_equal(flatten_params(reloaded.params), flatten_params(model.params))
    export(model, "ctranslate2", tmp_path / "ct2")


def test_exports_force_target_language(root, tmp_path):
    """Follows docs/export.md."""
    model = load_model(root / "m2m100", "en", "de")
    tokenizer = model.tokenizer
    expected = Translator(model, precision="float32").translate(
        LINES, max_length=8, warn=False, raw=True
    )

    export(model, "huggingface", tmp_path / "hf")
    hf_tokenizer = load_hf_tokenizer(tmp_path / "hf")
    assert type(hf_tokenizer).__name__ == "M2M100Tokenizer"
    batch = hf_tokenizer(LINES, padding=True, return_tensors="pt")
    ids = load_hf_model(tmp_path / "hf").generate(**batch, max_length=4)
    assert set(ids[:, 1].tolist()) == set(tokenizer.forced_ids)

    export(model, "ctranslate2", tmp_path / "ct2")
    results = ctranslate2.Translator(str(tmp_path / "ct2")).translate_batch(
        [tokenizer.pieces(source) for source in tokenizer.encode_source(LINES)],
        target_prefix=[["__de__"]] * len(LINES),
        suppress_sequences=[[x] for x in tokenizer.language_tokens.values() if x != "__de__"],
        beam_size=1,
        min_decoding_length=2,
        max_decoding_length=8,
    )
    hypotheses = [[tokenizer.ids[piece] for piece in result.hypotheses[0]] for result in results]
    assert tokenizer.decode(hypotheses) == expected
