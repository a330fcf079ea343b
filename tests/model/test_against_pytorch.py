"""With equal weights, each implementation computes what torch.nn's Transformer layers compute."""

import jax
import numpy as np
import pytest
import torch

from jaxformer.config import DecodeConfig, TrainConfig
from jaxformer.inference.engine import Engine
from jaxformer.inference.requests import DecodeRequest
from jaxformer.model.transformer import Transformer
from jaxformer.saved_model.weights import flatten_params
from jaxformer.training.loss import compute_loss, count_tokens
from jaxformer.training.optimizer import make_optimizer, make_schedule
from jaxformer.training.step import Trainer
from tests.reference.compiling import disable_engine_optimization, jit_unoptimized
from tests.reference.implementations import (
    REDUCED_PRECISIONS,
    each_implementation,
    select_training_ops,
)
from tests.reference.inputs import (
    assert_weights_close,
    compute_relative_error,
    make_padded_batch,
    make_random_model,
    make_random_pairs,
    make_random_sentences,
    make_varied_output_model,
)
from tests.reference.pytorch import TorchTransformer

FLOAT32_TOLERANCE = 1e-4
TOLERANCES = {"bfloat16": (0.02, 0.002, 0.05), "int8": (0.04, 0.005, 0.2)}
"""For the logits, the loss and the gradients."""
SMOOTHING = 0.1
MODELS = {
    "pre": {"norm": "pre", "n_layer": 2},
    "post": {
        "norm": "post",
        "n_decoder_layer": 2,
        "activation": "relu",
        "tie_output": False,
        "output_bias": True,
    },
}
unoptimized_engines = pytest.fixture(disable_engine_optimization)


def make_batch(seed=0):
    return make_padded_batch(make_random_pairs([9, 4, 1, 6], [3, 7, 5, 1], seed))


BATCH = make_batch()
IS_TOKEN = BATCH.target.segments > 0


def run_jaxformer(model, implementation, precision):
    transformer = Transformer(model.config, select_training_ops(implementation, precision))

    def run(params, batch):
        loss, gradients = jax.value_and_grad(compute_loss)(
            params, transformer, batch, 1 / count_tokens(batch), label_smoothing=SMOOTHING
        )
        return transformer.apply({"params": params}, batch.source, batch.target), loss, gradients

    jit = jit_unoptimized if precision == "float32" else jax.jit
    logits, loss, gradients = jit(run)(model.params, BATCH)
    return np.asarray(logits)[IS_TOKEN], loss, flatten_params(gradients)


def run_pytorch(model):
    reference = TorchTransformer(model)
    loss = reference.compute_loss(BATCH, SMOOTHING)
    loss.backward()
    return reference(BATCH).detach().numpy()[IS_TOKEN], loss.item(), reference.get_gradients()


@each_implementation
@pytest.mark.parametrize("norm", MODELS)
def test_float32_logits_loss_and_gradients_match_pytorch(implementation, norm):
    model = make_random_model(**MODELS[norm])
    logits, loss, gradients = run_jaxformer(model, implementation, "float32")
    expected_logits, expected_loss, expected_gradients = run_pytorch(model)
    assert compute_relative_error(logits, expected_logits) < FLOAT32_TOLERANCE
    assert compute_relative_error(loss, expected_loss) < FLOAT32_TOLERANCE
    assert_weights_close(gradients, expected_gradients, FLOAT32_TOLERANCE)
    assert max(abs(gradients[name]).max() for name in gradients if "key/bias" in name) < 1e-6


@pytest.mark.parametrize(("implementation", "precision"), REDUCED_PRECISIONS)
def test_reduced_precision_training_matches_pytorch(implementation, precision):
    logits_tolerance, loss_tolerance, gradient_tolerance = TOLERANCES[precision]
    model = make_random_model(**MODELS["pre"])
    logits, loss, gradients = run_jaxformer(model, implementation, precision)
    expected_logits, expected_loss, expected_gradients = run_pytorch(model)
    assert FLOAT32_TOLERANCE < compute_relative_error(logits, expected_logits) < logits_tolerance
    assert compute_relative_error(loss, expected_loss) < loss_tolerance
    assert_weights_close(gradients, expected_gradients, gradient_tolerance)


