"""Checkpoints as models, and `jaxformer average`."""

import jax
import numpy as np
import pytest

from jaxformer import UserError
from jaxformer.cli.average import average
from jaxformer.interop import load_model
from jaxformer.training.checkpoints import Checkpoint, CheckpointStore
from jaxformer.training.history import TrainingHistory
from jaxformer.training.step import TrainState
from tests.training.support import assert_equal, corrupt_checkpoint, read_state


@pytest.fixture(autouse=True)
def disable_process_tuning(monkeypatch):
    monkeypatch.setattr("jaxformer.runtime.process.tune_process", lambda: None)


def test_load_model_opens_checkpoint(reference_run):
    model, best = load_model(reference_run / "checkpoints" / "16"), load_model(reference_run)
    assert_equal(model.params, read_state(reference_run, 16)["params"])
    assert (model.config, model.decode, model.target) == (best.config, best.decode, best.target)
    assert model.tokenizer.fingerprint == best.tokenizer.fingerprint


def test_load_model_refuses_missing_or_damaged_checkpoint(finished_run):
    with pytest.raises(UserError, match=r"no checkpoint of step 3\. Its steps: .*16, 20"):
        load_model(finished_run / "checkpoints" / "3")
    corrupt_checkpoint(finished_run / "checkpoints" / "20")
    (finished_run / "checkpoints" / "16" / "notes" / "metadata").write_text('{"checksum": 1}')
    for step in ("16", "20"):
        with pytest.raises(UserError, match="is damaged"):
            load_model(finished_run / "checkpoints" / step)


def test_checkpoint_store_keeps_requested_count(tmp_path):
    store = CheckpointStore(tmp_path)
    for step in range(1, 5):
        state = TrainState(np.array(step), {"weight": np.zeros(1)}, (), None)
        store.save(Checkpoint(state, TrainingHistory(step=step)), keep_count=3)
    assert store.list_steps() == [2, 3, 4]


def test_average_writes_mean_of_checkpoints(reference_run, tmp_path):
    average([str(reference_run)], tmp_path / "run", last=2)
    average([f"{reference_run}/checkpoints/{step}" for step in (16, 20)], tmp_path / "steps")
    first, second = (read_state(reference_run, step)["params"] for step in (16, 20))
    for name in ("run", "steps"):
        jax.tree.map(
            lambda mean, a, b: np.testing.assert_allclose(mean, (a + b) / 2, atol=1e-6),
            *(load_model(tmp_path / name).params, first, second),
        )


def test_average_refuses_too_few_checkpoints_and_existing_output(reference_run, tmp_path):
    with pytest.raises(UserError, match="needs 5 checkpoints"):
        average([str(reference_run)], tmp_path / "mean", last=5)
    with pytest.raises(UserError, match="already exists"):
        average([str(reference_run)], reference_run / "model")
