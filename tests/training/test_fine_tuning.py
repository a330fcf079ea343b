import shutil
from unittest.mock import patch

import pytest

from jaxformer import Config, UserError, train
from jaxformer.data import corpus
from jaxformer.interop import load_model
from jaxformer.training import resolve
from tests.fixtures.models import write_t5
from tests.training.support import (
    TinyTraining,
    assert_equal,
    make_signal_callback,
    read_files,
    read_metrics,
    read_state,
    write_corpus,
)


def test_fine_tuning_keeps_weights_architecture_and_tokenizer(reference_run, tmp_path, caplog):
    other, run = TinyTraining(write_corpus(tmp_path / "other", start=300)), tmp_path / "run"
    before = read_files(reference_run)
    other.train(run, f"train.init_from={reference_run}", "model.n_embd=64", "train.max_steps=3")
    assert "keeps its own n_embd" in caplog.text
    first, tuned = load_model(reference_run), load_model(run)
    assert (tuned.config, tuned.tokenizer.fingerprint) == (
        first.config,
        first.tokenizer.fingerprint,
    )
    assert read_metrics(run)[1]["loss"] < read_metrics(reference_run)[0]["loss"] - 1
    assert read_files(reference_run) == before


def test_fine_tuning_t5_extends_vocabulary_and_resumes_without_pretrained_directory(tmp_path):
    tiny = TinyTraining(write_corpus(tmp_path / "corpus"))
    for language, line in (("en", "Dvořák is in Łódź."), ("de", "Dvořák ist in Łódź.")):
        with (tiny.corpus / f"train.{language}").open("a", encoding="utf-8") as file:
            print(line, file=file)
    t5 = write_t5(tmp_path / "t5", num_layers=1)
    settings = f"train.init_from={t5}", "model.block_size=128", "train.max_steps=12"
    prompt = load_model(t5).tokenizer.encode_source(["A dog."])
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    tiny.train(whole, *settings)
    tiny.train(halves, *settings, progress=make_signal_callback(4))
    shutil.rmtree(t5)
    tiny.train(halves, *settings)
    assert_equal(read_state(halves), read_state(whole))
    assert read_metrics(halves)[-1]["loss"] < read_metrics(halves)[1]["loss"]
    tokenizer = load_model(halves).tokenizer
    assert tokenizer.encode_source(["A dog."]) == prompt
    assert tokenizer.decode(tokenizer.encode_target(["Dvořák Łódź"])) == ["Dvořák Łódź"]


def test_fine_tuning_keeps_language_direction(tiny, reference_run, tmp_path):
    load_model(reference_run, "de", "en", to_train=True).save(tmp_path / "backward")
    for steps in (1, 2):
        settings = f"train.init_from={tmp_path / 'backward'}", f"train.max_steps={steps}"
        outcome = tiny.train(tmp_path / "run", *settings)
    german = (tiny.corpus / "val.de").read_text("utf-8").splitlines()
    assert outcome.step == 2 and outcome.samples[0][0] == german[0]
    assert load_model(outcome.model).target == "en"


def test_resume_refuses_other_pretrained_model_with_same_name(tiny, reference_run, tmp_path):
    first, second = (shutil.copytree(reference_run / "model", tmp_path / n / "model") for n in "ab")
    tiny.train(tmp_path / "run", f"train.init_from={first}", "train.max_steps=1")
    with pytest.raises(UserError, match=r"train\.init_from was"):
        tiny.train(tmp_path / "run", f"train.init_from={second}", "train.max_steps=2")
    shutil.rmtree(first)  # now it has only moved
    assert tiny.train(tmp_path / "run", f"train.init_from={second}", "train.max_steps=2").step == 2


def test_train_resolves_paths_from_working_directory(tiny, reference_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny.corpus, "corpus")
    shutil.copytree(reference_run / "model", "first")
    settings = tiny.make_config("train.max_steps=1").model_dump(exclude_unset=True)
    settings["data"]["path"], settings["train"]["init_from"] = "corpus", "first"
    assert train(Config(**settings), "runs/one", devices=1).step == 1


def test_train_refuses_min_length_above_block_size(tiny, reference_run, tmp_path):
    settings = f"train.init_from={reference_run}", "decode.max_length=99", "decode.min_length=64"
    with pytest.raises(UserError, match="min_length=64 must be below"):
        tiny.train(tmp_path, *settings, progress=pytest.fail)


def test_fine_tuning_refuses_tokenizer_path(tiny, reference_run, tmp_path):
    with pytest.raises(UserError, match=r"leave out tokenizer\.path"):
        tiny.train(tmp_path, f"train.init_from={reference_run}", "tokenizer.path=own.model")


@pytest.mark.parametrize("fine_tuning", [False, True])
def test_setup_opens_and_hashes_inputs_once(tiny, reference_run, tmp_path, fine_tuning):
    settings = [f"train.init_from={reference_run}"] if fine_tuning else []
    with (
        patch.object(corpus, "_open_corpus", wraps=corpus._open_corpus) as open_corpus,
        patch.object(corpus, "_hash_file", wraps=corpus._hash_file) as hash_file,
        patch.object(resolve, "load_model", wraps=resolve.load_model) as load,
    ):
        tiny.train(tmp_path, *settings, "train.max_steps=1")
    assert (open_corpus.call_count, load.call_count) == (1, fine_tuning)
    assert hash_file.call_count == len(list(tiny.corpus.iterdir()))
