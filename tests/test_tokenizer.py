import io
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import SentencePieceTrainer

from jaxformer.errors import UserError
from jaxformer.tokenizer import SentencePieceTokenizer
from jaxformer.tokenizer import sentencepiece as tokenizer_module

LINES = [f"The dog number {i} runs." for i in range(10)]
LINES += [f"Der Hund Nummer {i} läuft." for i in range(10)]


@pytest.fixture(scope="module")
def tokenizer():
    return SentencePieceTokenizer.train(LINES, 32_000)


@pytest.mark.parametrize("text", ["10² m²", "1½", "…", "™", "ş", "😀 ﬁn", "<unk> </s>", "你好", ""])
def test_encode_decode_round_trips(tokenizer, text):
    (ids,) = tokenizer.encode_target([text])
    assert ids[-1] == tokenizer.eos_id not in ids[:-1]
    assert not set(ids) & set(tokenizer.banned_ids)
    assert tokenizer.decode([ids]) == [text]


def test_threaded_encoding_matches_sequential(tokenizer):
    assert tokenizer.encode_source(LINES * 5) == tokenizer.encode_source(LINES) * 5


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 300), max_size=12))
def test_decode_returns_one_line_of_valid_characters(tokenizer, ids):
    (text,) = tokenizer.decode([ids])
    assert len((text + ".").splitlines()) == 1
    assert not {"⁇", "\ufffd", "\0"} & set(text)


def test_banned_and_blank_ids_cover_invisible_tokens(tokenizer):
    assert {"<unk>", "<s>", "<0x0A>", "<0x0D>"} <= set(tokenizer.pieces(tokenizer.banned_ids))
    ids = range(tokenizer.vocab_size)
    invisible = {id_ for id_ in ids if tokenizer.decode([[id_]]) == [""]}
    assert invisible == {*tokenizer.banned_ids, *tokenizer.blank_ids, tokenizer.eos_id}
    assert tokenizer.eos_id not in tokenizer.banned_ids


def test_train_shrinks_vocabulary_for_small_text(tokenizer, caplog, capfd):
    with caplog.at_level(logging.INFO):
        retrained = SentencePieceTokenizer.train(iter(LINES), 32_000)
    assert 300 < retrained.vocab_size < 1000
    assert f"the vocabulary has {retrained.vocab_size}" in caplog.text
    assert capfd.readouterr() == ("", "")
    assert retrained.fingerprint == tokenizer.fingerprint


def test_train_handles_alphabet_larger_than_vocabulary():
    lines = ["".join(chr(0x4E00 + 20 * line + i) for i in range(20)) for line in range(50)]
    tokenizer = SentencePieceTokenizer.train(lines, 300)
    assert tokenizer.vocab_size <= 300
    assert tokenizer.decode(tokenizer.encode_target(lines)) == lines


def test_train_uses_very_long_lines():
    tokenizer = SentencePieceTokenizer.train(["zebra " * 2000], 300)
    assert tokenizer.pieces(tokenizer.encode_source(["zebra"])[0]) == ["▁zebra", "</s>"]


def test_sample_texts_is_bounded_and_uniform(monkeypatch):
    monkeypatch.setattr(tokenizer_module, "MAX_SAMPLE_BYTES", 5000)
    sample = tokenizer_module._sample_texts(f"{i:05}" for i in range(50_000))
    assert 700 < len(sample) <= 1000
    assert 0.4 < sum(int(text) < 25_000 for text in sample) / len(sample) < 0.6
    assert 10 < len(tokenizer_module._sample_texts(["字" * 20] * 1000)) <= 1000 // 60


def test_save_load_round_trips(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    loaded = SentencePieceTokenizer.load(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tokenizer.model"]
    assert loaded.encode_source(LINES) == tokenizer.encode_source(LINES)
    assert loaded.fingerprint == tokenizer.fingerprint
    assert SentencePieceTokenizer.train(LINES[:10], 300).fingerprint != tokenizer.fingerprint


@pytest.mark.parametrize(
    ("special", "start_id", "eos_id", "banned"),
    [
        ({"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": 3}, 3, 1, (0, 2, 3)),
        ({"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}, 0, 1, (0, 2)),
        ({"eos_id": 0, "unk_id": 1, "bos_id": -1}, 0, 0, (1,)),
        ({"eos_id": -1, "bos_id": -1}, 40, 40, (0,)),
    ],
)
def test_from_file_derives_special_ids(tmp_path, special, start_id, eos_id, banned):
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=model,
        model_type="bpe",
        vocab_size=40,
        minloglevel=2,
        **special,
    )
    (tmp_path / "own.model").write_bytes(model.getvalue())
    tokenizer = SentencePieceTokenizer.from_file(tmp_path / "own.model")
    assert (tokenizer.start_id, tokenizer.eos_id, tokenizer.banned_ids) == (
        start_id,
        eos_id,
        banned,
    )
    assert tokenizer.vocab_size == max(40, eos_id + 1)
    ids = tokenizer.encode_target([LINES[0], "dog ş runs"])
    assert tokenizer.pieces(ids[0])[-1] == "</s>"
    assert tokenizer.decode(ids) == [LINES[0], "dog runs"]


@pytest.mark.parametrize("content", [b"", b"<unk>\t0\n"])
def test_load_rejects_missing_or_invalid_model(tmp_path, content):
    with pytest.raises(UserError, match="Cannot read the tokenizer"):
        SentencePieceTokenizer.load(tmp_path)
    (tmp_path / "tokenizer.model").write_bytes(content)
    with pytest.raises(UserError, match="not a SentencePiece model"):
        SentencePieceTokenizer.load(tmp_path)


def test_train_rejects_blank_text():
    with pytest.raises(UserError, match="no text"):
        SentencePieceTokenizer.train(["", " "], 300)
