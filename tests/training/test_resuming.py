"""However a run stops, resuming it gives the result of an uninterrupted run."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest

from jaxformer import UserError
from jaxformer.runtime.process import suppress_orbax_tracebacks
from jaxformer.runtime.signals import catch_stop_signals
from tests.training.support import (
    TinyTraining,
    assert_same_run,
    corrupt_checkpoint,
    list_checkpoints,
    read_files,
    wait_until,
)


def test_resume_is_bit_exact_after_moving_run_and_corpus(
    tiny, stopped_run, reference_run, tmp_path, monkeypatch
):
    assert list_checkpoints(stopped_run) == [8, 10]
    moved = stopped_run.rename(tmp_path / "läuft [1]")
    shutil.rmtree(moved / "cache")
    with (moved / "metrics.jsonl").open("a") as file:
        file.write('{"step": 12, "loss": 1.0}\n{"step": 1')  # what a crash leaves
    shutil.copytree(tiny.corpus, tmp_path / "corpus")
    monkeypatch.chdir(tmp_path)
    TinyTraining(Path("corpus")).train(moved.name)
    assert_same_run(moved, reference_run)


@pytest.mark.cpu_only
def test_resume_is_bit_exact_after_sigkill_and_sigint(tiny, reference_run, tmp_path):
    with tiny.start(tmp_path) as process:
        wait_until(lambda: any(tmp_path.glob("checkpoints/16*")), process)
        process.kill()
    before = list_checkpoints(tmp_path)[-1]

    with tiny.start(tmp_path, "train.max_steps=null", "train.patience=null") as process:
        assert any(line.startswith(f"Resuming after update {before}.") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert process.returncode == 130
    assert errors.endswith("Run the same command to resume.\n") and "Traceback" not in errors
    assert list_checkpoints(tmp_path)[-1] > before

    tiny.train(tmp_path)
    assert_same_run(tmp_path, reference_run)
    assert not any(tmp_path.glob("checkpoints/*tmp*"))


def test_catch_stop_signals_raises_on_second_sigint_and_restores_handlers():
    before = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    with catch_stop_signals() as stop:
        signal.raise_signal(signal.SIGINT)
        assert stop.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)) == before


def test_resume_rewrites_missing_model(tiny, finished_run, reference_run):
    shutil.rmtree(finished_run / "model")
    assert tiny.train(finished_run).step == 20
    assert_same_run(finished_run, reference_run)


def test_resume_falls_back_from_damaged_checkpoint(tiny, stopped_run, reference_run, caplog):
    corrupt_checkpoint(stopped_run / "checkpoints" / "10")
    tiny.train(stopped_run)
    (warning,) = (record.message for record in caplog.records if record.levelname != "INFO")
    assert warning.startswith("The checkpoint of step 10 is damaged")
    assert (stopped_run / "checkpoints" / "10.damaged").exists()
    assert_same_run(stopped_run, reference_run)


def test_resume_refuses_when_all_checkpoints_are_damaged(tiny, stopped_run):
    (stopped_run / "checkpoints" / "8" / "notes" / "metadata").write_text("{")
    shutil.rmtree(stopped_run / "checkpoints" / "10" / "state")
    before = read_files(stopped_run)
    with pytest.raises(UserError, match=r"Every checkpoint .* is damaged"):
        tiny.train(stopped_run)
    assert read_files(stopped_run) == before


def test_full_disk_keeps_earlier_checkpoints(tiny, stopped_run, reference_run, monkeypatch, caplog):
    async def raise_disk_full(*_, **__):
        raise ValueError(f"RESOURCE_EXHAUSTED: {'pages ' * 99}{os.strerror(errno.ENOSPC)} [...]")

    suppress_orbax_tracebacks()
    message = r"checkpoints: No space left on device\.\nEarlier"
    with monkeypatch.context() as patch, pytest.raises(UserError, match=message):
        tiny.train(
            stopped_run, progress=lambda _: patch.setattr("tensorstore.open", raise_disk_full)
        )
    assert not caplog.records
    assert sorted(path.name for path in stopped_run.glob("checkpoints/*")) == ["10", "8"]
    tiny.train(stopped_run)
    assert_same_run(stopped_run, reference_run)


def test_resume_continues_with_more_epochs(tiny, stopped_run, tmp_path):
    uninterrupted = shutil.copytree(stopped_run, tmp_path / "uninterrupted")
    tiny.train(uninterrupted, "train.epochs=2", "train.max_steps=31")
    assert tiny.train(stopped_run, "train.epochs=1", "train.max_steps=31").step < 31
    tiny.train(stopped_run, "train.epochs=2", "train.max_steps=31")
    assert_same_run(stopped_run, uninterrupted)


def test_resume_refuses_max_steps_at_unvalidated_checkpoint(tiny, stopped_run):
    with pytest.raises(UserError, match=r"set train\.max_steps=11"):
        tiny.train(stopped_run, "train.max_steps=10")
