"""A run directory is never mixed with another run, and one of today's format always opens."""

import shutil
import tarfile
from pathlib import Path

import pytest

from jaxformer import UserError, load_config, train
from jaxformer.training import setup
from jaxformer.training.resolve import resolve_run
from jaxformer.training.run_directory import RunDirectory
from tests.fixtures.models import edit_json
from tests.training.stored_run import ARCHIVE
from tests.training.support import TinyTraining, read_files, read_metrics, write_corpus


def assert_refused(run, message, attempt):
    def read_contents():
        return {path: data for path, data in read_files(run).items() if path.name != "run.lock"}

    before = read_contents()
    with pytest.raises(UserError, match=message):
        attempt()
    assert read_contents() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.n_embd=32", "model.n_embd was 16, not 32"),
        ("tokenizer.vocab_size=400", "tokenizer.vocab_size was 330, not 400"),
        ("train.seed=1", "train.seed was 0, not 1"),
        ("train.batch_tokens=200", "train.batch_tokens was 400, not 200"),
    ],
)
def test_resume_refuses_changed_settings(tiny, finished_run, change, message):
    assert_refused(finished_run, message, lambda: tiny.train(finished_run, change))


def test_resume_refuses_changed_corpus(finished_run, tmp_path):
    other = TinyTraining(write_corpus(tmp_path / "other", start=1))
    assert_refused(finished_run, "the corpus is not the same", lambda: other.train(finished_run))


def test_lock_refuses_second_process(tiny, finished_run):
    before = read_files(finished_run / "checkpoints")
    with RunDirectory(finished_run).acquire_lock(), tiny.start(finished_run) as second:
        _, errors = second.communicate()
    assert second.returncode == 1
    assert errors.startswith("Error: Another process is training in") and errors.count("\n") == 1
    assert read_files(finished_run / "checkpoints") == before


def test_train_refuses_to_overwrite_model_without_checkpoints(tiny, finished_run):
    (finished_run / "checkpoints").rename(finished_run / "elsewhere")
    assert_refused(finished_run, "a model but no checkpoint", lambda: tiny.train(finished_run))


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
def test_train_refuses_directory_with_other_files(tiny, tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert_refused(tmp_path, "Choose another --out", lambda: tiny.train(tmp_path))


def test_run_directory_ignores_logs_and_hidden_files(tmp_path):
    (tmp_path / "slurm-1.out").touch()
    (tmp_path / ".DS_Store").touch()
    with RunDirectory(tmp_path).acquire_lock():
        assert not RunDirectory(tmp_path).has_checkpoint()


def test_resume_refuses_newer_format(tiny, finished_run):
    edit_json(finished_run / "run.json", format_version=2, origin="of a kind yet unknown")
    assert_refused(finished_run, "newer jaxformer", lambda: tiny.train(finished_run))


def test_resume_opens_run_format_1(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    run = tmp_path / "run"
    train(load_config(run / "config.yaml"), run, devices=1)
    for line, expected in zip(read_metrics(run), read_metrics(tmp_path / "expected"), strict=True):
        assert line["step"] == expected["step"]
        assert line["loss"] == pytest.approx(expected["loss"], rel=1e-3)
        assert line["lr"] == pytest.approx(expected["lr"])
    assert load_config(run / "config.yaml").train.fit_schedule is False
    for directory, expected in ((run, False), (tmp_path / "new", True)):
        with RunDirectory(directory).acquire_lock():
            config = RunDirectory(directory).inherit_schedule(load_config())
        assert config.train.fit_schedule is expected


def write_user_files(run, *names):
    for name in names:
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text(name)
    return {Path(name): name.encode() for name in names}


def test_restart_keeps_user_files_and_ignores_unused_settings(tiny, tmp_path):
    directory, run = RunDirectory(tmp_path), resolve_run(tiny.make_config("train.schedule=linear"))
    with directory.acquire_lock():
        directory.initialize(run, 8)
        expected = write_user_files(tmp_path, "tokenizer/notes.txt", "tokenizer/a/tokenizer.model")
        directory.initialize(run, 8)
    assert expected.items() <= read_files(tmp_path).items()
    train_config = run.config.train.model_copy(update={"decay_epochs": 1})
    directory.check_compatible(
        run._replace(config=run.config.model_copy(update={"train": train_config}))
    )


def test_resume_deletes_only_its_own_files(tiny, stopped_run):
    shutil.rmtree(stopped_run / "cache")
    expected = write_user_files(
        stopped_run,
        "tensorboard/events.out.tfevents.1.host",
        "tensorboard/baseline/notes.txt",
        "checkpoints/my-tmp/notes.txt",
        "checkpoints/1/notes.txt",
        "cache/my-tokens-list/notes.txt",
        "model/README.md",
    )
    write_user_files(stopped_run, "checkpoints/16.orbax-checkpoint-tmp/partial")
    tiny.train(stopped_run, "train.max_steps=11")
    assert expected.items() <= read_files(stopped_run).items()
    assert len(list(stopped_run.glob("tensorboard/*.jaxformer"))) == 1
    assert not any(stopped_run.glob("checkpoints/16*"))


@pytest.mark.parametrize("starts_on_cpu", [True, False])
def test_resume_keeps_row_lengths_on_other_device(tiny, tmp_path, monkeypatch, starts_on_cpu):
    def get_row_lengths(is_cpu):
        monkeypatch.setattr(setup, "is_cpu", lambda: is_cpu)
        shutil.rmtree(directory.cache_path, ignore_errors=True)
        with directory.acquire_lock():
            run, checkpoint = setup.set_up_run(tiny.make_config(), directory)
        if not directory.has_checkpoint():
            directory.checkpoints.save(checkpoint)
        return run.data.loader.source_length, run.data.loader.target_length

    directory = RunDirectory(tmp_path)
    row_lengths = get_row_lengths(starts_on_cpu)
    assert (row_lengths == (64, 64)) != starts_on_cpu
    assert get_row_lengths(not starts_on_cpu) == row_lengths
