"""T5 and Marian against transformers."""

import numpy as np
import pytest
import torch

from jaxformer import Translator
from jaxformer.interop import load_model
from tests.fixtures.models import (
    EDGE_CASE_TEXTS,
    ENGLISH,
    GERMAN,
    compute_logits,
    edit_json,
    load_hf_model,
    load_hf_tokenizer,
    load_pretrained_or_skip,
    translate_with_hf,
    write_marian,
    write_t5,
)
from tests.reference.compiling import disable_engine_optimization

unoptimized = pytest.fixture(disable_engine_optimization, scope="module", autouse=True)


def assert_same_logits(model, location, sentences=1):
    [source] = model.tokenizer.encode_source([" ".join(ENGLISH[:sentences])])
    [target] = model.tokenizer.encode_target([" ".join(GERMAN[:sentences])])
    with torch.no_grad():
        output = load_hf_model(location)(torch.tensor([source]), labels=torch.tensor([target]))
    expected = output.logits[0].numpy()
    max_difference = np.abs(compute_logits(model, source, target) - expected).max()
    assert max_difference < 1e-4 * np.abs(expected).max()


def assert_same_tokens(tokenizer, location, prefix=""):
    hf_tokenizer = load_hf_tokenizer(location)
    sources, targets = ENGLISH + EDGE_CASE_TEXTS, GERMAN + EDGE_CASE_TEXTS
    assert (
        tokenizer.encode_source(sources)
        == hf_tokenizer([prefix + text for text in sources])["input_ids"]
    )
    assert tokenizer.encode_target(targets) == hf_tokenizer(text_target=targets)["input_ids"]
    ids = tokenizer.encode_target(GERMAN)
    assert tokenizer.decode(ids) == hf_tokenizer.batch_decode(ids, skip_special_tokens=True)


@pytest.mark.huggingface
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_published_t5_matches_logits_and_tokens(name):
    model = load_pretrained_or_skip(name)
    assert_same_logits(model, name)
    assert_same_tokens(model.tokenizer, name, "translate English to German: ")


def test_t5_matches_logits_beyond_max_relative_distance(t5):
    model = load_model(t5)
    assert len(model.tokenizer.encode_target([" ".join(GERMAN[:12])])[0]) > 128
    assert_same_logits(model, t5, sentences=12)


@pytest.mark.parametrize("version", [4, 5])
def test_gated_untied_t5_matches_logits_for_each_config_version(tmp_path, version):
    write_t5(tmp_path, untied=True, feed_forward_proj="gated-gelu", num_decoder_layers=1)
    if version == 4:
        edit_json(tmp_path / "config.json", tie_word_embeddings=False, scale_decoder_outputs=None)
    model = load_model(tmp_path)
    assert not model.config.tie_output
    assert_same_logits(model, tmp_path)


@pytest.mark.parametrize("tokenizer_file", ["spiece.model", "tokenizer.json"])
def test_t5_matches_tokens(t5, tokenizer_file):
    load_hf_tokenizer(t5).save_pretrained(t5)
    if tokenizer_file == "tokenizer.json":
        (t5 / "spiece.model").unlink()
    assert_same_tokens(load_model(t5).tokenizer, t5, "translate English to German: ")


def test_t5_bans_padding_and_extra_ids(t5):
    tokenizer = load_model(t5).tokenizer
    extra_ids = range(tokenizer.vocab_size - 104, tokenizer.vocab_size)
    assert tokenizer.banned_ids == (0, *extra_ids)
    assert tokenizer.unk_id in tokenizer.blank_ids
    assert tokenizer.decode([[*tokenizer.banned_ids, tokenizer.unk_id]]) == [""]


def test_marian_matches_logits_and_tokens(marian):
    model = load_model(marian)
    assert (model.source, model.target) == ("en", "de")
    assert_same_logits(model, marian, sentences=3)
    assert_same_tokens(model.tokenizer, marian)


def test_marian_matches_greedy_output(marian):
    lines = ENGLISH[:8]
    actual = Translator(load_model(marian), precision="float32").translate(
        lines, max_length=8, raw=True
    )
    assert actual == translate_with_hf(marian, lines, max_new_tokens=8, forced_eos_token_id=None)
    assert len(set(actual)) > 1


def test_marian_matches_tokens_with_language_token(tmp_path):
    write_marian(tmp_path, [">>deu<<", ">>fra<<"], target_lang="mul")
    assert_same_tokens(load_model(tmp_path, target="fr").tokenizer, tmp_path, ">>fra<< ")
