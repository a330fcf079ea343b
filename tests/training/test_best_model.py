"""The best model is chosen fairly, and is never replaced by a worse one."""

import shutil
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from jaxformer.saved_model import SavedModel
from jaxformer.training import validation
from jaxformer.training.history import TrainingHistory
from jaxformer.training.validation import Validator
from tests.training.support import (
    TinyTraining,
    assert_equal,
    corrupt_checkpoint,
    list_checkpoints,
    load_best_params,
    mock_bleu_scores,
    read_files,
    read_metrics,
    read_state,
    write_corpus,
)

pytestmark = pytest.mark.cpu_only


@pytest.fixture(scope="module")
def best_last_template(tiny, stopped_run_template, tmp_path_factory):
    run = shutil.copytree(stopped_run_template, tmp_path_factory.mktemp("best_last") / "run")
    with patch.object(Validator, "compute_bleu", return_value=99.0):
        tiny.train(run, "train.max_steps=11")
    return run


@pytest.fixture
def run(best_last_template, tmp_path):
    """A run that `max_steps` ended at update 11, between two validations, with the best BLEU."""
    return shutil.copytree(best_last_template, tmp_path / "run")


def test_extended_run_keeps_best_model_and_checkpoint(tiny, run, reference_run, monkeypatch):
    mock_bleu_scores(monkeypatch, 50.0, 60.0)
    outcome = tiny.train(run)
    assert (outcome.step, outcome.best_step, outcome.best_bleu) == (20, 11, 99)
    assert list_checkpoints(run) == [11, 16, 20]
    assert_equal(load_best_params(run), read_state(run, 11)["params"])
    assert_equal(read_state(run), read_state(reference_run))


def test_early_stopping_ignores_unscheduled_validations():
    history = TrainingHistory()
    for history.step, bleu, is_scheduled in [(2, 5, True), (3, 9, False), (4, 4, True)]:
        history.record_validation(1.0, bleu, is_scheduled)
    assert history.best_step == 3
    assert history.should_stop_early(1) and not history.should_stop_early(2)


def test_damaged_checkpoint_does_not_replace_best_model(tiny, run, monkeypatch):
    mock_bleu_scores(monkeypatch, 50.0)
    expected = read_files(run / "model")
    corrupt_checkpoint(run / "checkpoints" / "11")
    assert tiny.train(run, "train.max_steps=12").best_bleu == 99
    assert read_files(run / "model") == expected


def test_resume_rescores_best_model_with_new_decode_settings(tiny, stopped_run, monkeypatch):
    mock_bleu_scores(monkeypatch, 70.0, 60.0)  # Both are above the stored BLEU of update 8.
    outcome = tiny.train(stopped_run, "train.max_steps=11", "decode.max_length=7")
    assert (outcome.best_step, outcome.best_bleu) == (8, 70)
    assert_equal(load_best_params(stopped_run), read_state(stopped_run, 8)["params"])
    assert SavedModel.load(outcome.model).decode.max_length == 7


def fail_at_first_update(progress):
    if progress.step:
        raise RuntimeError


def test_fine_tuning_keeps_initial_model_if_nothing_beats_it(
    tiny, reference_run, tmp_path, monkeypatch, caplog
):
    mock_bleu_scores(monkeypatch, 30.0, 30.0, 20.0, 25.0)
    settings = f"train.init_from={reference_run}", "train.max_steps=9"
    with pytest.raises(RuntimeError):  # An early failure does not fix the run's settings.
        tiny.train(tmp_path, *settings, "tokenizer.vocab_size=400", progress=fail_at_first_update)
    outcome = tiny.train(tmp_path, *settings)
    assert (outcome.best_step, outcome.best_bleu, outcome.initial_bleu) == (0, 30, 30)
    assert "No update beat the initial model" in caplog.text
    assert list_checkpoints(tmp_path) == [0, 8, 9]
    assert_equal(load_best_params(tmp_path), load_best_params(reference_run))
    lines = [line for line in read_metrics(tmp_path) if "val_bleu" in line]
    assert [(line["step"], line["val_bleu"]) for line in lines] == [(0, 30), (8, 20), (9, 25)]
    assert lines[0]["val_loss"] in [line.get("val_loss") for line in read_metrics(reference_run)]


@pytest.mark.parametrize(
    ("is_cpu", "training", "expected"),
    [
        (True, "float32", "float32"),
        (True, "bfloat16", "float32"),
        (True, "int8", "float32"),
        (False, "float32", "float32"),
        (False, "bfloat16", "bfloat16"),
    ],
)
def test_validation_decodes_at_least_as_precisely_as_training(
    tiny, monkeypatch, is_cpu, training, expected
):
    def make_translator(_, precision, **options):
        return SimpleNamespace(translate=lambda *_, **__: [precision])

    monkeypatch.setattr(validation, "is_cpu", lambda: is_cpu)
    monkeypatch.setattr(validation, "Translator", make_translator)
    setup = SimpleNamespace(
        config=tiny.make_config(),
        tokenizer=None,
        data=SimpleNamespace(validation=[("a", "b")], validation_sizes=[1]),
        trainer=SimpleNamespace(model=SimpleNamespace(ops=SimpleNamespace(precision=training))),
        make_saved_model=lambda _: None,
    )
    assert Validator(setup, SimpleNamespace(devices=[None])).translate({}) == [expected]


def test_val_loss_is_absent_if_no_pair_fits_block_size(tmp_path, caplog):
    corpus, run = write_corpus(tmp_path / "corpus"), tmp_path / "run"
    (corpus / "val.de").write_text(("Ein Hund rennt. " * 40 + "\n") * 4)
    assert TinyTraining(corpus).train(run, "train.max_steps=1").best_step == 1
    lines = read_metrics(run)
    assert "val_bleu" in lines[-1] and not any("val_loss" in line for line in lines)
    assert caplog.text.count("No validation pair fits model.block_size=64") == 1
