"""Vocabulary extension for fine-tuning, and fallbacks for typographic punctuation."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

from jaxformer import load_config
from jaxformer.cli.inspect import inspect
from jaxformer.config import DecodeConfig
from jaxformer.data.coverage import format_pieces
from jaxformer.export import export
from jaxformer.interop import load_model
from jaxformer.saved_model.vocabulary import extend_embedding
from jaxformer.tokenizer import SentencePieceTokenizer
from jaxformer.tokenizer.marian import MarianTokenizer
from jaxformer.training.resolve import resolve_run
from tests.fixtures.models import (
    ENGLISH,
    edit_json,
    load_hf_tokenizer,
    make_model_with_tokenizer,
    train_unigram,
    write_marian,
    write_t5,
)

TARGETS = ["Příliš žluťoučký kůň.", "Zażółć gęślą jaźń w Łodzi.", "ሰላም ለዓለም።", "Öl und Äpfel."]
KINDS = ["sentencepiece", "t5", "marian"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretrained")
    make_model_with_tokenizer(tie_output=False, output_bias=True).save(root / "sentencepiece")
    write_t5(root / "t5")
    write_marian(root / "marian")
    (root / "corpus").mkdir()
    for language, lines in (("en", ENGLISH[:4]), ("cs", TARGETS)):
        (root / "corpus" / f"train.{language}").write_text("\n".join(lines), "utf-8")
    return root


def resolve_fine_tuning(root, name, *overrides):
    overrides = [f"train.init_from={root / name}", "data.target=cs", *overrides]
    return resolve_run(load_config(None, overrides, str(root / "corpus")))


def load_extended_model(root, kind):
    run = resolve_fine_tuning(root, kind)
    changes = {"config": run.config.model, "params": run.pretrained_params}
    return replace(load_model(root / kind), tokenizer=run.tokenizer, **changes)


@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_adds_missing_characters_and_keeps_other_ids(root, kind, tmp_path, caplog):
    caplog.set_level(logging.INFO, "jaxformer")
    original = load_model(root / kind, target="cs", to_train=True)
    load_extended_model(root, kind).save(tmp_path)
    assert "Extending the vocabulary" in caplog.text and "ለ" in caplog.text
    model = load_model(tmp_path)
    old, new = original.tokenizer, model.tokenizer
    assert new.decode(new.encode_target(TARGETS)) == TARGETS
    assert new.pieces(new.encode_target(["ሰላም"])[0])[-4:] == ["ሰ", "ላ", "ም", "</s>"]
    assert not new.count_unknown_pieces(ENGLISH[:4], TARGETS)
    other_texts = [*ENGLISH, "snow ☃☃ man"]
    assert new.encode_source(other_texts) == old.encode_source(other_texts)
    assert (new.banned_ids, new.eos_id) == (old.banned_ids, old.eos_id)
    tables = model.params["embedding"]["table"], original.params["embedding"]["table"]
    np.testing.assert_array_equal(tables[0][: old.vocab_size], tables[1])


def test_new_rows_start_near_related_piece_or_else_near_mean():
    model = make_model_with_tokenizer(n_layer=1, n_embd=256, tie_output=False)
    model.params["embedding"]["table"] += 5
    tokenizer = model.tokenizer.with_pieces(["č", "Ł", "ł", "Ü", "ሰ", "ላ"])
    embedding = extend_embedding(model, tokenizer).params["embedding"]
    for rows, mean in ((embedding["table"], 5), (embedding["kernel"].T, 0)):
        old, new = np.split(rows - mean, [model.tokenizer.vocab_size])
        related = tokenizer.pieces((new[:4] @ old.T).argmax(axis=1))
        assert related == ["c", "l", "l", "ü"]  # This vocabulary has no L.
        assert abs(new[4:].mean()) < 0.05
        assert 0.1 < (new[4] - new[5]).std() < 0.3  # The existing rows have a deviation of 0.3.


def test_with_pieces_keeps_implicit_eos_id():
    tokenizer = SentencePieceTokenizer(train_unigram(ENGLISH, eos_id=-1))
    extended = tokenizer.with_pieces(["ř"])
    assert extended.eos_id == tokenizer.eos_id == extended.vocab_size - 2
    assert extended.decode(extended.encode_target(["ař"])) == ["ař"]


def test_marian_adds_piece_that_only_its_table_lacks(root):
    full = load_model(root / "marian").tokenizer
    word = max(full.source.encode(ENGLISH[0], out_type=str), key=len)
    pieces = [piece for piece in full.ids if piece != word]
    tokenizer = MarianTokenizer(full.source, full.target, {x: i for i, x in enumerate(pieces)})
    assert tokenizer.count_unknown_pieces(ENGLISH[:1], []).keys() == {word}
    extended = tokenizer.with_pieces([word])
    assert len(word) > 1 and len(pieces) in extended.encode_source(ENGLISH[:1])[0]


@pytest.mark.parametrize("kind", ["t5", "marian"])
def test_extended_model_exports_same_ids_and_text(root, kind, tmp_path):
    """Each export also compares log-probabilities, whose normalization includes the new rows."""
    model = load_extended_model(root, kind)
    expected = model.tokenizer.encode_target(TARGETS)
    export(model, "huggingface", tmp_path / "hf")
    hf_tokenizer = load_hf_tokenizer(tmp_path / "hf")
    assert hf_tokenizer(text_target=TARGETS)["input_ids"] == expected
    assert hf_tokenizer.batch_decode(expected, skip_special_tokens=True) == TARGETS
    assert load_model(tmp_path / "hf").tokenizer.encode_target(TARGETS) == expected

    export(model, "ctranslate2", tmp_path / "ct2")
    name = "spiece.model" if kind == "t5" else "target.spm"
    processor = SentencePieceProcessor(str(tmp_path / "ct2" / name))
    pieces = processor.encode(TARGETS, out_type=str)
    assert pieces == [model.tokenizer.pieces(ids[:-1]) for ids in expected]
    assert [processor.decode(sentence) for sentence in pieces] == TARGETS


def test_inspect_reports_unknown_characters(root, capsys):
    inspect([f"train.init_from={root / 't5'}", "data.target=cs"], data=str(root / "corpus"))
    section = capsys.readouterr().out.partition("Vocabulary\n")[2].splitlines()
    tokenizer = load_model(root / "t5").tokenizer
    text = "".join([*TARGETS, *ENGLISH[:4], "Czech"])
    unknown = [x for x in text if tokenizer.unk_id in tokenizer.encode_target([x])[0]]
    assert section[0].split() == ["unknown", "characters", str(len(set(unknown)))]
    assert section[2].startswith("  fine-tuning adds them: ") and "ł" in section[2]


def test_format_pieces_escapes_control_characters():
    assert format_pieces(Counter({"ř": 1, "\x1b": 2})) == r"\x1b ř"


@pytest.mark.parametrize(
    ("overrides", "beam"), [((), 4), (("decode.beam=1",), 1), (("decode.sample=true",), 1)]
)
def test_fine_tuning_inherits_beam_unless_search_is_set(root, overrides, beam):
    replace(make_model_with_tokenizer(), decode=DecodeConfig(beam=4)).save(root / "beam")
    assert resolve_fine_tuning(root, "beam", *overrides).config.decode.beam == beam


def test_marian_maps_only_missing_punctuation_also_when_saved_or_exported(root, tmp_path):
    model = load_model(root / "marian")
    stored = MarianTokenizer(model.tokenizer.source, model.tokenizer.target, model.tokenizer.ids)
    extend_embedding(model, stored.with_pieces(["'", '"', "-", "«"])).save(tmp_path / "model")
    tokenizer = load_model(tmp_path).tokenizer
    text, plain = "„a” don’t «do—it", '"a" don\'t «do - it'
    assert tokenizer.decode(tokenizer.encode_target([text])) == [plain]
    assert tokenizer.encode_source([text]) == tokenizer.encode_source([plain])
    assert not tokenizer.count_unknown_pieces([text], [text])
    tokenizer.export_files(tmp_path)
    assert MarianTokenizer.load(tmp_path).encode_source([text]) == tokenizer.encode_source([plain])
    exported = SentencePieceProcessor(str(tmp_path / "source.spm"))
    assert exported.decode(exported.encode(text)) == plain


def test_marian_tokenizer_of_format_1_run_encodes_as_it_did(root, tmp_path):
    tokenizer = load_model(root / "marian").tokenizer.with_pieces(["'"])
    tokenizer.with_punctuation_fallbacks().save(tmp_path)
    edit_json(tmp_path / "tokenizer_settings.json", replacements=None)
    assert tokenizer.unk_id in MarianTokenizer.load(tmp_path).encode_source(["don’t"])[0]
