import shutil
from unittest.mock import patch

import pytest

from tests.training.support import NO_DROPOUT, TinyTraining, make_signal_callback, write_corpus


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return TinyTraining(write_corpus(tmp_path_factory.mktemp("tiny") / "corpus"))


@pytest.fixture(scope="session")
def reference_run(tiny, tmp_path_factory):
    """20 updates with dropout, on one device. Not to be changed."""
    run = tmp_path_factory.mktemp("reference_run")
    assert tiny.train(run).ended == "finished"
    return run


@pytest.fixture(scope="session")
def no_dropout_run(tiny, tmp_path_factory):
    """20 updates on one device. Not to be changed."""
    run = tmp_path_factory.mktemp("no_dropout_run")
    tiny.train(run, *NO_DROPOUT)
    return run


@pytest.fixture(scope="session")
def stopped_run_template(tiny, tmp_path_factory):
    run = tmp_path_factory.mktemp("stopped")
    with patch("jaxformer.training.step_runner.ACCELERATOR_QUEUE_DEPTH", 0):
        outcome = tiny.train(run, progress=make_signal_callback(9))
    assert (outcome.ended, outcome.step) == ("interrupted", 10)
    return run


@pytest.fixture
def stopped_run(stopped_run_template, tmp_path):
    """The run `reference_run`, but stopped by SIGTERM after 10 updates."""
    return shutil.copytree(stopped_run_template, tmp_path / "run")


@pytest.fixture
def finished_run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")
