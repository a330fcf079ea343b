"""`load_model`: names, languages, weight files and errors."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from jaxformer.errors import UserError
from jaxformer.interop import load_model
from jaxformer.saved_model.weights import flatten_params
from tests.fixtures.models import (
    ENGLISH,
    edit_json,
    load_hf_model,
    make_model_with_tokenizer,
    write_marian,
)


def assert_same_weights(first, second, **tolerance):
    assert first.config == second.config
    actual, expected = flatten_params(first.params), flatten_params(second.params)
    for name in actual:
        np.testing.assert_allclose(actual[name], expected[name], **tolerance)


def test_load_model_accepts_other_language_only_for_training(tmp_path):
    make_model_with_tokenizer().save(tmp_path / "model")
    assert_same_weights(load_model(tmp_path), load_model(str(tmp_path / "model"), "eng", "de-AT"))
    with pytest.raises(UserError, match=r"translates en to de\. It needs fine-tuning .* de to en"):
        load_model(tmp_path, "de", "en")
    model = load_model(tmp_path, target="fr", to_train=True)
    assert (model.source, model.target) == ("en", "fr")


def test_load_model_explains_invalid_arguments(tmp_path):
    with pytest.raises(UserError, match="is not a model"):
        load_model(tmp_path)
    (tmp_path / "config.yaml").touch()
    with pytest.raises(UserError, match="no model yet"):
        load_model(tmp_path)
    with pytest.raises(UserError, match="is a file"):
        load_model(tmp_path / "config.yaml")
    with pytest.raises(UserError, match="not a language code"):
        load_model(tmp_path, target="d e")


def test_t5_uses_listed_prefix_or_builds_one(t5, caplog):
    assert load_model(t5).tokenizer.prefix == "translate English to German: "
    tasks = {"summarization": {"prefix": "sum: "}, "translation_fr_to_it": {"prefix": "fr2it: "}}
    edit_json(t5 / "config.json", task_specific_params=tasks)
    model = load_model(t5)
    assert (model.source, model.target, model.tokenizer.prefix) == ("fr", "it", "fr2it: ")
    assert not caplog.text
    assert load_model(t5, "deu", "pt_BR").tokenizer.prefix == "translate German to Portuguese: "
    assert "lists only fr-it" in caplog.text


def test_multilingual_marian_requires_target(tmp_path):
    write_marian(tmp_path, [">>deu<<", ">>fra<<", ">>cmn_Hans<<"], target_lang=["deu", "fra"])
    for target in (None, "es"):
        with pytest.raises(UserError, match="one of: cmn_Hans, deu, fra"):
            load_model(tmp_path, target=target)
    assert load_model(tmp_path, target="cmn_Hans").tokenizer.prefix == ">>cmn_Hans<<"
    load_model(tmp_path, target="de").save(tmp_path / "model")
    assert load_model(tmp_path / "model").tokenizer.prefix == ">>deu<<"
    assert load_model(tmp_path / "model", target="fr").tokenizer.prefix == ">>fra<<"


def test_bilingual_marian_rejects_other_target(marian):
    assert load_model(marian, target="deu").target == "deu"
    with pytest.raises(UserError, match="translates en to de"):
        load_model(marian, target="fr")


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_pretrained_model_round_trips_through_save(checkpoint_directory, tmp_path, family):
    model = load_model(checkpoint_directory / family, target="fr", to_train=True)
    model.save(tmp_path)
    loaded = load_model(tmp_path)
    assert_same_weights(model, loaded)
    assert loaded.tokenizer.encode_source(ENGLISH) == model.tokenizer.encode_source(ENGLISH)
    assert loaded.tokenizer.banned_ids == model.tokenizer.banned_ids
    assert loaded.tokenizer.fingerprint == model.tokenizer.fingerprint


def test_saved_t5_updates_prefix_for_new_pair(t5, tmp_path):
    load_model(t5).save(tmp_path / "model")
    original, changed = load_model(tmp_path).tokenizer, load_model(tmp_path, "de", "en").tokenizer
    assert changed.prefix == "translate German to English: "
    assert changed.fingerprint != original.fingerprint


def test_load_model_reads_bfloat16_shards(t5):
    expected, model = load_model(t5), load_hf_model(t5).to(torch.bfloat16)
    (t5 / "model.safetensors").unlink()
    model.save_pretrained(t5, max_shard_size="10KB")
    assert len(list(t5.glob("*.safetensors"))) > 1
    assert_same_weights(load_model(t5), expected, rtol=2**-8)


@pytest.mark.parametrize("is_archive", [True, False])
def test_pytorch_checkpoint_loads_with_views_and_stale_head(marian, is_archive):
    expected, path = load_model(marian), marian / "pytorch_model.bin"
    tensors = load_hf_model(marian).state_dict()
    tensors["lm_head.weight"] = torch.ones_like(tensors["lm_head.weight"], dtype=torch.float16)
    name = "model.encoder.layers.0.fc1.weight"
    tensors[name] = torch.cat([tensors[name], tensors[name]]).T.contiguous().T[24:]
    torch.save(tensors, path, _use_new_zipfile_serialization=is_archive)
    (marian / "model.safetensors").unlink()
    assert_same_weights(load_model(marian), expected)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(UserError, match=r"pytorch_model\.bin is damaged"):
        load_model(marian)


@pytest.mark.parametrize("is_archive", [True, False])
def test_pytorch_checkpoint_does_not_execute_pickled_code(marian, is_archive):
    class DirectoryCreator:
        def __reduce__(self):
            return os.makedirs, (str(marian / "made"),)

    (marian / "model.safetensors").unlink()
    torch.save(
        {"weight": DirectoryCreator()},
        marian / "pytorch_model.bin",
        _use_new_zipfile_serialization=is_archive,
    )
    with pytest.raises(UserError, match="other than tensors"):
        load_model(marian)
    assert not (marian / "made").exists()


def test_load_imports_no_heavy_library(t5, marian):
    torch.save(load_hf_model(t5).state_dict(), t5 / "pytorch_model.bin")
    (t5 / "model.safetensors").unlink()
    script = (
        "import sys; from jaxformer.interop import load_model; [*map(load_model, sys.argv[1:])];"
        "assert not {'torch', 'transformers', 'huggingface_hub', 'jax'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, t5, marian], check=True)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("t5", {"model_type": "bart"}, "'bart' model"),
        ("t5", {"dense_act_fn": "mish"}, "dense_act_fn is 'mish'"),
        ("t5", {"eos_token_id": 5}, "eos_token_id=5"),
        ("t5", {"decoder_start_token_id": -1}, "decoder_start_token_id=-1"),
        ("t5", {"tie_word_embeddings": False}, "lacks.*lm_head.weight"),
        ("t5", {"num_layers": 1}, "do not define: encoder.block.1"),
        ("t5", {"d_ff": 32}, "wi.weight of shape"),
        ("t5", {"num_heads": 0}, "invalid value: n_head"),
        ("marian", {"normalize_before": True}, "normalize_before=True"),
        ("marian", {"share_encoder_decoder_embeddings": False}, "share_encoder_decoder"),
        ("marian", {"decoder_attention_heads": 4}, "decoder_attention_heads=4"),
        ("marian", {"decoder_layers": 2}, "lacks.*model.decoder.layers.1"),
    ],
)
def test_load_model_rejects_unsupported_config(request, family, changes, message):
    directory = request.getfixturevalue(family)
    edit_json(directory / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        load_model(directory)


@pytest.mark.parametrize(
    "name", ["model.encoder.embed_positions.weight", "model.decoder.embed_tokens.weight"]
)
def test_load_model_rejects_mismatched_tied_tensor(marian, name):
    tensors = load_file(marian / "model.safetensors")
    save_file(tensors | {name: tensors["model.shared.weight"] + 1}, marian / "model.safetensors")
    with pytest.raises(UserError, match=name):
        load_model(marian)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "vocab.json", "source.spm"])
def test_load_model_reports_damaged_file(marian, name):
    (marian / name).write_bytes((marian / name).read_bytes()[:100])
    with pytest.raises(UserError, match=name):
        load_model(marian)


def test_beam_size_comes_from_generation_config_or_else_config(marian, t5):
    edit_json(marian / "config.json", num_beams=6)
    edit_json(marian / "generation_config.json", num_beams=4)
    assert load_model(marian).decode.beam == 4
    (marian / "generation_config.json").unlink()
    assert load_model(marian).decode.beam == 6
    edit_json(t5 / "config.json", task_specific_params={"translation_en_to_de": {"num_beams": 4}})
    assert load_model(t5).decode.beam == 1
    edit_json(t5 / "generation_config.json", num_beams=0)
    with pytest.raises(UserError, match="invalid num_beams=0"):
        load_model(t5)


def test_saved_marian_rejects_changed_vocabulary_but_not_reformatted_json(marian, tmp_path):
    load_model(marian).save(tmp_path / "model")
    path = tmp_path / "model" / "vocab.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    ids = load_model(tmp_path).tokenizer.ids
    edit_json(path, a=ids["e"], e=ids["a"])
    with pytest.raises(UserError, match=r"vocab\.json is not the file"):
        load_model(tmp_path)
