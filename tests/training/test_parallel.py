"""However a batch is sharded, the update equals that of one device."""

import re
import signal
from threading import Event

import jax
import numpy as np
import optax
import pytest

from jaxformer import Transformer, UserError
from jaxformer.config import TrainConfig
from jaxformer.data.packing import pad_pairs
from jaxformer.ops.gpu import GpuOps
from jaxformer.training import step_runner
from jaxformer.training.optimizer import make_optimizer
from jaxformer.training.parallel import DataParallel
from jaxformer.training.step import StepMetrics, Trainer
from tests.fixtures.models import make_model_with_tokenizer
from tests.training.support import NO_DROPOUT, assert_close_run, read_metrics


@pytest.mark.multi_device
def test_run_resumes_across_device_counts_with_one_compilation_each(
    tiny, no_dropout_run, tmp_path, caplog, monkeypatch
):
    traces, step = [], Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda *a, **k: traces.append(k) or step(*a, **k))
    stages = [(4, 6, []), (2, 12, ["train.accumulation=3"]), (1, 19, ["train.remat=true"])]
    for devices, stop, settings in stages:

        def check_progress(progress, stop=stop):
            if progress.loss is None:  # the step has been compiled, and no update made
                assert "Compiling" in caplog.text
                caplog.clear()
            elif progress.step == stop:
                assert not re.search(r"Compiling .*float32\[16,16\]", caplog.text)
                signal.raise_signal(signal.SIGTERM)

        with jax.log_compiles():
            tiny.train(tmp_path, *NO_DROPOUT, *settings, devices=devices, progress=check_progress)
    assert traces == [{"axis_name": "devices"}, {"axis_name": "devices"}, {}]
    assert_close_run(tmp_path, no_dropout_run)


@pytest.mark.cpu_only
def test_int8_on_two_devices_tracks_float32_loss(tiny, no_dropout_run, tmp_path):
    tiny.train(tmp_path, *NO_DROPOUT, "train.precision=int8", devices=2)
    actual, expected = (
        [line["loss"] for line in read_metrics(r)] for r in (tmp_path, no_dropout_run)
    )
    assert actual != expected
    np.testing.assert_allclose(actual, expected, rtol=0.01)


def run_one_step(devices, targets, dropout=0.0):
    """Plain gradient descent at rate 1, so that the weights show the gradient."""
    model = make_model_with_tokenizer(n_layer=1, dropout=dropout)
    trainer = Trainer(Transformer(model.config), optax.sgd(1.0), TrainConfig())
    parallel = DataParallel(jax.devices()[:devices])
    step, state = parallel.parallelize(trainer.train_step), trainer.init_state(model.params)
    batches = (pad_pairs([[5, 6, 7]] * 2, rows, 1, (2, 4, 20)) for rows in targets)
    return [jax.device_get(step(state, *parallel.shard_batch(batch))) for batch in batches]


@pytest.mark.multi_device
def test_train_step_weights_tokens_equally_across_devices():
    rows = [[8, 9], list(range(10, 30))]
    ((one, one_metrics),), ((two, two_metrics),) = (
        run_one_step(devices, [rows]) for devices in (1, 2)
    )
    assert one_metrics.token_count == two_metrics.token_count == 22
    assert two_metrics.loss == pytest.approx(one_metrics.loss, rel=1e-6)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), one.params, two.params)


@pytest.mark.multi_device
def test_train_step_uses_different_dropout_per_device():
    row = list(range(10, 30))
    first, second, again = run_one_step(2, [[row, []], [[], row], [row, []]], dropout=0.3)
    assert first[1].loss == again[1].loss != pytest.approx(second[1].loss, rel=1e-4)


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.multi_device
def test_train_step_lowers_for_accelerators(platform, devices):
    model, settings = make_model_with_tokenizer(n_layer=1), TrainConfig(average_decay=0.9)
    transformer = Transformer(model.config, GpuOps("bfloat16"))
    trainer = Trainer(
        transformer, make_optimizer(settings, lambda _: 1e-3, transformer.ops), settings
    )
    state = jax.eval_shape(trainer.init_state, model.params)
    parallel = DataParallel(jax.devices()[:devices])
    shares = parallel.shard_batch(pad_pairs([], [], 1, (4, 8, 8)))
    step = jax.jit(parallel.parallelize(trainer.train_step))
    text = step.trace(state, *shares).lower(lowering_platforms=(platform,)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("xbf16>, tensor" in line for line in products)
    assert ("all_reduce" in text) == (devices > 1)
    assert "callback" not in text and "LayoutConstraint" not in text


@pytest.mark.parametrize(("stop_after", "step_count"), [(None, 8), (0, 6), (1, 7)])
def test_step_runner_keeps_accelerator_queue_full(monkeypatch, stop_after, step_count):
    class Fakes:
        """The loader, trainer and parallel of a step that only counts."""

        batch_size, device_count, config, train_step = 1, 2, TrainConfig(), None
        get_batch = staticmethod(lambda step, rows: step)
        get_local_rows = staticmethod(lambda batch_size, multiple: slice(batch_size))
        shard_batch = staticmethod(lambda batch, flag: (batch, flag))

        def parallelize(self, function, **_):
            return lambda count, batch, flag: (count + 1, StepMetrics(batch, 1, 1.0, flag))

    monkeypatch.setattr(step_runner, "is_cpu", lambda: False)
    queue, stop, read = step_runner.StepRunner(Fakes(), 0, Fakes(), Fakes()), Event(), []
    monkeypatch.setattr(jax, "device_get", lambda x: read.append((x.loss, queue.state)) or x)
    for update, _ in queue.run(0, 8, stop):
        if update.loss == stop_after:
            stop.set()
    # Each step's metrics are waited for only once two more steps have been sent.
    assert read == [(step, min(step + 3, step_count)) for step in range(step_count)]


@pytest.mark.cpu_only
def test_train_refuses_oversized_batch_before_allocating(tiny, tmp_path):
    with pytest.raises(UserError, match=r"batch_tokens=2000000000 .*needs .* GiB"):
        tiny.train(tmp_path, "train.batch_tokens=2000000000", "model.dropout=0")


def test_train_reports_out_of_memory(tiny, tmp_path, monkeypatch):
    def raise_out_of_memory(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 99GiB")

    monkeypatch.setattr(step_runner.StepRunner, "compile", raise_out_of_memory)
    with pytest.raises(UserError, match=r"Lower train\.batch_tokens"):
        tiny.train(tmp_path)
