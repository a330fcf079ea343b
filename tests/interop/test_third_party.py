"""The variations of published OPUS-MT and T5 repositories."""

import pytest

from jaxformer.errors import UserError
from jaxformer.export import export
from jaxformer.files import write_json
from jaxformer.interop import load_model
from jaxformer.interop.t5_tokenizer import write_t5_tokenizer
from jaxformer.interop.tokenizer_files import read_json_processor
from jaxformer.saved_model.vocabulary import extend_embedding
from jaxformer.tokenizer.t5 import T5Tokenizer
from tests.fixtures.models import ENGLISH, edit_json, load_hf_tokenizer, train_unigram


@pytest.mark.parametrize("group", ["ROMANCE", "NORTH_EU", "mul", "roa", "fr+es", "fi_nb_fr"])
def test_marian_with_source_group_accepts_source_language(marian, group):
    edit_json(marian / "tokenizer_config.json", source_lang=group)
    assert (load_model(marian).source, load_model(marian, "fr").source) == ("und", "fr")
    with pytest.raises(UserError, match="needs fine-tuning"):
        load_model(marian, "fr", "en")


def test_marian_with_target_group_checks_source_and_adds_language_for_training(marian):
    pieces = load_model(marian).tokenizer.pieces([2, 3])
    edit_json(marian / "vocab.json", **dict.fromkeys(pieces), **{">>fr<<": 2, ">>pt_BR<<": 3})
    edit_json(marian / "tokenizer_config.json", target_lang="ROMANCE")
    original = load_model(marian, "eng", "fra")
    assert original.tokenizer.prefix == ">>fr<<"
    with pytest.raises(UserError, match="needs fine-tuning to translate de to fr"):
        load_model(marian, "de", "fr")
    model = load_model(marian, target="oc", to_train=True)
    assert model.tokenizer.prefix == ">>oc<<"
    assert model.tokenizer.encode_source([""])[0][0] == original.config.vocab_size
    assert len(model.params["embedding"]["bias"]) == original.config.vocab_size + 1


def test_t5_without_listed_task_gets_only_prefix_that_user_sets(t5, marian, tmp_path):
    edit_json(t5 / "config.json", task_specific_params=None)
    assert load_model(t5).tokenizer.prefix == load_model(t5, "en", "fr").tokenizer.prefix == ""
    load_model(t5, "en", "fr", source_prefix="en2fr: ").save(tmp_path / "model")
    assert load_model(tmp_path, "eng", "fra").tokenizer.prefix == "en2fr: "
    with pytest.raises(UserError, match="source prefix is for T5"):
        load_model(marian, source_prefix="en2fr: ")


@pytest.mark.parametrize("removed_file", ["spiece.model", "tokenizer.json"])
def test_t5_added_tokens_match_transformers(t5, tmp_path, removed_file):
    hf_tokenizer = load_hf_tokenizer(t5)
    hf_tokenizer.add_tokens(["{", "dogfood"])
    hf_tokenizer.add_tokens(["<formal>"], special_tokens=True)
    hf_tokenizer.save_pretrained(t5)
    (t5 / removed_file).unlink()
    if removed_file == "tokenizer.json":  # As transformers 4 saves them.
        tokens = hf_tokenizer.added_tokens_decoder.items()
        stored = {i: {"content": token.content, "special": token.special} for i, token in tokens}
        edit_json(t5 / "tokenizer_config.json", added_tokens_decoder=stored)
    model, texts = load_model(t5), ["<formal> a {b dogfood dog", "{{"]
    expected = hf_tokenizer(text_target=texts)["input_ids"]
    extend_embedding(model, model.tokenizer.with_pieces(["ř"])).save(tmp_path / "model")
    model = load_model(tmp_path)
    assert model.tokenizer.encode_target(texts) == expected
    assert set(expected[0]).isdisjoint(model.tokenizer.banned_ids)
    assert model.tokenizer.decode(expected) == hf_tokenizer.batch_decode(
        expected, skip_special_tokens=True
    )
    assert not model.tokenizer.count_unknown_pieces(texts, texts)
    if removed_file == "spiece.model":
        export(model, "huggingface", tmp_path / "hf")
        assert load_hf_tokenizer(tmp_path / "hf")(text_target=texts)["input_ids"] == expected


def test_t5_export_keeps_byte_fallback(t5):
    processor = train_unigram(
        ENGLISH, 340, byte_fallback=True, pad_id=0, eos_id=1, unk_id=2, bos_id=-1
    )
    tokenizer, texts = T5Tokenizer(processor, 340, ""), ["snow ☃ man"]
    write_json(t5 / "tokenizer_config.json", write_t5_tokenizer(tokenizer, t5))
    hf_tokenizer, expected = load_hf_tokenizer(t5), tokenizer.encode_target(texts)
    assert hf_tokenizer(texts)["input_ids"] == expected
    assert hf_tokenizer.batch_decode(expected, skip_special_tokens=True) == texts
    assert read_json_processor(t5 / "tokenizer.json", lambda _: False).encode(
        texts
    ) == processor.encode(texts)
