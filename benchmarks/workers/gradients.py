"""The loss and gradients of the `gpu` implementation against the float32 `reference`."""

from typing import Any

import jax
import numpy as np

from jaxformer import Transformer, load_config
from jaxformer.batch import Batch, Sentences
from jaxformer.ops import LossConfig, select_ops
from jaxformer.runtime.compiler import get_compiler_options

ROW_COUNT, ROW_LENGTH = 8, 128
TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}
PARAMETER_TOLERANCE_FACTOR = 5
"""The gradient of a single parameter array is noisier than the whole."""


def compare_with_reference(overrides: list[str]) -> dict[str, Any]:
    config, rng = load_config("base", overrides).model, np.random.default_rng(0)
    batch = _make_packed_batch(config.vocab_size, rng)
    shapes = jax.eval_shape(Transformer(config).initial_params, jax.random.key(0))
    params = jax.tree.map_with_path(lambda path, x: _draw_parameter(path, x.shape, rng), shapes)
    reference = Transformer(config, select_ops("reference", "float32", training=True))
    expected_loss, expected, _ = _compute_gradients(reference, params, batch)
    norms = {name: np.linalg.norm(gradient) for name, gradient in expected.items()}
    total_norm = np.linalg.norm(list(norms.values()))

    errors = {}
    for precision, tolerance in TOLERANCES.items():
        model = Transformer(config, select_ops("gpu", precision, training=True))
        loss, actual, uses_cudnn = _compute_gradients(model, params, batch)
        distances = {name: np.linalg.norm(actual[name] - expected[name]) for name in expected}
        # The floor is for gradients that are zero in exact arithmetic, as the key bias's is.
        relative = {name: distances[name] / max(norms[name], 1e-2 * total_norm) for name in norms}
        worst_name = max(relative, key=relative.__getitem__)
        loss_error = abs(loss / expected_loss - 1)
        gradient_error = float(np.linalg.norm(list(distances.values())) / total_norm)
        scaled = loss_error, gradient_error, relative[worst_name] / PARAMETER_TOLERANCE_FACTOR
        errors[precision] = {
            "loss": loss_error,
            "gradient": gradient_error,
            "worst_parameter": {worst_name: float(relative[worst_name])},
            "tolerance": tolerance,
            "is_acceptable": all(error <= tolerance for error in scaled),  # False for NaN
            "uses_cudnn": uses_cudnn,
        }
    return {"relative_errors": errors}


def _draw_parameter(path: tuple, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Scales and biases are random too: ones and zeros would hide errors in their handling."""
    name = path[-1].key
    deviation = 0.1 if len(shape) == 1 else shape[name == "table"] ** -0.5
    return rng.normal(name == "scale", deviation, shape).astype(np.float32)


def _make_packed_batch(vocab_size: int, rng: np.random.Generator) -> Batch:
    """Returns rows of four sentences and some padding. The last row is all padding."""

    def make_side() -> Sentences:
        segments, positions = np.zeros((2, ROW_COUNT, ROW_LENGTH), np.int32)
        for row in range(ROW_COUNT - 1):
            lengths = rng.integers(ROW_LENGTH // 8, ROW_LENGTH // 4, 4, endpoint=True)
            segments[row, : lengths.sum()] = np.repeat([1, 2, 3, 4], lengths)
            positions[row, : lengths.sum()] = np.concatenate([np.arange(n) for n in lengths])
        return Sentences(draw_tokens() * (segments > 0), segments, positions)

    def draw_tokens() -> np.ndarray:
        return rng.integers(vocab_size, size=(ROW_COUNT, ROW_LENGTH), dtype=np.int32)

    return Batch(make_side(), make_side(), draw_tokens())


def _compute_gradients(
    model: Transformer, params: Any, batch: Batch
) -> tuple[float, dict[str, np.ndarray], bool]:
    """Returns the mean loss, each parameter's gradient, and whether attention ran in cuDNN."""

    def compute_loss(params: Any, batch: Batch) -> jax.Array:
        hidden, (kernel, bias) = model.apply(
            {"params": params}, batch.source, batch.target, method="compute_hidden_states"
        )
        hidden = hidden.reshape(1, -1, hidden.shape[-1])
        mask = batch.target.segments.ravel() > 0
        return model.ops.cross_entropy(
            LossConfig(label_smoothing=0.1),
            hidden,
            kernel,
            bias,
            batch.labels.ravel(),
            mask / mask.sum(),
        )

    options = get_compiler_options(training=True)
    function = jax.jit(jax.value_and_grad(compute_loss), compiler_options=options)
    executable = function.lower(params, batch).compile()
    loss, gradients = jax.device_get(executable(params, batch))
    by_name = {
        jax.tree_util.keystr(path, simple=True, separator="/"): gradient.astype(np.float64)
        for path, gradient in jax.tree.leaves_with_path(gradients)
    }
    return float(loss), by_name, "__cudnn$fmha" in (executable.as_text() or "")
