"""The learning rate reaches `train.lr` and then decays, whatever the size of the corpus."""

import jax
import numpy as np
import pytest

from jaxformer import load_config
from jaxformer.config import TrainConfig
from jaxformer.training.optimizer import (
    compute_schedule_steps,
    count_total_steps,
    log_schedule,
    make_schedule,
)
from tests.training.support import ROOT

RECIPES = sorted(path.stem for path in (ROOT / "configs").glob("*.yaml"))
SCHEDULES = ["step", "linear", "inverse_sqrt"]
MAX_STEP_COUNT = 100_000


def compute_rates(config, steps_per_epoch):
    """Returns each update's fraction of `lr`. With one shape, each operation compiles once."""
    rates = make_schedule(config, steps_per_epoch)(jax.numpy.arange(MAX_STEP_COUNT))
    return np.asarray(rates)[: count_total_steps(config, steps_per_epoch)] / config.lr


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_schedule_reaches_peak_and_then_decays(recipe, schedule):
    config = load_config(recipe, [f"train.schedule={schedule}"], "corpus").train
    for steps_per_epoch in (1, 2, 7, 25, 26, 60, 99, 100, 400, 900):
        rates = compute_rates(config, steps_per_epoch)
        peak_index = rates.argmax()
        assert rates[peak_index] == pytest.approx(1) and peak_index < len(rates) / 2
        assert (np.diff(rates[: peak_index + 1]) > 0).all()
        assert (np.diff(rates[peak_index:]) <= 0).all()
        assert rates[-1] < 0.75, steps_per_epoch


@pytest.mark.parametrize(
    ("steps_per_epoch", "expected"),
    [
        (8, {0: 1 / 32, 31: 1, 39: 1, 40: 0.5, 159: 0.125}),  # The warm-up is shortened.
        (60, {249: 0.5, 499: 1, 799: 1, 800: 0.5, 1199: 0.25}),  # The decay is delayed.
        (100, {249: 0.5, 499: 1, 500: 0.5, 1999: 0.125}),  # As configured.
    ],
)
def test_default_schedule_has_expected_rates(steps_per_epoch, expected):
    rates = compute_rates(TrainConfig(), steps_per_epoch)
    assert rates[[*expected]] == pytest.approx([*expected.values()])


@pytest.mark.parametrize(
    ("recipe", "steps_per_epoch"),
    [("demo", 148), ("multi30k", 229), ("multi30k-best", 150), ("wmt14", 5000)],
)
def test_recipe_keeps_schedule_on_its_own_corpus(recipe, steps_per_epoch):
    config = load_config(recipe).train
    unfitted = config.model_copy(update={"fit_schedule": False})
    np.testing.assert_array_equal(*(compute_rates(x, steps_per_epoch) for x in (config, unfitted)))


def test_schedule_is_as_configured_without_fit_schedule():
    assert compute_schedule_steps(TrainConfig(fit_schedule=False), 8) == (500, 40, 0)


@pytest.mark.parametrize("schedule", ["step", "inverse_sqrt"])
def test_raising_max_steps_keeps_earlier_rates(schedule):
    short, long = (compute_rates(TrainConfig(schedule=schedule, max_steps=n), 8) for n in (9, 99))
    np.testing.assert_array_equal(short, long[:9])


def test_linear_schedule_fits_max_steps():
    rates = compute_rates(TrainConfig(schedule="linear", max_steps=100), 1000)
    assert rates[[0, 19, 60, 99]] == pytest.approx([1 / 20, 1, 0.5, 1 / 80], rel=1e-4)


def test_log_schedule_reports_shortened_and_truncated_warmup(caplog):
    caplog.set_level("INFO", "jaxformer")
    log_schedule(TrainConfig(), 100)
    assert not caplog.text
    log_schedule(TrainConfig(max_steps=9), 8)
    assert "takes 32 updates" in caplog.text and "ends at update 9, inside" in caplog.text