@pytest.mark.parametrize(("implementation", "precision"), REDUCED_PRECISIONS)
def test_prepared_kernels_match_pytorch(implementation, precision):
    model = make_random_model(**MODELS["pre"])
    engine = Engine(model, precision, devices=1, implementation=implementation)
    logits = jax.jit(engine.transformer.apply)({"params": engine.params}, *BATCH[:2])
    assert (
        FLOAT32_TOLERANCE
        < compute_relative_error(np.asarray(logits)[IS_TOKEN], run_pytorch(model)[0])
        < TOLERANCES[precision][0]
    )


@each_implementation
@pytest.mark.parametrize(("norm", "clip_norm"), [("pre", 1.6), ("post", 1.9)])
def test_adamw_step_decay_and_clipping_match_pytorch(implementation, norm, clip_norm):
    model = make_random_model(norm=norm, dropout=0)
    config = TrainConfig(
        lr=3e-3,
        weight_decay=0.1,
        clip_norm=clip_norm,
        warmup_steps=0,
        decay_epochs=2,
        decay_rate=0.5,
    )
    ops = select_training_ops(implementation)
    optimizer = make_optimizer(config, make_schedule(config, steps_per_epoch=3), ops)
    trainer = Trainer(Transformer(model.config, ops), optimizer, config)
    state, step = (
        jit_unoptimized(trainer.init_state)(model.params),
        jit_unoptimized(trainer.train_step),
    )

    reference = TorchTransformer(model)
    groups = [
        {"params": [p for p in reference.parameters() if p.ndim == rank], "weight_decay": decay}
        for rank, decay in [(1, 0.0), (2, config.weight_decay)]
    ]
    adamw = torch.optim.AdamW(groups, config.lr, config.betas)
    schedule = torch.optim.lr_scheduler.StepLR(adamw, step_size=6, gamma=0.5)

    clipped_count, first_gradients = 0, None
    for batch in map(make_batch, range(20)):
        state, metrics = step(state, batch, 0)
        adamw.zero_grad()
        loss = reference.compute_loss(batch, config.label_smoothing)
        loss.backward()
        grad_norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), config.clip_norm).item()
        first_gradients = first_gradients or reference.get_gradients()
        adamw.step()
        schedule.step()
        assert compute_relative_error(metrics.loss, loss.item()) < FLOAT32_TOLERANCE
        assert compute_relative_error(metrics.grad_norm, grad_norm) < FLOAT32_TOLERANCE
        clipped_count += grad_norm > config.clip_norm

    assert 3 <= clipped_count <= 17
    # Adam's first update is g / (|g| + 1e-8), so rounding decides it for a gradient of that size.
    noisy = {name: (abs(g) > 0) & (abs(g) < 1e-7) for name, g in first_gradients.items()}
    assert sum(noisy[name].sum() for name in noisy if "key/bias" not in name) <= 2
    actual, expected = (
        {name: np.where(noisy[name], 0, weight) for name, weight in weights.items()}
        for weights in (flatten_params(state.params), reference.get_weights())
    )
    assert_weights_close(actual, expected, FLOAT32_TOLERANCE)


@each_implementation
@pytest.mark.parametrize("norm", ["pre", "post"])
def test_greedy_search_matches_pytorch(implementation, norm, unoptimized_engines):
    model = make_varied_output_model(seed=2, norm=norm)
    sources = make_random_sentences([1, 3, 5, 6, 8, 11, 13, 16])
    decode = DecodeConfig(max_length=12)
    results = Engine(model, "float32", devices=1, implementation=implementation).generate(
        [*map(DecodeRequest, sources)], decode
    )
    reference = TorchTransformer(model)
    expected = [reference.decode_greedily(source, decode.max_length) for source in sources]
    assert [best.tokens for (best,) in results] == expected
    assert len(set(map(tuple, expected))) >= 6
    assert len(set(map(len, expected))) > 1
