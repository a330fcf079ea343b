"""What is validated and kept, and when training stops."""

import math

import jax
import numpy as np
import pytest

from jaxformer import Translator, UserError, load_config, train
from jaxformer.training.step import Trainer
from tests.training.support import (
    DEMO,
    assert_equal,
    list_checkpoints,
    load_best_params,
    make_signal_callback,
    mock_bleu_scores,
    read_metrics,
    read_state,
    write_corpus,
)


@pytest.mark.cpu_only
def test_early_stopping_survives_resume_and_keeps_best_checkpoint(tiny, tmp_path, monkeypatch):
    mock_bleu_scores(monkeypatch, 1.0, 5.0, 2.0, 4.0, 3.0)
    settings = "train.checkpoint_every=2", "train.patience=3"
    assert tiny.train(tmp_path, *settings, progress=make_signal_callback(6)).step == 7
    outcome = tiny.train(tmp_path, *settings)
    assert (outcome.ended, outcome.step, outcome.best_bleu) == ("patience", 10, 5.0)
    assert list_checkpoints(tmp_path) == [4, 8, 10]
    assert_equal(load_best_params(tmp_path), read_state(tmp_path, 4)["params"])


def inject_nan_gradients(monkeypatch, should_inject):
    """Makes the gradient NaN in the updates, counted from 1, for which `should_inject` holds."""
    apply_gradients = Trainer.apply_gradients

    def apply_nan_gradients(trainer, state, grads):
        factor = jax.numpy.where(should_inject(state.step + 1), math.nan, 1.0)
        return apply_gradients(trainer, state, jax.tree.map(lambda x: x * factor, grads))

    monkeypatch.setattr(Trainer, "apply_gradients", apply_nan_gradients)


@pytest.mark.cpu_only
def test_train_skips_non_finite_gradients_and_fails_if_they_persist(
    tiny, tmp_path, monkeypatch, caplog
):
    inject_nan_gradients(monkeypatch, lambda update: (update == 2) | (update >= 7))
    settings = "train.checkpoint_every=2", "train.patience=3"
    with pytest.raises(UserError, match="10 updates in a row was not finite at update 16"):
        tiny.train(tmp_path, *settings, "train.log_every=1", "train.schedule=inverse_sqrt")
    assert "Skipped update 2:" in caplog.text
    lines = read_metrics(tmp_path)
    assert [line["skipped"] for line in lines[:8]] == [0, 1, 1, 1, 1, 1, 2, 3]
    # The schedule counts only the updates that were made.
    factors = [0.25, 0.25, 0.5, 0.75, 1, math.sqrt(4 / 5), math.sqrt(4 / 5)]
    assert [line["lr"] / 0.01 for line in lines[:7]] == pytest.approx(factors)
    assert all(math.isfinite(value) for line in lines for value in line.values())
    assert list_checkpoints(tmp_path)[:2] == [4, 6]
    before, after = read_state(tmp_path, 6), read_state(tmp_path, 14)
    assert_equal([before["params"], before["optimizer"]], [after["params"], after["optimizer"]])


@pytest.mark.cpu_only
def test_train_saves_weight_average_with_extra_corpus(tiny, tmp_path, caplog):
    caplog.set_level("INFO", "jaxformer")
    extra, run = write_corpus(tmp_path / "extra", start=300, pairs=50), tmp_path / "run"
    settings = "train.average_decay=0.2", f"data.extra=[{{path: {extra}, weight: 0.5}}]"
    halving = "train.warmup_steps=0", "train.decay_epochs=0.001"  # the step schedule, each update
    tiny.train(run, *settings, *halving, "train.max_steps=4", "train.checkpoint_every=3")
    assert [line["lr"] for line in read_metrics(run)] == pytest.approx([0.01 / 4, 0.01 / 8])
    assert f"{extra}: 50 pairs" in caplog.text
    before, after = read_state(run, 3), read_state(run, 4)
    jax.tree.map(
        lambda old, new, mean: np.testing.assert_allclose(mean, 0.2 * old + 0.8 * new, atol=1e-6),
        before["average"],
        after["params"],
        after["average"],
    )
    best = max(read_metrics(run), key=lambda line: (line["val_bleu"], -line["val_loss"]))
    assert_equal(load_best_params(run), read_state(run, best["step"])["average"])


def test_train_learns_demo_grammar(tmp_path):
    shape = "model.n_layer=1", "model.n_embd=64", "model.ff_dim=128"
    config = load_config(
        "demo", [*shape, "train.epochs=4", "train.lr=0.01", "train.warmup_steps=150"]
    )
    outcome = train(config, tmp_path, devices=1)
    assert outcome.best_bleu > 85
    assert read_metrics(tmp_path)[-1]["lr"] == pytest.approx(0.01 / (outcome.step - 150), rel=1e-3)
    assert Translator.load(tmp_path, devices=1).translate("The dog sleeps.") == "Der Hund schläft."
    assert outcome.samples[0][0] == (DEMO / "val.en").read_text("utf-8").splitlines()[0]
