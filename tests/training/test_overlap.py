"""The accelerator's loop, which scores and saves in the background, gives the same run."""

import shutil
from threading import Event
from types import SimpleNamespace

import jax
import pytest

from jaxformer import UserError
from jaxformer.saved_model import SavedModel
from jaxformer.training import loop, run_writer
from jaxformer.training.checkpoints import CheckpointStore
from jaxformer.training.validation import Validator
from tests.training.support import (
    assert_equal,
    assert_same_run,
    list_checkpoints,
    read_metrics,
    read_state,
)


@pytest.fixture(autouse=True)
def overlap(reference_run, monkeypatch):
    monkeypatch.setattr(loop, "is_cpu", lambda: False)
    monkeypatch.setattr(loop, "ACCELERATOR_SAVE_INTERVAL_SECONDS", 1e6)


def test_training_continues_while_scoring_and_saving(tiny, reference_run, tmp_path, monkeypatch):
    has_continued, compute_bleu = Event(), Validator.compute_bleu

    def wait_and_score(*arguments):
        assert has_continued.wait(timeout=120)
        return compute_bleu(*arguments)

    monkeypatch.setattr(Validator, "compute_bleu", wait_and_score)
    tiny.train(tmp_path, progress=lambda progress: progress.step == 10 and has_continued.set())
    assert_same_run(tmp_path, reference_run)


def test_resume_is_bit_exact_after_losing_buffered_checkpoints(tiny, reference_run, tmp_path):
    def copy_as_if_killed(progress):
        if progress.step == 19:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")

    tiny.train(tmp_path / "run", progress=copy_as_if_killed)
    assert list_checkpoints(tmp_path / "killed") == [8]
    tiny.train(tmp_path / "killed")
    assert_same_run(tmp_path / "killed", reference_run)


def test_early_stopping_is_not_late_and_saves_buffered_best(tiny, tmp_path, monkeypatch):
    scores = iter([1.0, 2.0, 5.0, 3.0, 4.0, 3.0])
    monkeypatch.setattr(Validator, "compute_bleu", lambda *_: next(scores))
    outcome = tiny.train(tmp_path, "train.checkpoint_every=2", "train.patience=3")
    assert (outcome.ended, outcome.step, outcome.best_bleu) == ("patience", 12, 5.0)
    assert list_checkpoints(tmp_path) == [6, 12]
    assert_equal(SavedModel.load(tmp_path / "model").params, read_state(tmp_path, 6)["params"])
    steps = [line["step"] for line in read_metrics(tmp_path)]
    assert steps == sorted({*range(2, 13, 2), *range(3, 13, 3)})


def test_error_in_training_saves_buffered_checkpoint(tiny, tmp_path):
    def raise_at_step_19(progress):
        if progress.step == 19:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        tiny.train(tmp_path, progress=raise_at_step_19)
    assert list_checkpoints(tmp_path)[-1] >= 16


def test_error_in_background_save_stops_training(tiny, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    steps = []
    monkeypatch.setattr(CheckpointStore, "save", raise_disk_full)
    with pytest.raises(UserError, match="No space left"):
        tiny.train(tmp_path, progress=lambda progress: steps.append(progress.step))
    assert steps[-1] <= 16


def test_validation_compiles_only_the_first_time(tiny, tmp_path, caplog):
    def check_compilations(progress):
        if progress.step == 9:  # After the first of three validations.
            assert "_sum_losses" in caplog.text and "refill_and_decode" in caplog.text
            caplog.clear()

    with jax.log_compiles():
        tiny.train(tmp_path, "model.ff_dim=24", progress=check_compilations)
    assert "Compiling" not in caplog.text


def test_buffered_checkpoint_is_saved_once_interval_has_passed(tiny, tmp_path, monkeypatch):
    now, saved = [0.0], Event()
    monkeypatch.setattr(run_writer, "time", SimpleNamespace(monotonic=lambda: now[0]))
    add_checkpoint = run_writer.RunWriter.add_checkpoint

    def add_and_advance_clock(writer, checkpoint):
        add_checkpoint(writer, checkpoint)
        if checkpoint.history.step == 16:
            assert list_checkpoints(tmp_path) == [8]
            now[0] = 2e6
        elif checkpoint.history.step == 20 and 16 in list_checkpoints(tmp_path):
            saved.set()

    monkeypatch.setattr(run_writer.RunWriter, "add_checkpoint", add_and_advance_clock)
    tiny.train(tmp_path)  # The line of metrics at step 18 triggers the save.
    assert saved.is_set()
