"""Invariants of the model, for any weights."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxformer.config import ModelConfig, TrainConfig
from jaxformer.model.layers import Dropout
from jaxformer.model.transformer import Transformer
from jaxformer.saved_model.weights import flatten_params
from jaxformer.training.loss import compute_loss
from jaxformer.training.step import Trainer
from tests.reference.compiling import jit_unoptimized
from tests.reference.implementations import (
    each_implementation,
    select_training_ops,
)
from tests.reference.inputs import (
    EOS,
    START,
    assert_weights_close,
    compute_relative_error,
    make_packed_batch,
    make_padded_batch,
    make_random_model,
    make_random_pairs,
    make_random_sentences,
    pack_sentences,
)

ROWS, SOURCE_LENGTH, TARGET_LENGTH = 4, 14, 12
"""One shape for all, so that each model compiles once."""
PAIRS = make_random_pairs([5, 1, 8, 6], [4, 6, 2, 7])
POSITIONS = {
    "sinusoidal": {"n_decoder_layer": 2},
    "rotary": {"n_layer": 2},
    "learned": {"norm": "post"},
    "relative": {"relative_buckets": 8, "relative_max_distance": 6, "norm_type": "rms"},
}


def make_batch(rows):
    return make_packed_batch(rows + [[]] * (ROWS - len(rows)), SOURCE_LENGTH, TARGET_LENGTH)


@pytest.fixture(scope="module", params=POSITIONS)
def model(request):
    return make_random_model(positions=request.param, **POSITIONS[request.param])


@pytest.fixture(scope="module")
def compute_logits(model):
    apply = jit_unoptimized(Transformer(model.config).apply)
    return lambda batch: np.asarray(apply({"params": model.params}, batch.source, batch.target))


def test_token_affects_only_its_own_and_later_positions(compute_logits):
    (pair,) = make_random_pairs([9], [TARGET_LENGTH])
    before = compute_logits(make_batch([[pair]]))[0]
    for position in range(TARGET_LENGTH):
        batch = make_batch([[pair]])
        batch.target.tokens[0, position] = EOS
        changed = (compute_logits(batch)[0] != before).any(axis=-1)
        assert changed.tolist() == [index >= position for index in range(TARGET_LENGTH)]


def test_source_word_order_changes_logits(compute_logits):
    source, target = PAIRS[0]
    logits = compute_logits(make_batch([[(source, target)], [(source[::-1], target)]]))
    assert compute_relative_error(logits[0, : len(target)], logits[1, : len(target)]) > 1e-3


@pytest.mark.parametrize("settings", [{"relative_buckets": 3}, {"relative_max_distance": 16}])
def test_config_refuses_relative_positions_without_log_buckets(settings):
    with pytest.raises(ValueError, match="relative_"):
        ModelConfig(positions="relative", **settings)


def test_rotary_logits_depend_only_on_relative_positions():
    model, batch = make_random_model(positions="rotary"), make_batch([[pair] for pair in PAIRS])
    apply = jit_unoptimized(partial(Transformer(model.config).apply, {"params": model.params}))

    def compute_shifted(offset, stride):
        return apply(
            *(side._replace(positions=offset + stride * side.positions) for side in batch[:2])
        )

    assert compute_relative_error(compute_shifted(20, 1), compute_shifted(0, 1)) < 1e-5
    assert compute_relative_error(compute_shifted(0, 2), compute_shifted(0, 1)) > 1e-3


def test_padding_tokens_do_not_change_logits(compute_logits):
    batch = make_batch([[pair] for pair in PAIRS])
    is_token, before = batch.target.segments > 0, compute_logits(batch)
    for side in (batch.source, batch.target):
        side.tokens[side.segments == 0], side.positions[side.segments == 0] = 9, 3
    np.testing.assert_array_equal(compute_logits(batch)[is_token], before[is_token])


def test_packed_logits_equal_unpacked(compute_logits):
    unpacked, packed = make_batch([[pair] for pair in PAIRS]), make_batch([PAIRS[:3], PAIRS[3:]])
    expected, logits = (
        compute_logits(unpacked)[unpacked.target.segments > 0],
        compute_logits(packed),
    )
    assert compute_relative_error(logits[packed.target.segments > 0], expected) < 1e-5
    assert np.isfinite(logits).all()


def test_decode_step_matches_full_forward_pass_for_beams(model, compute_logits):
    """Row r starts at iteration r. Each hypothesis always takes a random slot and parent."""
    rows, beam, steps = 3, ROWS, 9
    random = np.random.default_rng(0)
    sources = make_random_sentences([SOURCE_LENGTH, 1, 6])
    apply = partial(Transformer(model.config).apply, {"params": model.params})
    init_cache = jit_unoptimized(partial(apply, slot_count=steps * beam, method="init_cache"))
    decode_step = jit_unoptimized(partial(apply, method="decode_step"))

    cache = init_cache(pack_sentences([[source] for source in sources]))
    step, tokens = np.zeros(rows, np.int32), np.full((rows, beam, steps + 1), START, np.int32)
    cache_mask = np.zeros((rows, beam, steps * beam), bool)
    for iteration in range(steps):
        free = [np.flatnonzero(~row.any(axis=0)) for row in cache_mask]
        slots = np.array([random.choice(row, beam, replace=False) for row in free])
        step_mask = cache_mask | (slots[..., None] == np.arange(steps * beam))
        logits, cache = decode_step(cache, tokens[range(rows), :, step], step, slots, step_mask)
        logits = np.asarray(logits)
        for row, (source, position) in enumerate(zip(sources, step.tolist(), strict=True)):
            full_batch = make_batch(
                [[(source, [*prefix[1 : position + 1], EOS])] for prefix in tokens[row]]
            )
            assert (
                compute_relative_error(logits[row], compute_logits(full_batch)[:, position]) < 1e-5
            )
            if iteration >= row:
                parents = random.integers(beam, size=beam)
                tokens[row] = tokens[row, parents]
                tokens[row, :, position + 1] = random.integers(model.config.vocab_size, size=beam)
                cache_mask[row] = step_mask[row, parents]
                step[row] += 1
    assert step.tolist() == [9, 8, 7]


@pytest.fixture(scope="module")
def compute_gradients():
    model = make_random_model(attention_dropout=0.1)
    compiled = jit_unoptimized(jax.value_and_grad(compute_loss), static_argnums=1)

    def compute(batch, key=None, remat=False):
        transformer = Transformer(model.config, select_training_ops(), remat)
        loss, gradients = compiled(model.params, transformer, batch, dropout_key=key)
        return {"loss": loss, **flatten_params(gradients)}

    return compute


def test_packed_loss_and_gradients_equal_unpacked(compute_gradients):
    # The first packed row's source is full, so its target's padding is fully masked.
    packed = compute_gradients(make_batch([[PAIRS[2], PAIRS[3]], PAIRS[:2]]))
    assert_weights_close(packed, compute_gradients(make_batch([[pair] for pair in PAIRS])), 1e-5)


def test_remat_does_not_change_gradients_with_dropout(compute_gradients):
    batch, key = make_batch([PAIRS[:3], PAIRS[3:]]), jax.random.key(0)
    assert_weights_close(
        compute_gradients(batch, key, remat=True), compute_gradients(batch, key), 1e-5
    )


@each_implementation
def test_dropout_is_independent_across_sites_passes_microbatches_and_steps(implementation):
    model = make_random_model(n_layer=2, dropout=0.3, attention_dropout=0.3)
    config = TrainConfig(accumulation=2, consistency=1.0)
    trainer = Trainer(
        Transformer(model.config, select_training_ops(implementation)), optax.sgd(0.1), config
    )
    batch = make_padded_batch(make_random_pairs([16] * 16, [16] * 16))
    masks = []

    def record_mask(call, args, kwargs, context):
        if isinstance(context.module, Dropout) and context.method_name == "__call__":
            dropped = call(jnp.ones_like(args[0])) == 0
            jax.debug.callback(lambda both: masks.extend(np.reshape(both, (2, -1))), dropped)
            return args[0]
        return call(*args, **kwargs)

    step_number = jit_unoptimized(lambda state: trainer.train_step(state, batch, 0)[0].step)
    with nn.intercept_methods(record_mask):
        state = trainer.init_state(model.params)
        step_number(state._replace(step=step_number(state)))
    jax.effects_barrier()

    # Two embeddings, and in two layers five sub-layers, three of them with attention weights.
    assert len(masks) == (2 + 2 * (5 + 3)) * 2 * 2 * 2
    size = min(map(len, masks))
    dropped = np.array([mask[:size] for mask in masks])
    assert abs(dropped.mean(axis=1) - 0.3).max() < 5 * (0.3 * 0.7 / size) ** 0.5
    assert abs(np.corrcoef(dropped) - np.eye(len(masks))).max() < 5.5 / size**0.5
