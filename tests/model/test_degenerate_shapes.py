"""XLA's CPU backend can compile a bfloat16 or int8 product and then find no kernel to run it."""

import jax
import optax
import pytest

from jaxformer.config import DecodeConfig, TrainConfig
from jaxformer.inference.engine import Engine
from jaxformer.inference.requests import DecodeRequest
from jaxformer.model.transformer import Transformer
from jaxformer.ops.cpu import CpuOps
from jaxformer.runtime.compiler import get_compiler_options
from jaxformer.training.step import Trainer
from tests.reference.implementations import (
    REDUCED_PRECISIONS,
    select_training_ops,
)
from tests.reference.inputs import (
    EOS,
    make_padded_batch,
    make_random_model,
    make_random_pairs,
)
from tests.reference.pytorch import TorchTransformer

MODEL = make_random_model(vocab_size=3, n_embd=10, n_head=5, ff_dim=7, tie_output=False, dropout=0)


@pytest.mark.parametrize(("implementation", "precision"), REDUCED_PRECISIONS)
def test_train_step_handles_microbatch_of_one_token(implementation, precision):
    config = TrainConfig(accumulation=2, remat=True)
    ops = select_training_ops(implementation, precision)
    ops = CpuOps("int8", "bfloat16") if precision == "int8" else ops  # As on a CPU with VNNI.
    transformer = Transformer(MODEL.config, ops, config.remat)
    trainer = Trainer(transformer, optax.sgd(0.1), config)
    batch = make_padded_batch(make_random_pairs([3, 2], [1, 1], vocab=3))
    step = jax.jit(trainer.train_step, compiler_options=get_compiler_options())
    _, metrics = step(trainer.init_state(MODEL.params), batch, 0)

    reference = TorchTransformer(MODEL)
    loss = reference.compute_loss(batch, config.label_smoothing)
    loss.backward()
    norm = sum((gradient**2).sum() for gradient in reference.get_gradients().values()) ** 0.5
    assert float(metrics.loss) == pytest.approx(loss.item(), rel=0.05)
    assert float(metrics.grad_norm) == pytest.approx(norm, rel=0.05)


@pytest.mark.parametrize(
    ("precision", "beam"), [("bfloat16", 1), pytest.param("int8", 2, marks=pytest.mark.cpu_only)]
)
def test_engine_decodes_one_token_in_reduced_precision(precision, beam):
    engine = Engine(MODEL, precision, devices=1)
    [[best]] = engine.generate([DecodeRequest([EOS])], DecodeConfig(beam=beam))
    target = [*best.tokens, EOS]
    loss = (
        TorchTransformer(MODEL)
        .compute_loss(make_padded_batch([([EOS], target)]), smoothing=0)
        .item()
    )
    assert best.log_prob == pytest.approx(-loss * len(target), rel=0.05)
