import errno
import json
import shutil
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from jaxformer.data.corpus import open_corpora
from jaxformer.data.prepare import train_tokenizer
from jaxformer.errors import UserError
from jaxformer.tokenizer import SentencePieceTokenizer

VALIDATION = [("A cat.", "Eine Katze.")]


def get_arrays(batch):
    return [*batch.source, *batch.target, batch.labels]


def batches_equal(one, other):
    return all(map(np.array_equal, get_arrays(one), get_arrays(other)))


def test_loader_yields_every_pair_once_per_epoch(
    prepare, write_corpus, make_pairs, read_epoch_pairs, monkeypatch
):
    monkeypatch.setattr("jaxformer.data.filtering._CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr("jaxformer.data.bin_packing._MATCH_WINDOW", 120)
    pairs = make_pairs(300)
    loader = prepare(write_corpus(pairs, VALIDATION)).loader
    first, second = read_epoch_pairs(loader, 0), read_epoch_pairs(loader, 1)
    assert sorted(first) == sorted(second) == sorted(pairs)
    assert pairs != first != second
    shapes = {loader.get_batch(step).labels.shape for step in range(loader.steps_per_epoch)}
    assert shapes == {(256 // loader.target_length, loader.target_length)}


def test_get_batch_depends_only_on_seed_and_step(prepare, write_corpus, make_pairs, cache):
    directory = write_corpus(make_pairs(200))
    loader = prepare(directory).loader
    batches = [loader.get_batch(step) for step in range(60)]
    shutil.rmtree(cache)
    assert batches_equal(prepare(directory).loader.get_batch(59), batches[59])
    assert batches_equal(loader.get_batch(2), batches[2])
    assert not batches_equal(prepare(directory, seed=1).loader.get_batch(2), batches[2])


def test_get_batch_pads_slices_past_batch_end(prepare, write_corpus, make_pairs):
    loader = prepare(write_corpus(make_pairs(100))).loader
    size = loader.batch_size
    for step in (0, loader.steps_per_epoch - 1):
        parts = [slice(0, 2), slice(2, size + 1), slice(size + 1, size + 3)]
        pieces = zip(*(get_arrays(loader.get_batch(step, part)) for part in parts), strict=True)
        for whole, piece in zip(get_arrays(loader.get_batch(step)), pieces, strict=True):
            np.testing.assert_array_equal(np.concatenate(piece), np.pad(whole, ((0, 3), (0, 0))))


def test_loader_batch_size_is_at_least_one(prepare, write_corpus, make_pairs):
    assert prepare(write_corpus(make_pairs(5)), batch_tokens=1).loader.batch_size == 1


def test_prepare_drops_and_counts_blank_and_long_pairs(prepare, write_corpus, read_epoch_pairs):
    fits, too_long = " ".join(["dog"] * 7), " ".join(["dog"] * 8)
    pairs = [(fits, "Hund"), ("", "Hund"), ("dog", " \t"), (too_long, "Hund"), ("dog", too_long)]
    directory = write_corpus(pairs, [(too_long, " Hund\t"), ("", "Hund")])
    for _ in ("built", "cached"):
        data = prepare(directory, block_size=8)
        assert read_epoch_pairs(data.loader) == [(fits, "Hund")]
        assert data.validation == [(too_long, "Hund")]
        assert data.summary == (
            f"{directory}: 5 pairs read, 1 kept, 2 dropped for a blank side, "
            "2 dropped for more than 8 tokens."
        )


@pytest.mark.parametrize(
    ("pairs", "validation", "message"),
    [
        ([], None, "is empty"),
        ([("", "Hund")], None, "Nothing is left.*blank"),
        ([("dog " * 99, "Hund")], None, r"Nothing is left.*model\.block_size"),
        ([("dog", "Hund")], [], "validation set .* has no sentence pairs"),
    ],
)
def test_prepare_rejects_empty_splits(prepare, write_corpus, cache, pairs, validation, message):
    with pytest.raises(UserError, match=message):
        prepare(write_corpus(pairs, validation))
    assert not list(cache.glob("*tokens-*"))


def test_prepare_holds_out_pairs_with_their_duplicates(
    prepare, write_corpus, make_pairs, read_epoch_pairs, cache, caplog, monkeypatch
):
    monkeypatch.setattr("jaxformer.data.filtering._CHUNK_CHARACTERS", 1000)
    pairs = make_pairs(200)
    data = prepare(write_corpus(pairs * 2))
    assert len(data.validation) == 20
    assert sorted(read_epoch_pairs(data.loader) + data.validation * 2) == sorted(pairs * 2)
    assert not caplog.records
    fewer = prepare(write_corpus(pairs[::-1]), seed=5, validation_pairs=7)
    assert fewer.validation == data.validation[:7]


def test_prepare_validates_on_training_set_below_ten_pairs(
    prepare, write_corpus, make_pairs, read_epoch_pairs, caplog
):
    data = prepare(write_corpus(make_pairs(4)))
    assert sorted(data.validation) == sorted(read_epoch_pairs(data.loader)) == sorted(make_pairs(4))
    assert "4 of 4 validation pairs" in caplog.text


def test_prepare_warns_of_validation_overlap(prepare, write_corpus, make_pairs, caplog):
    directory = write_corpus(make_pairs(20) * 2, make_pairs(2) + VALIDATION)
    prepare(directory)
    prepare(directory)
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2
    assert all(message.startswith("2 of 3 validation pairs") for message in caplog.messages)


def test_loader_samples_corpora_by_weight(prepare, write_corpus, read_epoch_pairs):
    filler = " dog" * 20  # So that each pair takes a row.
    large = [(f"{i}{filler}", f"groß{filler}") for i in range(90)]
    small = [(f"{i}{filler}", f"grün{filler}") for i in range(10)]
    extra = [{"path": str(write_corpus(small, name="small")), "weight": 2}]
    data = prepare(write_corpus(large, VALIDATION), block_size=28, weight=3, extra=extra)
    epochs = [Counter(read_epoch_pairs(data.loader, epoch)) for epoch in range(3)]
    for epoch in epochs:
        assert [epoch[pair] for pair in small] == [4] * 10
        assert sum(epoch[pair] for pair in large) == 60
    assert all(epochs[0][pair] + epochs[1][pair] for pair in large)
    assert {sum(epoch[pair] for epoch in epochs) for pair in large} == {2}
    assert len(data.summary.splitlines()) == 2


def test_prepare_reuses_cache(prepare, write_corpus, make_pairs, tokenizer, monkeypatch):
    directory = write_corpus(make_pairs(30))
    batch = prepare(directory).loader.get_batch(0)
    monkeypatch.setattr(tokenizer, "encode_source", None)
    moved = prepare(directory.rename(directory.with_name("moved")))
    assert batches_equal(moved.loader.get_batch(0), batch)
    assert "moved: 30 pairs read" in moved.summary


def test_prepare_replaces_stale_cache(prepare, write_corpus, read_epoch_pairs, cache):
    prepare(write_corpus([("dog", "Hund")]))
    (cache / "other").mkdir()
    directory = write_corpus([("big", "Hund")])
    assert read_epoch_pairs(prepare(directory).loader) == [("big", "Hund")]
    other = SentencePieceTokenizer.train(["big Hund"], 300)
    labels = prepare(directory, tokenizer=other).loader.get_batch(0).labels
    assert labels[0, :2].tolist() == other.encode_target(["Hund"])[0]
    assert len(list(cache.glob("tokens-*"))) == 1
    assert (cache / "other").exists()


def test_prepare_rebuilds_cache_for_new_block_size(prepare, write_corpus):
    directory = write_corpus([("dog", "Hund"), ("dog " * 9, "Hund")])
    assert "1 kept" in prepare(directory, block_size=8).summary
    assert "2 kept" in prepare(directory, block_size=16).summary


def test_prepare_rebuilds_cache_for_new_row_alignment(
    prepare, write_corpus, make_pairs, read_epoch_pairs
):
    directory = write_corpus(make_pairs(50), VALIDATION)
    assert prepare(directory, block_size=40).loader.target_length < 64
    loader = prepare(directory, block_size=40, row_alignment=64).loader
    assert (loader.source_length, loader.target_length) == (64, 64)
    assert sorted(read_epoch_pairs(loader)) == sorted(make_pairs(50))


@pytest.mark.parametrize(
    "damage",
    [
        {"row_lengths": [8, 8]},
        {"checksum": None, "token_type": "x"},
        {"checksum": None, "corpus_rows": [999]},
        {"checksum": None, "summaries": []},
        {"checksum": None, "validation": []},
        {"row_lengths": None},
    ],
)
def test_prepare_rebuilds_cache_with_damaged_manifest(
    prepare, write_corpus, make_pairs, cache, damage
):
    directory = write_corpus(make_pairs(30))
    batch = prepare(directory).loader.get_batch(0)
    (path,) = cache.glob("tokens-*/manifest.json")
    expected = json.loads(path.read_bytes())
    path.write_text(json.dumps(expected | damage))
    assert batches_equal(prepare(directory).loader.get_batch(0), batch)
    assert json.loads(path.read_bytes()) == expected


def test_prepare_rebuilds_truncated_cache(prepare, write_corpus, make_pairs, cache):
    directory = write_corpus(make_pairs(30))
    batch = prepare(directory).loader.get_batch(0)
    for path in list(cache.glob("tokens-*/*")):
        path.write_bytes(path.read_bytes()[:-4])
        assert batches_equal(prepare(directory).loader.get_batch(0), batch)


KILLED_WHILE_WRITING = """
import os, pathlib, sys
from jaxformer.config import Config
from jaxformer.data.corpus import open_corpora
from jaxformer.data.prepare import prepare_data
from jaxformer.tokenizer import SentencePieceTokenizer
os.fsync = lambda file: os.kill(os.getpid(), 9)
directory = pathlib.Path(sys.argv[1])
config = Config.model_validate_json(sys.argv[2])
tokenizer = SentencePieceTokenizer.load(directory)
prepare_data(open_corpora(config.data), config, tokenizer, directory / "cache")
"""


def test_prepare_recovers_from_killed_build(
    prepare, write_corpus, make_pairs, make_config, tokenizer, read_epoch_pairs, tmp_path, cache
):
    directory = write_corpus(make_pairs(30), VALIDATION)
    tokenizer.save(tmp_path)
    arguments = [KILLED_WHILE_WRITING, tmp_path, make_config(directory).model_dump_json()]
    assert subprocess.run([sys.executable, "-c", *arguments]).returncode == -signal.SIGKILL
    assert list(cache.glob(".tokens-*.draft")) and not list(cache.glob("tokens-*"))
    assert sorted(read_epoch_pairs(prepare(directory).loader)) == sorted(make_pairs(30))
    assert not list(cache.glob(".tokens-*"))


def test_prepare_reports_full_disk(prepare, write_corpus, make_pairs, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(UserError, match=r"token cache .* No space left"):
        prepare(write_corpus(make_pairs(30)))


def test_train_tokenizer_prefers_all_txt(make_config, write_corpus):
    def get_single_piece_words():
        tokenizer = train_tokenizer(open_corpora(make_config(directory).data), 32_000)
        words = ["dog", "Hund", "zebra"]
        return [word for word in words if len(tokenizer.encode_source([word])[0]) == 2]

    directory = write_corpus([("dog", "Hund")])
    assert get_single_piece_words() == ["dog", "Hund"]
    (directory / "all.txt").write_text("zebra\n")
    assert get_single_piece_words() == ["zebra"]
    (directory / "all.txt").write_text("\n")
    with pytest.raises(UserError, match=r"all\.txt is empty"):
        get_single_piece_words()
