import logging
from dataclasses import replace

import ctranslate2
import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

from jaxformer import Translator
from jaxformer.errors import UserError
from jaxformer.export import ctranslate2 as ctranslate2_export
from jaxformer.export import export, huggingface
from jaxformer.interop import load_model
from jaxformer.interop.hf_config import get_explicit_settings
from jaxformer.saved_model.weights import flatten_params
from tests.fixtures.models import (
    ENGLISH,
    make_model_with_tokenizer,
    translate_with_hf,
    write_marian,
    write_t5,
)
from tests.reference.compiling import disable_engine_optimization

unoptimized = pytest.fixture(disable_engine_optimization, scope="module", autouse=True)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    gated = {"untied": True, "feed_forward_proj": "gated-gelu", "num_decoder_layers": 1}
    return {
        "default": make_model_with_tokenizer(),
        "original": make_model_with_tokenizer(
            norm="post", positions="learned", tie_output=False, block_size=16, head_dim=6
        ),
        "t5": load_model(write_t5(directory / "t5"), target="fr"),
        "gated t5": load_model(write_t5(directory / "gated", **gated)),
        "marian": load_model(
            write_marian(directory / "marian", [">>deu<<", ">>fra<<"]), target="fr"
        ),
    }


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level(logging.INFO, "jaxformer")


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


@pytest.mark.parametrize("name", ["default", "original", "gated t5"])
def test_ctranslate2_export_supports_every_architecture(models, name, tmp_path, caplog):
    export(models[name], "ctranslate2", tmp_path / "out")
    assert "Checked in CTranslate2" in caplog.text
    tokenizer = type(models[name].tokenizer).load(tmp_path / "out")
    assert tokenizer.encode_source(ENGLISH) == models[name].tokenizer.encode_source(ENGLISH)


def test_int8_export_quantizes_without_mutating_model(tmp_path, caplog):
    model = make_model_with_tokenizer()
    export(model, "ctranslate2", tmp_path, int8=True)
    assert ctranslate2.Translator(str(tmp_path)).compute_type.startswith("int8")
    assert "int8 quantization" in caplog.text
    assert_same_weights(
        flatten_params(model.params), flatten_params(make_model_with_tokenizer().params)
    )


@pytest.mark.parametrize("name", ["t5", "gated t5", "marian"])
def test_huggingface_export_round_trips(models, name, tmp_path, caplog):
    model = models[name]
    export(model, "huggingface", tmp_path / "out")
    assert "Checked in transformers" in caplog.text
    reloaded = load_model(tmp_path / "out")
    assert get_explicit_settings(reloaded.config) == get_explicit_settings(model.config)
    assert (reloaded.target, reloaded.decode) == (model.target, model.decode)
    assert reloaded.tokenizer.encode_source(ENGLISH) == model.tokenizer.encode_source(ENGLISH)
    assert_same_weights(flatten_params(reloaded.params), flatten_params(model.params))


def test_exports_match_translator_output(models, tmp_path):
    """Follows docs/export.md. This model generates only padding unless that token is banned."""
    model, lines = models["marian"], ENGLISH[:8]
    actual = Translator(model, precision="float32").translate(lines, max_length=8, raw=True)
    assert len(set(actual)) > 1

    export(model, "huggingface", tmp_path / "hf")
    assert (
        translate_with_hf(
            tmp_path / "hf", lines, ">>fra<< ", max_new_tokens=8, forced_eos_token_id=None
        )
        == actual
    )

    export(model, "ctranslate2", tmp_path / "ct2")
    source, target = (
        SentencePieceProcessor(str(tmp_path / "ct2" / f"{side}.spm"))
        for side in ("source", "target")
    )
    batch = [[">>fra<<", *source.encode(line, out_type=str), "</s>"] for line in lines]
    translator = ctranslate2.Translator(str(tmp_path / "ct2"))
    results = translator.translate_batch(batch, beam_size=1, max_decoding_length=8)
    texts = [target.decode(result.hypotheses[0]).replace("▁", " ") for result in results]
    assert [" ".join(text.split()) for text in texts] == actual


def test_export_check_detects_wrong_activation(models, tmp_path, monkeypatch):
    monkeypatch.setitem(ctranslate2_export._ACTIVATIONS, "gelu", "SWISH")
    with pytest.raises(UserError, match="failed its check"):
        export(models["default"], "ctranslate2", tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_export_handles_missing_library(models, tmp_path, monkeypatch, caplog):
    for module in (huggingface, ctranslate2_export):
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"jaxformer\[ctranslate2\]"):
        export(models["t5"], "ctranslate2", tmp_path / "out")
    export(models["t5"], "huggingface", tmp_path / "out")
    assert "unchecked" in caplog.text


def test_export_rejects_invalid_arguments_without_writing(models, tmp_path):
    t5, out = models["t5"], tmp_path / "out"
    post_norm = replace(t5, config=t5.config.model_copy(update={"norm": "post"}))
    for arguments, message in [
        ((models["default"], "huggingface", out), "only pretrained"),
        ((post_norm, "huggingface", out), "model.norm=post"),
        ((t5, "huggingface", out, True), "int8"),
        ((t5, "onnx", out), "Unknown format"),
    ]:
        with pytest.raises(UserError, match=message):
            export(*arguments)
    assert list(tmp_path.iterdir()) == []


def test_export_rejects_non_empty_directory(models, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(UserError, match="not an empty directory"):
        export(models["default"], "ctranslate2", tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_ctranslate2_export_refuses_rotary_positions(tmp_path):
    with pytest.raises(UserError, match=r"model\.positions=rotary"):
        export(make_model_with_tokenizer(positions="rotary"), "ctranslate2", tmp_path / "out")
    assert not (tmp_path / "out").exists()
