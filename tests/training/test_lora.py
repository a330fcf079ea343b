import shutil
from functools import cache, partial

import jax
import numpy as np
import pytest

from jaxformer import Transformer, UserError, load_config
from jaxformer.interop import load_model
from jaxformer.saved_model.adapters import init_adapters, iterate_weights, merge_adapters
from jaxformer.saved_model.weights import flatten_params, get_parameter_shapes
from jaxformer.training.lora import AdaptedParams, cast_frozen_kernels
from jaxformer.training.loss import compute_loss
from tests.reference.compiling import jit_unoptimized
from tests.reference.implementations import make_param, select_training_ops
from tests.reference.inputs import (
    compute_relative_error,
    make_padded_batch,
    make_random_model,
    make_random_pairs,
)
from tests.training.support import (
    TinyTraining,
    assert_equal,
    make_signal_callback,
    read_metrics,
    read_state,
    write_corpus,
)

RANK, ADDED_ROW_COUNT = 3, 9
BATCH = make_padded_batch(make_random_pairs([7, 5, 9], [6, 10, 4]))
UNTIED = {"tie_output": False, "output_bias": True}
compute_smoothed_loss = partial(compute_loss, batch=BATCH, label_smoothing=0.1)


def make_random_adapters(params):
    normal = np.random.default_rng(0).normal
    adapters = init_adapters(params, RANK, ADDED_ROW_COUNT, 0)
    return jax.tree.map(lambda x: x + normal(0, 0.01, x.shape).astype(np.float32), adapters)


def make_gradient_function(model, ops, **options):
    def compute_adapter_loss(adapters, frozen):
        transformer = Transformer(model.config, ops, **options)
        return compute_smoothed_loss(AdaptedParams(frozen, adapters), transformer)

    return jax.value_and_grad(compute_adapter_loss)


@cache
def compute_expected_gradients(**settings):
    """Differentiates the merged model, and applies the chain rule to `merge_adapters`."""
    model = make_random_model(**settings)
    adapters = make_random_adapters(model.params)
    differentiate = jax.value_and_grad(
        lambda x: compute_smoothed_loss(x, Transformer(model.config))
    )
    loss, grads = jit_unoptimized(differentiate)(merge_adapters(model.params, adapters))
    grads, expected = flatten_params(grads), {"kernels": {}}
    for name, stack in adapters["kernels"].items():
        shape = tuple(map(int, name.split("x")))
        paths = [x for x in sorted(grads) if x.endswith("kernel") and grads[x].shape == shape]
        grad = np.stack([grads[path] for path in paths]) * 32 / RANK
        expected["kernels"][name] = {"down": grad @ stack["up"].mT, "up": stack["down"].mT @ grad}
    expected["embedding"] = {
        name: grads[f"embedding/{name}"].take(range(-ADDED_ROW_COUNT, 0), int(name == "kernel"))
        for name in adapters["embedding"]
    }
    return model, adapters, loss, expected


@pytest.mark.parametrize(
    ("implementation", "precision", "settings"),
    [
        make_param("reference", "float32", {}),
        make_param("cpu", "float32", UNTIED),
        make_param("cpu", "int8", {}),
        make_param("gpu", "bfloat16", {}),
    ],
)
def test_adapter_gradients_match_merged_model(implementation, precision, settings):
    model, adapters, expected_loss, expected = compute_expected_gradients(**settings)
    ops = select_training_ops(implementation, precision)
    function = jit_unoptimized(make_gradient_function(model, ops, remat=bool(settings)))
    loss, grads = function(adapters, cast_frozen_kernels(model.params, ops))
    tolerance = 1e-4 if precision == "float32" else 0.15
    assert float(loss) == pytest.approx(float(expected_loss), rel=tolerance / 10)
    errors = jax.tree.map(compute_relative_error, grads, expected)
    assert max(jax.tree.leaves(errors)) < tolerance, errors


@pytest.mark.parametrize("implementation", [make_param("cpu"), make_param("gpu")])
def test_step_has_no_product_with_shape_of_frozen_weight(implementation):
    model = make_random_model(ff_dim=40)
    function = make_gradient_function(model, select_training_ops(implementation))
    text = jax.jit(function).lower(make_random_adapters(model.params), model.params).as_text()
    results = {line.rpartition("-> ")[2] for line in text.splitlines() if "dot_general" in line}
    assert f"tensor<16x{RANK}xf32>" in results or f"tensor<{RANK}x16xf32>" in results
    for m, n in {x for x in get_parameter_shapes(model.config).values() if len(x) == 2}:
        assert not {f"tensor<{m}x{n}xf32>", f"tensor<{n}x{m}xf32>"} & results


def test_initial_adapters_do_not_change_model():
    params = make_random_model(**UNTIED).params
    assert_equal(merge_adapters(params, init_adapters(params, RANK, 2, 0)), params)


def test_lora_run_trains_only_adapters_and_resumes_without_pretrained_model(
    reference_run, tmp_path
):
    tiny = TinyTraining(write_corpus(tmp_path / "corpus", start=300))
    for language in ("en", "de"):
        with (tiny.corpus / f"train.{language}").open("a", encoding="utf-8") as file:
            file.write("Dvořák.\n" * 5)
    pretrained = shutil.copytree(reference_run / "model", tmp_path / "pretrained")
    settings = f"train.init_from={pretrained}", "train.lora_rank=2", "train.max_steps=8"
    settings += "train.accumulation=2", "train.average_decay=0.5", "train.lr=0.003"
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    devices = min(2, jax.local_device_count())
    tiny.train(whole, *settings, devices=devices)
    tiny.train(halves, *settings, devices=devices, progress=make_signal_callback(3))
    shutil.rmtree(pretrained)
    outcome = tiny.train(halves, *settings, devices=devices)
    state = read_state(halves)
    assert_equal(state, read_state(whole))
    assert read_metrics(halves)[-1]["val_loss"] < read_metrics(halves)[0]["val_loss"]
    assert set(state["params"]) == set(state["average"]) == {"kernels", "embedding"}
    assert state["params"]["embedding"]["table"].all()

    tuned = flatten_params(load_model(halves / "checkpoints" / "8").params)
    for path, weight in iterate_weights(load_model(reference_run).params):
        difference = tuned[path][: len(weight)] - weight
        assert np.linalg.matrix_rank(difference, 1e-5) == (2 if path.endswith("kernel") else 0)
    best = load_model(halves / "checkpoints" / str(outcome.best_step))
    assert_equal(load_model(halves).params, best.params)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], 3e-4),
        (["train.lora_rank=16"], 3e-3),
        (["train.lora_rank=null"], 3e-4),
        (["train.lr=3e-4", "train.lora_rank=16"], 3e-4),
    ],
)
def test_lora_replaces_learning_rate_of_recipe_only(overrides, expected):
    assert load_config("finetune", overrides).train.lr == expected


def test_lora_keeps_learning_rate_of_settings_file(tmp_path):
    (tmp_path / "finetune.yaml").write_text("train: {init_from: model, lr: 1e-4}")
    assert load_config(tmp_path / "finetune.yaml", ["train.lora_rank=16"]).train.lr == 1e-4


@pytest.mark.parametrize(
    ("override", "message"),
    [("train.init_from=null", "needs a model"), ("train.optimizer=muon", "needs optimizer=adamw")],
)
def test_lora_refuses_incompatible_settings(override, message):
    with pytest.raises(UserError, match=message):
        load_config("finetune", ["train.lora_rank=16", override])
